package bt

import (
	"unicode/utf8"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// The first bytes of the fields that a plain write has: the number, and whether it is a varint or has a length.
const (
	writeTable, writeKey, writeMutation, writeProfile = 1<<3 | 2, 2<<3 | 2, 3<<3 | 2, 4<<3 | 2
	bulkTable, bulkEntry, bulkProfile                 = 1<<3 | 2, 2<<3 | 2, 3<<3 | 2
	entryKey, entryMutation                           = 1<<3 | 2, 2<<3 | 2
	mutationSet, mutationOrigin                       = 1<<3 | 2, 7 << 3
	setFamily, setQualifier, setTimestamp, setValue   = 1<<3 | 2, 2<<3 | 2, 3 << 3, 4<<3 | 2
)

// setDecoder decodes the commonest requests, which only set cells, without protobuf's eight allocations for each
// entry. Keys, qualifiers and values point into the wire form. At anything else it gives up, and leaves the request,
// errors included, to protobuf.
type setDecoder struct {
	gaveUp bool
	family string // the latest, which the next cell is likely to share
	// Room for the mutations that are still to come, and for the lists of them.
	sets  []setMutation
	lists []*pb.Mutation
	// writesLeft is how many writes are still to come, the current one included.
	writesLeft int
}

// setMutation is the three messages of one mutation.
type setMutation struct {
	mutation pb.Mutation
	kind     pb.Mutation_SetCell_
	set      pb.Mutation_SetCell
}

// decodeSets fills an empty msg, and reports whether it could. If not, msg is spoilt.
func decodeSets(wire []byte, msg any) bool {
	d := setDecoder{writesLeft: 1}
	switch req := msg.(type) {
	case *pb.MutateRowRequest:
		d.write(wire, req)
	case *pb.MutateRowsRequest:
		d.bulk(wire, req)
	default:
		return false
	}
	return !d.gaveUp
}

// next reads a field into f and returns its first byte, or zero at the end.
func (d *setDecoder) next(wire *[]byte, f *field) byte {
	if len(*wire) == 0 || d.gaveUp {
		return 0
	}
	first := (*wire)[0]
	rest, err := f.next(*wire)
	*wire = rest
	if err != nil || first == 0 {
		d.gaveUp = true
		return 0
	}
	if len(f.bytes) == 0 {
		f.bytes = nil
	}
	return first
}

func (d *setDecoder) count(wire []byte, first byte) (n int) {
	var f field
	for found := d.next(&wire, &f); found != 0; found = d.next(&wire, &f) {
		if found == first {
			n++
		}
	}
	return n
}

func (d *setDecoder) text(b []byte) string {
	d.gaveUp = d.gaveUp || !utf8.Valid(b)
	return string(b)
}

// list returns an empty list with room for a write's n mutations. Other writes are taken to be alike.
func (d *setDecoder) list(n int) []*pb.Mutation {
	const mostAhead = 256
	if n > len(d.sets) {
		room := max(n, min(n*d.writesLeft, mostAhead))
		d.sets = make([]setMutation, room)
		d.lists = make([]*pb.Mutation, room)
	}
	list := d.lists[:0:n]
	d.lists = d.lists[n:]
	d.writesLeft--
	return list
}

// mutations returns the mutations of a write, which are its fields that begin with first.
func (d *setDecoder) mutations(wire []byte, first byte) []*pb.Mutation {
	n := d.count(wire, first)
	if n == 0 || n > MaxMutations {
		d.gaveUp = true
		return nil
	}
	list := d.list(n)
	var f field
	for found := d.next(&wire, &f); found != 0; found = d.next(&wire, &f) {
		if found == first {
			list = append(list, d.mutation(f.bytes))
		}
	}
	return list
}

func (d *setDecoder) write(wire []byte, req *pb.MutateRowRequest) {
	req.Mutations = d.mutations(wire, writeMutation)
	var f field
	for {
		switch d.next(&wire, &f) {
		case 0:
			return
		case writeTable:
			req.TableName = d.text(f.bytes)
		case writeProfile:
			req.AppProfileId = d.text(f.bytes)
		case writeKey:
			req.RowKey = f.bytes
		case writeMutation:
		default:
			d.gaveUp = true
		}
	}
}

func (d *setDecoder) bulk(wire []byte, req *pb.MutateRowsRequest) {
	d.writesLeft = d.count(wire, bulkEntry)
	if d.writesLeft > MaxMutations {
		d.gaveUp = true
		return
	}
	entries := make([]pb.MutateRowsRequest_Entry, d.writesLeft)
	req.Entries = make([]*pb.MutateRowsRequest_Entry, 0, len(entries))
	var f field
	for {
		switch d.next(&wire, &f) {
		case 0:
			return
		case bulkTable:
			req.TableName = d.text(f.bytes)
		case bulkProfile:
			req.AppProfileId = d.text(f.bytes)
		case bulkEntry:
			entry := &entries[len(req.Entries)]
			req.Entries = append(req.Entries, entry)
			d.entry(f.bytes, entry)
		default:
			d.gaveUp = true
		}
	}
}

func (d *setDecoder) entry(wire []byte, entry *pb.MutateRowsRequest_Entry) {
	entry.Mutations = d.mutations(wire, entryMutation)
	var f field
	for {
		switch d.next(&wire, &f) {
		case 0:
			return
		case entryKey:
			entry.RowKey = f.bytes
		case entryMutation:
		default:
			d.gaveUp = true
		}
	}
}

func (d *setDecoder) mutation(wire []byte) *pb.Mutation {
	m := &d.sets[0]
	d.sets = d.sets[1:]
	var f field
	for {
		switch d.next(&wire, &f) {
		case 0:
			return &m.mutation
		case mutationSet:
			m.kind.SetCell = &m.set
			m.mutation.Mutation = &m.kind
			d.setCell(f.bytes, &m.set)
		case mutationOrigin:
			m.mutation.TimestampOrigin = pb.Mutation_TimestampOrigin(f.value)
		default:
			d.gaveUp = true
		}
	}
}

func (d *setDecoder) setCell(wire []byte, set *pb.Mutation_SetCell) {
	var f field
	for {
		switch d.next(&wire, &f) {
		case 0:
			return
		case setFamily:
			if d.family != string(f.bytes) {
				d.family = d.text(f.bytes)
			}
			set.FamilyName = d.family
		case setQualifier:
			set.ColumnQualifier = f.bytes
		case setTimestamp:
			set.TimestampMicros = int64(f.value)
		case setValue:
			set.Value = f.bytes
		default:
			d.gaveUp = true
		}
	}
}
