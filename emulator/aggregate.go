package emulator

import (
	"encoding/binary"
	"slices"
	"time"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// aggregation is an AddToCell or a MergeToCell. For sum, min and max, state
// and input are both an int64, so the two do the same.
type aggregation struct {
	cell    // its value is the input, or nil for a merge of NULL
	combine func(old, input int64) int64
}

func isAggregation(m *btpb.Mutation) bool {
	return m.GetAddToCell() != nil || m.GetMergeToCell() != nil
}

func (t *table) parseAggregation(m *btpb.Mutation) (a aggregation, err error) {
	var op interface {
		GetFamilyName() string
		GetColumnQualifier() *btpb.Value
		GetTimestamp() *btpb.Value
		GetInput() *btpb.Value
	} = m.GetAddToCell()
	merge := m.GetMergeToCell() != nil
	if merge {
		op = m.GetMergeToCell()
	}
	qualifier, isRaw := op.GetColumnQualifier().GetKind().(*btpb.Value_RawValue)
	timestamp, isMicros := op.GetTimestamp().GetKind().(*btpb.Value_RawTimestampMicros)
	if !isRaw || !isMicros {
		return a, invalid("an aggregate's qualifier must be a raw_value and its timestamp a raw_timestamp_micros")
	}
	a.cell = cell{family: op.GetFamilyName(), qualifier: qualifier.RawValue, timestamp: timestamp.RawTimestampMicros}
	a.cell = t.ranked(a.cell)
	family, err := t.column(a.family, a.qualifier)
	if err != nil {
		return a, err
	}
	if a.combine, err = combiner(a.family, family.GetValueType().GetAggregateType()); err != nil {
		return a, err
	}
	if a.value, err = aggregateInput(op.GetInput(), merge); err != nil {
		return a, err
	}
	return a, t.checkTimestamp(a.timestamp)
}

func combiner(family string, aggregate *adminpb.Type_Aggregate) (func(old, input int64) int64, error) {
	switch aggregate.GetAggregator().(type) {
	case nil:
		return nil, invalid("column family %q is not an aggregate", family)
	case *adminpb.Type_Aggregate_Sum_:
		return func(old, input int64) int64 { return old + input }, nil
	case *adminpb.Type_Aggregate_Min_:
		return func(old, input int64) int64 { return min(old, input) }, nil
	case *adminpb.Type_Aggregate_Max_:
		return func(old, input int64) int64 { return max(old, input) }, nil
	}
	return nil, status.Errorf(codes.Unimplemented,
		"column family %q: the emulator implements only sum, min and max aggregates", family)
}

// checkAggregateType requires the input that a sum, min or max works on.
func checkAggregateType(family string, aggregate *adminpb.Type_Aggregate) error {
	switch {
	case aggregate.GetAggregator() == nil:
		return invalid("column family %q: an aggregate type needs an aggregator", family)
	case aggregate.GetHllppUniqueCount() == nil && aggregate.GetInputType().GetInt64Type() == nil:
		return invalid("column family %q: the input type of a sum, min or max must be int64", family)
	}
	return nil
}

// aggregateInput returns the state that an input stands for, or nil for a merge of NULL.
func aggregateInput(input *btpb.Value, merge bool) ([]byte, error) {
	number, isInt := input.GetKind().(*btpb.Value_IntValue)
	switch {
	case !merge && isInt:
		return encodeInt(number.IntValue), nil
	case !merge:
		return nil, invalid("the input of AddToCell must use `int_value`")
	case input.GetKind() == nil:
		return nil, nil
	case len(input.GetBytesValue()) != 8:
		return nil, invalid("the input of MergeToCell must use `bytes_value`, with a 64-bit big-endian integer")
	}
	return input.GetBytesValue(), nil
}

// applyTo adds the input to its cell of r, and returns that cell. A merge of NULL changes nothing.
func (a aggregation) applyTo(r *row) (result cell, changed bool) {
	if a.value == nil {
		return cell{}, false
	}
	result = a.cell
	if i, found := slices.BinarySearchFunc(r.cells, result, compareCells); found {
		result.value = encodeInt(a.combine(decodeInt(r.cells[i].value), decodeInt(a.value)))
	}
	r.set(result)
	return result, true
}

func encodeInt(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }
func decodeInt(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }

// resolveAggregations turns each aggregation into a set of its result.
func (t *table) resolveAggregations(key []byte, muts []*btpb.Mutation) ([]*btpb.Mutation, error) {
	var aggregations []aggregation
	for _, m := range muts {
		if !isAggregation(m) {
			continue
		}
		a, err := t.parseAggregation(m)
		if err != nil {
			return nil, err
		}
		aggregations = append(aggregations, a)
	}
	r, err := t.cellsFor(key, aggregations)
	if err != nil {
		return nil, err
	}
	resolved := make([]*btpb.Mutation, 0, len(muts))
	for _, m := range muts {
		if !isAggregation(m) {
			if m.GetSetCell() == nil { // a set cannot touch an aggregate
				r.cells = slices.DeleteFunc(r.cells, func(c cell) bool { return deletes(m, c) })
			}
			resolved = append(resolved, m)
			continue
		}
		result, changed := aggregations[0].applyTo(&r)
		aggregations = aggregations[1:]
		if changed {
			resolved = append(resolved, setCell(result))
		}
	}
	return resolved, nil
}

// set inserts c, or replaces the cell with its column and timestamp.
func (r *row) set(c cell) {
	if i, found := slices.BinarySearchFunc(r.cells, c, compareCells); found {
		r.cells[i] = c
	} else {
		r.cells = slices.Insert(r.cells, i, c)
	}
}

func checkIdempotency(id *btpb.Idempotency) error {
	if id == nil {
		return nil
	}
	if len(id.Token) < minTokenBytes {
		return invalid("an idempotency token needs at least %d bytes", minTokenBytes)
	}
	if start := id.GetStartTime(); start.GetSeconds() != 0 && time.Since(start.AsTime()) > idempotencyWindow {
		return status.Errorf(codes.FailedPrecondition,
			"the first attempt was more than %v ago, so its idempotency token has expired", idempotencyWindow)
	}
	return nil
}

// tokenLog remembers the idempotency tokens of recent aggregations.
type tokenLog struct {
	applied map[rowToken]time.Time
	order   []rowToken // oldest first
}

type rowToken struct{ key, token string }

func (l *tokenLog) has(t rowToken) bool {
	for len(l.order) > 0 && time.Since(l.applied[l.order[0]]) > idempotencyWindow {
		delete(l.applied, l.order[0])
		l.order = l.order[1:]
	}
	_, ok := l.applied[t]
	return ok
}

func (l *tokenLog) add(t rowToken) {
	if l.applied == nil {
		l.applied = map[rowToken]time.Time{}
	}
	l.applied[t] = time.Now()
	l.order = append(l.order, t)
}
