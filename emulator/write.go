package emulator

import (
	"cmp"
	"math"
	"slices"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// entriesPerReply makes a large bulk write answer in several messages.
const entriesPerReply = 1000

func (db *database) mutateRow(x *exchange, req *btpb.MutateRowRequest) (*btpb.MutateRowResponse, error) {
	return &btpb.MutateRowResponse{}, db.updateRow(x, req.TableName, req.RowKey, func(t *table) error {
		return t.mutate(req.RowKey, req.Mutations, req.Idempotency)
	})
}

func (t *table) mutate(key []byte, muts []*btpb.Mutation, id *btpb.Idempotency) error {
	err := cmp.Or(checkKey(key), t.limits.checkMutationCount(len(muts)), checkIdempotency(id), t.checkMutations(muts))
	if err != nil {
		return err
	}
	if id == nil || !slices.ContainsFunc(muts, isAggregation) {
		return t.apply(key, muts) // tokens protect only aggregates
	}
	token := rowToken{string(key), string(id.Token)}
	if t.tokens.has(token) {
		return nil
	}
	if err := t.apply(key, muts); err != nil {
		return err
	}
	t.tokens.add(token)
	return nil
}

func (db *database) mutateRows(x *exchange, req *btpb.MutateRowsRequest) (replies, error) {
	count := 0
	for _, e := range req.Entries {
		count += len(e.Mutations)
	}
	t, err := db.tableOn(x.route, req.TableName)
	if err := cmp.Or(err, db.limits.checkMutationCount(count)); err != nil {
		return nil, err
	}
	ok := &statuspb.Status{}
	results := make([]*btpb.MutateRowsResponse_Entry, len(req.Entries))
	for i, e := range req.Entries {
		var err error
		if x.plan.EntryErr != nil {
			err = x.advise(x.plan.EntryErr(i, e.RowKey))
		}
		if err == nil {
			err = t.updateRow(x.route.profile, e.RowKey, func(t *table) error {
				return t.mutate(e.RowKey, e.Mutations, e.Idempotency)
			})
		}
		results[i] = &btpb.MutateRowsResponse_Entry{Index: int64(i), Status: ok}
		if err != nil {
			results[i].Status = toStatus(err).Proto()
		}
	}
	var msgs []*btpb.MutateRowsResponse
	for part := range slices.Chunk(results, entriesPerReply) {
		msgs = append(msgs, &btpb.MutateRowsResponse{Entries: part, RateLimitInfo: x.rateLimit()})
	}
	return repliesOf(msgs...), nil
}

func (db *database) checkAndMutateRow(
	x *exchange, req *btpb.CheckAndMutateRowRequest,
) (*btpb.CheckAndMutateRowResponse, error) {
	predicate, err := compileFilter(req.PredicateFilter)
	longest := max(len(req.TrueMutations), len(req.FalseMutations))
	if err := cmp.Or(err, checkKey(req.RowKey), db.limits.checkMutationCount(longest)); err != nil {
		return nil, err
	}
	reply := &btpb.CheckAndMutateRowResponse{}
	return reply, db.updateRow(x, req.TableName, req.RowKey, func(t *table) error {
		r, err := t.borrow(req.RowKey)
		if err := cmp.Or(err, t.checkMutations(req.TrueMutations), t.checkMutations(req.FalseMutations)); err != nil {
			return err
		}
		reply.PredicateMatched = len(predicate.apply(r)) > 0
		if reply.PredicateMatched {
			return t.apply(req.RowKey, req.TrueMutations)
		}
		return t.apply(req.RowKey, req.FalseMutations)
	})
}

func (db *database) readModifyWriteRow(
	x *exchange, req *btpb.ReadModifyWriteRowRequest,
) (*btpb.ReadModifyWriteRowResponse, error) {
	if err := cmp.Or(checkKey(req.RowKey), db.limits.checkMutationCount(len(req.Rules))); err != nil {
		return nil, err
	}
	changed := row{key: req.RowKey}
	err := db.updateRow(x, req.TableName, req.RowKey, func(t *table) error {
		r, err := t.load(req.RowKey)
		if err != nil {
			return err
		}
		now := t.now()
		for _, rule := range req.Rules {
			c, err := t.modify(r, rule, now)
			if err := cmp.Or(t.checkPlainCell(c), err); err != nil {
				return err
			}
			r.set(c)
			changed.set(c)
		}
		muts := make([]*btpb.Mutation, len(changed.cells))
		for i, c := range changed.cells {
			muts[i] = setCell(c)
		}
		return t.apply(req.RowKey, muts)
	})
	return &btpb.ReadModifyWriteRowResponse{Row: rowMessage(changed)}, err
}

// modify returns the cell that rule makes from the newest of its column.
func (t *table) modify(r row, rule *btpb.ReadModifyWriteRule, now int64) (cell, error) {
	c := t.ranked(cell{family: rule.FamilyName, qualifier: rule.ColumnQualifier, timestamp: math.MaxInt64})
	i, _ := slices.BinarySearchFunc(r.cells, c, compareCells)
	exists := i < len(r.cells) && r.cells[i].sameColumn(c)
	c.timestamp = now
	if exists {
		c.timestamp = max(now, r.cells[i].timestamp)
		c.value = r.cells[i].value
	}
	switch op := rule.Rule.(type) {
	case *btpb.ReadModifyWriteRule_AppendValue:
		c.value = slices.Concat(c.value, op.AppendValue)
	case *btpb.ReadModifyWriteRule_IncrementAmount:
		sum := op.IncrementAmount
		if exists {
			if len(c.value) != 8 {
				return c, status.Errorf(codes.FailedPrecondition,
					"cannot increment a value of %d bytes: it must be a 64-bit big-endian integer", len(c.value))
			}
			sum += decodeInt(c.value)
		}
		c.value = encodeInt(sum)
	default:
		return c, invalid("a read-modify-write rule has no type")
	}
	return c, nil
}

// rowMessage converts a row that has one cell in each column.
func rowMessage(r row) *btpb.Row {
	msg := &btpb.Row{Key: r.key}
	var family *btpb.Family
	for _, c := range r.cells {
		if family == nil || family.Name != c.family {
			family = &btpb.Family{Name: c.family}
			msg.Families = append(msg.Families, family)
		}
		family.Columns = append(family.Columns, &btpb.Column{
			Qualifier: c.qualifier,
			Cells:     []*btpb.Cell{{TimestampMicros: c.timestamp, Value: c.value}},
		})
	}
	return msg
}
