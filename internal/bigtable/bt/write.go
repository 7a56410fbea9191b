package bt

import (
	"context"
	"errors"
	"io"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Kind tells the three single-row writes apart.
type Kind uint8

// The kinds of write.
const (
	Plain           Kind = iota // MutateRow, or an entry of MutateRows
	Conditional                 // CheckAndMutateRow
	ReadModifyWrite             // ReadModifyWriteRow
)

// Write is one atomic write to one row.
type Write struct {
	Kind        Kind
	Key         string
	Mutations   []*pb.Mutation // of a conditional write, those applied when the predicate matches
	Idempotency *pb.Idempotency
	Predicate   *pb.RowFilter
	Else        []*pb.Mutation
	Rules       []*pb.ReadModifyWriteRule
}

// Result is the outcome of a [Write].
type Result struct {
	Matched bool    // of a conditional write
	Row     *pb.Row // of a read-modify-write
	Err     error
}

// Apply makes one attempt at w.
func (t *Table) Apply(ctx context.Context, w Write) Result {
	if t.names == nil {
		return t.apply(ctx, w)
	}
	res := t.apply(ctx, w.stored(t.names))
	t.names.ShowRow(res.Row)
	res.Err = t.names.Error(res.Err)
	return res
}

func (t *Table) apply(ctx context.Context, w Write) Result {
	ctx, key := t.Outgoing(ctx), []byte(w.Key)
	switch w.Kind {
	case Conditional:
		res, err := t.client.CheckAndMutateRow(ctx, &pb.CheckAndMutateRowRequest{
			TableName: t.Name, AppProfileId: t.Profile, RowKey: key,
			PredicateFilter: w.Predicate, TrueMutations: w.Mutations, FalseMutations: w.Else,
		})
		return Result{Matched: res.GetPredicateMatched(), Err: err}
	case ReadModifyWrite:
		res, err := t.client.ReadModifyWriteRow(ctx, &pb.ReadModifyWriteRowRequest{
			TableName: t.Name, AppProfileId: t.Profile, RowKey: key, Rules: w.Rules,
		})
		return Result{Row: res.GetRow(), Err: err}
	default:
		_, err := t.client.MutateRow(ctx, &pb.MutateRowRequest{
			TableName: t.Name, AppProfileId: t.Profile, RowKey: key, Mutations: w.Mutations, Idempotency: w.Idempotency,
		})
		return Result{Err: err}
	}
}

// Mutate makes one attempt at a plain write.
func (t *Table) Mutate(ctx context.Context, key string, muts ...*pb.Mutation) error {
	return t.Apply(ctx, Write{Key: key, Mutations: muts}).Err
}

// ApplyAll makes one attempt at each write, in one request. If there are several, all must be plain.
func (t *Table) ApplyAll(ctx context.Context, writes []Write) []Result {
	return t.ApplyStreaming(ctx, writes, nil)
}

// ApplyStreaming is [Table.ApplyAll]. Of several writes, it also tells stored the index of each that succeeds, as soon
// as the table says so. That is before it is known which cluster has answered.
func (t *Table) ApplyStreaming(ctx context.Context, writes []Write, stored func(i int)) []Result {
	switch len(writes) {
	case 0:
		return nil
	case 1:
		return []Result{t.Apply(ctx, writes[0])}
	}
	req := &pb.MutateRowsRequest{
		TableName: t.Name, AppProfileId: t.Profile, Entries: make([]*pb.MutateRowsRequest_Entry, len(writes)),
	}
	entries := make([]pb.MutateRowsRequest_Entry, len(writes))
	for i, w := range writes {
		e := &entries[i]
		e.RowKey = []byte(w.Key)
		e.Mutations = t.names.Mutations(w.Mutations)
		e.Idempotency = w.Idempotency
		req.Entries[i] = e
	}
	results := make([]Result, len(writes))
	for i, err := range t.mutateRows(t.Outgoing(ctx), req, len(writes), stored).errs {
		results[i].Err = err
	}
	return results
}

var errNoStatus = status.Error(codes.Unavailable, "bigtable gave no status for this entry")

// mutateRows sends a bulk request of n entries. Entries left unanswered by a broken stream get the
// stream's error.
func (t *Table) mutateRows(ctx context.Context, req any, n int, stored func(i int)) bulkStatuses {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	statuses := bulkStatuses{answered: make([]bool, n), stored: stored}
	stream, err := OpenStream(ctx, t.through(t.pool), pb.Bigtable_MutateRows_FullMethodName, req, RawCodec)
	for err == nil {
		var msg Raw
		err = stream.RecvMsg(&msg)
		if err == nil {
			err = statuses.parse(msg.Bytes)
		}
	}
	if errors.Is(err, io.EOF) {
		err = errNoStatus
	}
	if refused(stream) {
		clear(statuses.answered)
	}
	statuses.failUnanswered(err)
	for i, err := range statuses.errs {
		statuses.errs[i] = t.names.Error(err)
	}
	return statuses
}
