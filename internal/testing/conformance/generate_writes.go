package conformance

import (
	"encoding/binary"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

const (
	serverTime = -1
	farFuture  = 4102444800000000
)

func setCell(family, qualifier string, timestamp int64, value string) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{
		FamilyName: family, ColumnQualifier: []byte(qualifier), TimestampMicros: timestamp, Value: []byte(value),
	}}}
}

func deleteColumn(family, qualifier string, times *pb.TimestampRange) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_DeleteFromColumn_{DeleteFromColumn: &pb.Mutation_DeleteFromColumn{
		FamilyName: family, ColumnQualifier: []byte(qualifier), TimeRange: times,
	}}}
}

func deleteFamily(family string) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_DeleteFromFamily_{DeleteFromFamily: &pb.Mutation_DeleteFromFamily{
		FamilyName: family,
	}}}
}

func deleteRow() *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_DeleteFromRow_{DeleteFromRow: &pb.Mutation_DeleteFromRow{}}}
}

func (g *generator) timeRange() *pb.TimestampRange {
	start := pick(g, timestamps...)
	end := pick(g, 0, start+1000, start+2000, timestamps[4]+1000)
	return &pb.TimestampRange{StartTimestampMicros: start, EndTimestampMicros: end}
}

func (g *generator) addToCell(family string) *pb.Mutation {
	qualifier := &pb.Value{Kind: &pb.Value_RawValue{RawValue: []byte(pick(g, "a", "b"))}}
	timestamp := &pb.Value{Kind: &pb.Value_RawTimestampMicros{RawTimestampMicros: pick(g, timestamps[:2]...)}}
	if g.oneIn(3) {
		return &pb.Mutation{Mutation: &pb.Mutation_MergeToCell_{MergeToCell: &pb.Mutation_MergeToCell{
			FamilyName: family, ColumnQualifier: qualifier, Timestamp: timestamp,
			Input: &pb.Value{Kind: &pb.Value_BytesValue{BytesValue: []byte(values[4])}},
		}}}
	}
	return &pb.Mutation{Mutation: &pb.Mutation_AddToCell_{AddToCell: &pb.Mutation_AddToCell{
		FamilyName: family, ColumnQualifier: qualifier, Timestamp: timestamp,
		Input: &pb.Value{Kind: &pb.Value_IntValue{IntValue: g.Int64N(20) - 5}},
	}}}
}

// mutation uses the server's time only if clocked is set, which needs both tables to apply it at the
// same moment.
func (g *generator) mutation(clocked bool) *pb.Mutation {
	family, qualifier := g.family(), pick(g, qualifiers...)
	switch n := g.IntN(24); {
	case n == 0 || n == 23:
		return deleteRow()
	case n == 1 && g.aggregates:
		return deleteFamily(pick(g, family, SumFamily))
	case n == 1:
		return deleteFamily(family)
	case n == 2:
		return deleteColumn(family, qualifier, nil)
	case n < 6 && (!g.gc || family == "e"): // else it could uncover a version that awaits collection
		return deleteColumn(family, qualifier, g.timeRange())
	case n < 10 && clocked && !g.live:
		return setCell(family, qualifier, serverTime, pick(g, values...))
	case n == 10: // in a column of its own: pack's server time never falls behind a column's newest cell
		return setCell(family, "future", farFuture, pick(g, values...))
	case n < 14 && g.aggregates:
		return g.addToCell(pick(g, SumFamily, MaxFamily))
	}
	return setCell(family, qualifier, pick(g, timestamps...), pick(g, values...))
}

func (g *generator) badMutation() *pb.Mutation {
	g.mistakes++
	unknown := pick(g, "nope", hiddenFamily, "p")
	if g.excludes { // a cell from before the cut-off would be dropped unchecked
		return pick(g, setCell(unknown, "t", 2000, "x"), deleteFamily(unknown), setCell("d", "a", 2001, "x"))
	}
	return pick(g,
		setCell(unknown, "t", 0, "x"), deleteFamily(unknown), deleteColumn(unknown, "s", nil), g.addToCell(unknown),
		setCell("d", "a", 2001, "x"), setCell("d", "a", -2000, "x"),
		setCell("d", strings.Repeat("q", 16<<10+1), 2000, "x"),
		deleteColumn("d", "a", &pb.TimestampRange{StartTimestampMicros: 2000, EndTimestampMicros: 1000}),
		setCell(SumFamily, "a", 2000, "x"), &pb.Mutation{},
	)
}

