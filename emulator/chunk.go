package emulator

import (
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// chunkBytes is the most of a value that one chunk carries.
const chunkBytes = 64 << 10

var commitRow = &btpb.ReadRowsResponse_CellChunk_CommitRow{CommitRow: true}

// chunker builds one ReadRows reply out of whole rows.
type chunker struct {
	chunks []*btpb.ReadRowsResponse_CellChunk
	size   int
}

// add appends a row that has cells. Like the service, it leaves out the key,
// family and qualifier where they repeat.
func (b *chunker) add(r row) {
	heads := make([]btpb.ReadRowsResponse_CellChunk, len(r.cells))
	heads[0].RowKey = r.key
	for i, c := range r.cells {
		head := &heads[i]
		if i == 0 || c.family != r.cells[i-1].family {
			head.FamilyName = wrapperspb.String(c.family)
		}
		if i == 0 || !c.sameColumn(r.cells[i-1]) {
			head.Qualifier = wrapperspb.Bytes(c.qualifier)
		}
		head.TimestampMicros = c.timestamp
		head.Labels = c.labels
		b.addValue(head, c.value)
	}
	b.chunks[len(b.chunks)-1].RowStatus = commitRow
	b.size += r.size()
}

// addValue appends chunk with the start of value, and more chunks for the
// rest. All but the last carry the size of the whole.
func (b *chunker) addValue(chunk *btpb.ReadRowsResponse_CellChunk, value []byte) {
	size := int32(len(value))
	for len(value) > chunkBytes {
		chunk.Value = value[:chunkBytes]
		chunk.ValueSize = size
		value = value[chunkBytes:]
		b.chunks = append(b.chunks, chunk)
		chunk = &btpb.ReadRowsResponse_CellChunk{}
	}
	chunk.Value = value
	b.chunks = append(b.chunks, chunk)
}
