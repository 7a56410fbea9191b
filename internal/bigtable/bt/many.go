package bt

import (
	"context"

	"google.golang.org/protobuf/proto"
)

// manyBytes is the size past which [Table.ApplyMany] begins another request.
const manyBytes = 64 << 20

// ApplyMany is [Table.ApplyAll] for more plain writes than one request may hold. It sends as few requests as the
// service's limits allow, one after another.
func (t *Table) ApplyMany(ctx context.Context, writes []Write) []Result {
	n := oneRequest(writes)
	results := t.ApplyAll(ctx, writes[:n])
	for rest := writes[n:]; len(rest) > 0; rest = rest[n:] {
		n = oneRequest(rest)
		results = append(results, t.ApplyAll(ctx, rest[:n])...)
	}
	return results
}

// oneRequest returns how many of writes one request takes, which is at least one if there are any.
func oneRequest(writes []Write) int {
	mutations := 0
	size := 0
	for i := range writes {
		mutations += len(writes[i].Mutations)
		size += writes[i].size()
		if i > 0 && (mutations > MaxMutations || size > manyBytes) {
			return i
		}
	}
	return len(writes)
}

// size estimates a plain write's size on the wire, without the cost of measuring its cells.
func (w *Write) size() int {
	const framing = 96 // a family's name, a timestamp and tags
	size := len(w.Key)
	for _, mut := range w.Mutations {
		if set := mut.GetSetCell(); set != nil {
			size += framing + len(set.ColumnQualifier) + len(set.Value)
		} else {
			size += proto.Size(mut)
		}
	}
	return size
}