func (g *generator) mutations(clocked, mistaken bool) (muts []*pb.Mutation) {
	for range 1 + g.IntN(4) {
		muts = append(muts, g.mutation(clocked))
	}
	if g.oneIn(300) { // more columns than a sync reads one by one
		for i := range 40 {
			muts = append(muts, setCell("Z", string(rune('A'+i)), 2000, "w"))
		}
	}
	if mistaken {
		muts[g.IntN(len(muts))] = g.badMutation()
	}
	return muts
}

func (g *generator) entry(key string, clocked bool) *pb.MutateRowsRequest_Entry {
	mistake := g.IntN(60)
	entry := &pb.MutateRowsRequest_Entry{RowKey: []byte(key), Mutations: g.mutations(clocked, mistake < 5)}
	switch mistake {
	case 5:
		g.mistakes++
		entry.Mutations = nil
	case 6:
		g.mistakes++
		entry.RowKey = []byte(g.badKey())
	case 7, 8, 9:
		entry.Idempotency = &pb.Idempotency{Token: binary.BigEndian.AppendUint64(nil, g.Uint64())}
	}
	return entry
}

func (g *generator) mutateRow(key string) *pb.MutateRowRequest {
	entry := g.entry(key, true)
	return &pb.MutateRowRequest{RowKey: entry.RowKey, Mutations: entry.Mutations, Idempotency: entry.Idempotency}
}

// mutateRows names each row once, as entries may be applied in any order.
func (g *generator) mutateRows(key func() string, clocked bool) *pb.MutateRowsRequest {
	req, seen := &pb.MutateRowsRequest{}, map[string]bool{}
	for range pick(g, 0, 1, 2, 2, 3, 5, 5, 8, 20) {
		k := key()
		if !seen[k] {
			seen[k] = true
			req.Entries = append(req.Entries, g.entry(k, clocked))
		}
	}
	return req
}

func (g *generator) checkAndMutate(key string) *pb.CheckAndMutateRowRequest {
	mistake := g.IntN(50)
	req := &pb.CheckAndMutateRowRequest{
		RowKey: []byte(key), PredicateFilter: g.anyFilter(),
		TrueMutations: g.mutations(true, mistake == 0), FalseMutations: g.mutations(true, mistake == 1),
	}
	if (g.excludes || g.live) && req.PredicateFilter != nil {
		// A predicate at the limits has no room for what the proxy adds. That shuts the gate to stop-write.
		req.PredicateFilter = g.filter(2)
	}
	switch {
	case mistake == 2 || mistake == 3:
		g.mistakes++
		req.PredicateFilter = g.badFilter()
	case mistake == 4:
		g.mistakes++
		req.TrueMutations = nil
		req.FalseMutations = nil
	case mistake > 40:
		req.TrueMutations = nil
	case mistake > 30:
		req.FalseMutations = nil
	}
	return req
}

func (g *generator) readModifyWrite(key string) *pb.ReadModifyWriteRowRequest {
	req := &pb.ReadModifyWriteRowRequest{RowKey: []byte(key)}
	if g.oneIn(15) {
		g.mistakes++
		req.Rules = pick(g, nil, []*pb.ReadModifyWriteRule{{FamilyName: "d"}}, []*pb.ReadModifyWriteRule{{
			FamilyName: pick(g, "nope", hiddenFamily, SumFamily), ColumnQualifier: []byte("none"),
			Rule: &pb.ReadModifyWriteRule_AppendValue{AppendValue: []byte("x")},
		}})
		return req
	}
	for range 1 + g.IntN(3) {
		rule := &pb.ReadModifyWriteRule{FamilyName: pick(g, "d", "Z"), ColumnQualifier: []byte(pick(g, "n", "future"))}
		// A rule that builds on an excluded cell finds it as long as the source is written.
		if !g.excludes && g.oneIn(3) {
			rule.ColumnQualifier = []byte(pick(g, qualifiers...))
		}
		rule.Rule = &pb.ReadModifyWriteRule_IncrementAmount{IncrementAmount: g.Int64N(9) - 2}
		if g.oneIn(2) {
			rule.Rule = &pb.ReadModifyWriteRule_AppendValue{AppendValue: []byte(pick(g, values[:5]...))}
		}
		req.Rules = append(req.Rules, rule)
		if g.live { // a second rule for the column might be stamped a millisecond later in one table only
			break
		}
	}
	return req
}
