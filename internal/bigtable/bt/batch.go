package bt

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

// Batch is a MutateRows request that is built straight in wire form, in a buffer that is reused.
// It is not safe for concurrent use.
type Batch struct {
	table     *Table
	wire      []byte
	header    int // bytes of wire before the first entry
	entries   []batchEntry
	mutations int
	limit     RateLimit
	renamed   []row.Cell // room for the cells of one entry
}

// RateLimit is the service's flow control for batches: the sender is to multiply its load by Factor,
// at most once in a Period. The zero value is no advice.
type RateLimit struct {
	Period time.Duration
	Factor float64
}

// RateLimit returns the advice that came with the last [Batch.Send].
func (b *Batch) RateLimit() RateLimit { return b.limit }

type batchEntry struct{ end, mutations int }

// NewBatch returns an empty batch for the table.
func (t *Table) NewBatch() *Batch {
	wire := protowire.AppendString(append(make([]byte, 0, 256), tag(1)), t.Name)
	wire = protowire.AppendString(append(wire, tag(3)), t.Profile)
	return &Batch{table: t, wire: wire, header: len(wire)}
}

// Len returns the number of entries.
func (b *Batch) Len() int { return len(b.entries) }

// Size returns the bytes of the request.
func (b *Batch) Size() int { return len(b.wire) }

// Mutations returns the number of mutations in all entries.
func (b *Batch) Mutations() int { return b.mutations }

// Reset empties the batch.
func (b *Batch) Reset() {
	b.wire = b.wire[:b.header]
	b.entries = b.entries[:0]
	b.mutations = 0
}

// tag is the first byte of a length-delimited field.
func tag(num byte) byte { return num<<3 | byte(protowire.BytesType) }

// appendHeader starts a field of n bytes. Unlike protowire's functions, it is inlined.
func appendHeader(b []byte, num byte, n int) []byte {
	return binary.AppendUvarint(append(b, tag(num)), uint64(n))
}

// grow makes room for n more bytes, in few steps: append's would allocate a full batch five times over.
func grow(b []byte, n int) []byte {
	const step = 8
	if cap(b)-len(b) >= n {
		return b
	}
	return append(make([]byte, 0, len(b)+max(n, len(b), min(step*len(b), 1<<20))), b...)
}

func sizeField(n int) int { return 1 + protowire.SizeBytes(n) }

func sizeSetCell(c *row.Cell) int {
	return sizeField(len(c.Family)) + sizeField(len(c.Qualifier)) +
		1 + protowire.SizeVarint(uint64(c.Timestamp)) + sizeField(len(c.Value))
}

// SetCells adds an entry that sets cells in the row key. It copies them and allocates nothing.
func (b *Batch) SetCells(key string, cells []row.Cell) {
	if names := b.table.names; names != nil {
		b.renamed = append(b.renamed[:0], cells...)
		cells = b.renamed
		for i := range cells {
			cells[i].Family = names.Stored(cells[i].Family)
		}
	}
	size := sizeField(len(key))
	for i := range cells {
		size += sizeField(sizeField(sizeSetCell(&cells[i])))
	}
	w := grow(b.wire, sizeField(size))
	w = append(appendHeader(appendHeader(w, 2, size), 1, len(key)), key...)
	for i := range cells {
		c := &cells[i]
		n := sizeSetCell(c)
		w = appendHeader(appendHeader(w, 2, sizeField(n)), 1, n)
		w = append(appendHeader(w, 1, len(c.Family)), c.Family...)
		w = append(appendHeader(w, 2, len(c.Qualifier)), c.Qualifier...)
		w = protowire.AppendVarint(append(w, 3<<3), uint64(c.Timestamp))
		w = append(appendHeader(w, 4, len(c.Value)), c.Value...)
	}
	b.push(w, len(cells))
}

// Add adds an entry of any mutations, and copies them.
func (b *Batch) Add(key string, muts []*pb.Mutation) error {
	muts = b.table.names.Mutations(muts)
	entry, err := proto.Marshal(&pb.MutateRowsRequest_Entry{RowKey: []byte(key), Mutations: muts})
	if err != nil {
		return err
	}
	b.push(protowire.AppendBytes(append(grow(b.wire, sizeField(len(entry))), tag(2)), entry), len(muts))
	return nil
}

func (b *Batch) push(wire []byte, mutations int) {
	b.wire = wire
	b.entries = append(b.entries, batchEntry{end: len(wire), mutations: mutations})
	b.mutations += mutations
}

// Retain drops the entries for whose index keep returns false.
func (b *Batch) Retain(keep func(i int) bool) {
	entries, start := b.entries, b.header
	old := b.wire
	b.Reset()
	for i, e := range entries {
		if keep(i) {
			b.push(append(b.wire, old[start:e.end]...), e.mutations)
		}
		start = e.end
	}
}

// Send makes one attempt at every entry. It returns nil if all succeeded, and otherwise each
// entry's error. The batch keeps its entries.
func (b *Batch) Send(ctx context.Context) []error {
	if b.Len() == 0 {
		return nil
	}
	ctx = metadata.NewOutgoingContext(ctx, b.table.batchMD)
	statuses := b.table.mutateRows(ctx, &Raw{Bytes: b.wire}, b.Len(), nil)
	b.limit = statuses.limit
	if statuses.errs != nil { // gRPC may still be writing the buffer of a call that failed
		b.wire = slices.Clone(b.wire)
	}
	return statuses.errs
}
