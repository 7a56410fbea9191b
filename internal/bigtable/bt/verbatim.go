package bt

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

// Verbatim is a client's MutateRow or MutateRows request in wire form. Only what says where it goes has been read.
// The rest, errors included, is left to Bigtable.
type Verbatim struct {
	Table, Profile string
	// Keys has the key of each write. They share their memory.
	Keys []string

	method string
	wire   []byte
}

// The first bytes of the fields of those requests: the number, and that the field has a length.
const (
	writeTable, writeKey, writeMutation, writeProfile = 1<<3 | 2, 2<<3 | 2, 3<<3 | 2, 4<<3 | 2
	writeIdempotency                                  = 8<<3 | 2
	bulkTable, bulkEntry, bulkProfile                 = 1<<3 | 2, 2<<3 | 2, 3<<3 | 2
	entryKey, entryMutation, entryIdempotency         = 1<<3 | 2, 2<<3 | 2, 3<<3 | 2
)

// ReadVerbatim reads a request. It fails for other methods, and at any field that it does not know, as that could
// send the write elsewhere: a view does.
func ReadVerbatim(method string, wire []byte) (v Verbatim, ok bool) {
	v = Verbatim{method: method, wire: wire}
	switch method {
	case pb.Bigtable_MutateRow_FullMethodName:
		ok = v.readOne()
	case pb.Bigtable_MutateRows_FullMethodName:
		ok = v.readBulk()
	}
	return v, ok
}

func (v *Verbatim) readOne() bool {
	var key []byte
	ok := eachField(v.wire, func(first byte, value []byte) bool {
		switch first {
		case writeTable:
			v.Table = string(value)
		case writeProfile:
			v.Profile = string(value)
		case writeKey:
			key = value
		case writeMutation, writeIdempotency:
		default:
			return false
		}
		return true
	})
	v.Keys = []string{string(key)}
	return ok
}

func (v *Verbatim) readBulk() bool {
	entries := 0
	ok := eachField(v.wire, func(first byte, value []byte) bool {
		switch first {
		case bulkTable:
			v.Table = string(value)
		case bulkProfile:
			v.Profile = string(value)
		case bulkEntry:
			entries++
		default:
			return false
		}
		return true
	})
	if !ok || entries == 0 || entries > MaxMutations {
		return false
	}
	const usualKey = 32
	var keys strings.Builder
	keys.Grow(entries * usualKey)
	v.Keys = make([]string, 0, entries)
	return eachField(v.wire, func(first byte, entry []byte) bool {
		if first != bulkEntry {
			return true
		}
		key, ok := keyOfEntry(entry)
		keys.Write(key)
		v.Keys = append(v.Keys, keys.String()[keys.Len()-len(key):])
		return ok
	})
}

func keyOfEntry(entry []byte) (key []byte, ok bool) {
	ok = eachField(entry, func(first byte, value []byte) bool {
		if first == entryKey {
			key = value
		}
		return first == entryKey || first == entryMutation || first == entryIdempotency
	})
	return key, ok
}

// eachField reports whether a message is well formed, and visit has accepted each of its fields.
func eachField(wire []byte, visit func(first byte, value []byte) bool) bool {
	var f field
	for len(wire) > 0 {
		rest, err := f.next(wire)
		if err != nil || !visit(wire[0], f.bytes) {
			return false
		}
		wire = rest
	}
	return true
}

// Takes reports whether v can go to the table as it is.
func (t *Table) Takes(v *Verbatim) bool {
	return v.Table == t.Name && (v.Profile == t.Profile || v.Profile == "") && t.names == nil && t.observer == nil
}

// Forward makes one attempt at a request that the table takes, and passes each reply on as it comes. It reports
// whether the outcome of every write is definite.
func (t *Table) Forward(ctx context.Context, v *Verbatim, reply func(msg any) error) (definite bool, err error) {
	ctx = t.Outgoing(ctx)
	if v.method == pb.Bigtable_MutateRows_FullMethodName {
		return t.forwardBulk(ctx, t.request(v, bulkProfile), len(v.Keys), reply)
	}
	var answer Raw
	if err := t.pool.Invoke(ctx, v.method, t.request(v, writeProfile), &answer, rawCall...); err != nil {
		return Definite(err), err
	}
	return true, reply(&answer)
}

// request returns v with the table's profile, if it names none.
func (t *Table) request(v *Verbatim, profileField byte) *Raw {
	if v.Profile == t.Profile {
		return &Raw{Bytes: v.wire}
	}
	profile := protowire.AppendString([]byte{profileField}, t.Profile)
	return &Raw{frames: mem.BufferSlice{mem.SliceBuffer(v.wire)}, Bytes: profile}
}

// forwardBulk leaves its stream to the end of ctx.
func (t *Table) forwardBulk(ctx context.Context, req *Raw, n int, reply func(any) error) (definite bool, err error) {
	statuses := bulkStatuses{answered: make([]bool, n)}
	stream, err := OpenStream(ctx, t.pool, pb.Bigtable_MutateRows_FullMethodName, req, rawCall...)
	replied := false
	for err == nil {
		msg := &Raw{}
		if err = stream.RecvMsg(msg); err != nil {
			break
		}
		if err := statuses.parse(msg.Bytes); err != nil {
			return false, Status(err)
		}
		if err := reply(msg); err != nil {
			return false, err
		}
		replied = true
	}
	if errors.Is(err, io.EOF) {
		err = errNoStatus
	} else if !replied {
		return Definite(err), err
	}
	// The error goes to the entries that are left. As the stream's, it would have clients send them all again.
	left := statuses.failUnanswered(err)
	return statuses.definite(), replyFailed(left, err, reply)
}

// ResultsInAMessage keeps a message of errors well under the 4 MiB that gRPC takes by default.
const ResultsInAMessage = 2000

func replyFailed(indices []int, cause error, reply func(any) error) error {
	for some := range slices.Chunk(indices, ResultsInAMessage) {
		failure := status.Convert(Status(cause)).Proto()
		msg := &pb.MutateRowsResponse{}
		for _, i := range some {
			msg.Entries = append(msg.Entries, &pb.MutateRowsResponse_Entry{Index: int64(i), Status: failure})
		}
		if err := reply(msg); err != nil {
			return err
		}
	}
	return nil
}
