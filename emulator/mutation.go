package emulator

import (
	"cmp"
	"slices"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const serverTime = -1

// checkMutations refuses what the service would, before anything is applied.
func (t *table) checkMutations(muts []*btpb.Mutation) error {
	size := 0
	for _, m := range muts {
		if err := t.checkMutation(m); err != nil {
			return err
		}
		size += len(m.GetSetCell().GetValue())
	}
	return checkLimit("bytes in one row's mutations", size, maxMutationBytes)
}

func (t *table) checkMutation(m *btpb.Mutation) error {
	switch kind := m.GetMutation().(type) {
	case *btpb.Mutation_SetCell_:
		c := cellOf(kind.SetCell)
		if c.timestamp == serverTime || c.timestamp > 0 && m.TimestampOrigin == btpb.Mutation_CLIENT_AUTO_GENERATED {
			c.timestamp = 0 // generated timestamps are rounded, not refused
		}
		return t.checkPlainCell(c)
	case *btpb.Mutation_AddToCell_, *btpb.Mutation_MergeToCell_:
		_, err := t.parseAggregation(m)
		return err
	case *btpb.Mutation_DeleteFromColumn_:
		del := kind.DeleteFromColumn
		_, err := t.column(del.GetFamilyName(), del.GetColumnQualifier())
		return cmp.Or(err, t.checkTimeRange(del.GetTimeRange()))
	case *btpb.Mutation_DeleteFromFamily_:
		_, err := t.family(kind.DeleteFromFamily.GetFamilyName())
		return err
	case *btpb.Mutation_DeleteFromRow_:
		return nil
	}
	return invalid("a mutation has no type")
}

func (t *table) checkPlainCell(c cell) error {
	family, err := t.column(c.family, c.qualifier)
	if err != nil {
		return err
	}
	if family.GetValueType().GetAggregateType() != nil {
		return invalid("column family %q is an aggregate: write to it with AddToCell or MergeToCell", c.family)
	}
	return cmp.Or(checkLimit("bytes in a cell", len(c.value), maxCellBytes), t.checkTimestamp(c.timestamp))
}

func (t *table) family(name string) (*adminpb.ColumnFamily, error) {
	if family, ok := t.schema.ColumnFamilies[name]; ok {
		return family, nil
	}
	return nil, familyNotFound(name)
}

func familyNotFound(name string) error {
	return status.Errorf(codes.NotFound, "column family %q not found", name)
}

func (t *table) column(family string, qualifier []byte) (*adminpb.ColumnFamily, error) {
	if err := checkLimit("bytes in a column qualifier", len(qualifier), maxQualifierBytes); err != nil {
		return nil, err
	}
	return t.family(family)
}

func (t *table) checkTimestamp(timestamp int64) error {
	if timestamp < 0 {
		return invalid("timestamp %d is negative", timestamp)
	}
	if timestamp%t.tick() != 0 {
		return invalid("timestamp granularity mismatch: %d is not a multiple of %d microseconds", timestamp, t.tick())
	}
	return nil
}

func (t *table) checkTimeRange(r *btpb.TimestampRange) error {
	start, end := r.GetStartTimestampMicros(), r.GetEndTimestampMicros()
	if end != 0 && start >= end {
		return invalid("timestamp range [%d, %d) is empty", start, end)
	}
	return cmp.Or(t.checkTimestamp(start), t.checkTimestamp(end))
}

// apply applies checked mutations to a row, all or none.
func (t *table) apply(key []byte, muts []*btpb.Mutation) error {
	muts = t.resolveTimestamps(muts)
	if len(t.replicas) > 1 && len(muts) > 0 {
		return t.applyAndReplicate(key, muts)
	}
	return t.applyHere(key, muts)
}

// applyHere applies mutations, whose timestamps are resolved, to this replica alone.
func (t *table) applyHere(key []byte, muts []*btpb.Mutation) error {
	if slices.ContainsFunc(muts, isAggregation) {
		var err error
		if muts, err = t.resolveAggregations(key, muts); err != nil {
			return err
		}
	}
	return t.write(key, muts)
}

// resolveTimestamps returns muts with the timestamps that will be stored. All
// that ask for the server's time get the same one.
func (t *table) resolveTimestamps(muts []*btpb.Mutation) []*btpb.Mutation {
	var resolved []*btpb.Mutation
	var now int64
	for i, m := range muts {
		c := cellOf(m.GetSetCell())
		if c.timestamp != serverTime && c.timestamp%t.tick() == 0 {
			continue
		}
		if resolved == nil {
			resolved = slices.Clone(muts)
			now = t.now()
		}
		if c.timestamp == serverTime {
			c.timestamp = now
		}
		c.timestamp -= c.timestamp % t.tick()
		resolved[i] = setCell(c)
	}
	if resolved == nil {
		return muts
	}
	return resolved
}
