package bt

import (
	"regexp"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/row"
)

// Filters that never change. Nobody may modify them.
var (
	PassAll    = &pb.RowFilter{Filter: &pb.RowFilter_PassAllFilter{PassAllFilter: true}}
	BlockAll   = &pb.RowFilter{Filter: &pb.RowFilter_BlockAllFilter{BlockAllFilter: true}}
	StripValue = &pb.RowFilter{Filter: &pb.RowFilter_StripValueTransformer{StripValueTransformer: true}}
	Latest     = &pb.RowFilter{Filter: &pb.RowFilter_CellsPerColumnLimitFilter{CellsPerColumnLimitFilter: 1}}
	FirstCell  = &pb.RowFilter{Filter: &pb.RowFilter_CellsPerRowLimitFilter{CellsPerRowLimitFilter: 1}}
	// KeysOnly reduces each row to one empty cell.
	KeysOnly = Chain(FirstCell, StripValue)
)

// Chain applies filters one after another. Nil filters pass everything and are left out.
func Chain(filters ...*pb.RowFilter) *pb.RowFilter {
	var kept []*pb.RowFilter
	for _, f := range filters {
		if f != nil {
			kept = append(kept, f)
		}
	}
	switch len(kept) {
	case 0:
		return nil
	case 1:
		return kept[0]
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_Chain_{Chain: &pb.RowFilter_Chain{Filters: kept}}}
}

// Interleave pools what each filter passes.
func Interleave(filters ...*pb.RowFilter) *pb.RowFilter {
	switch len(filters) {
	case 0:
		return BlockAll
	case 1:
		return filters[0]
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_Interleave_{Interleave: &pb.RowFilter_Interleave{Filters: filters}}}
}

// RowKeyIn passes the rows that have one of keys, of which none is empty. Bigtable matches raw bytes, so only what is
// syntax needs quoting, and NUL, as in Google's own clients.
func RowKeyIn(keys []string) *pb.RowFilter {
	quoted := make([]string, len(keys))
	for i, key := range keys {
		quoted[i] = strings.ReplaceAll(regexp.QuoteMeta(key), "\x00", `\x00`)
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_RowKeyRegexFilter{RowKeyRegexFilter: []byte(strings.Join(quoted, "|"))}}
}

// Columns passes the family's columns whose qualifiers lie in r.
func Columns(family string, r row.Range) *pb.RowFilter {
	columns := &pb.ColumnRange{FamilyName: family}
	if r.Start != "" {
		columns.StartQualifier = &pb.ColumnRange_StartQualifierClosed{StartQualifierClosed: []byte(r.Start)}
	}
	if r.End != "" {
		columns.EndQualifier = &pb.ColumnRange_EndQualifierOpen{EndQualifierOpen: []byte(r.End)}
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_ColumnRangeFilter{ColumnRangeFilter: columns}}
}

// Column passes one column.
func Column(family, qualifier string) *pb.RowFilter { return Columns(family, row.Point(qualifier)) }

// Times passes timestamps from start up to but not including end. An end of zero is no bound.
func Times(start, end int64) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_TimestampRangeFilter{
		TimestampRangeFilter: &pb.TimestampRange{StartTimestampMicros: start, EndTimestampMicros: end},
	}}
}

// ValueIs passes cells that hold exactly value.
func ValueIs(value []byte) *pb.RowFilter {
	return values(&pb.ValueRange{
		StartValue: &pb.ValueRange_StartValueClosed{StartValueClosed: value},
		EndValue:   &pb.ValueRange_EndValueClosed{EndValueClosed: value},
	})
}

// ValueIsNot passes cells that hold anything but value.
func ValueIsNot(value []byte) *pb.RowFilter {
	return Interleave(
		values(&pb.ValueRange{EndValue: &pb.ValueRange_EndValueOpen{EndValueOpen: value}}),
		values(&pb.ValueRange{StartValue: &pb.ValueRange_StartValueOpen{StartValueOpen: value}}),
	)
}

func values(r *pb.ValueRange) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_ValueRangeFilter{ValueRangeFilter: r}}
}

// Set writes one cell.
func Set(family string, qualifier []byte, timestamp int64, value []byte) *pb.Mutation {
	m := &struct {
		mutation pb.Mutation
		kind     pb.Mutation_SetCell_
		set      pb.Mutation_SetCell
	}{}
	m.set.FamilyName = family
	m.set.ColumnQualifier = qualifier
	m.set.TimestampMicros = timestamp
	m.set.Value = value
	m.kind.SetCell = &m.set
	m.mutation.Mutation = &m.kind
	return &m.mutation
}

// Merge adds an aggregate's state to a cell of an aggregate family.
func Merge(c row.Cell) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_MergeToCell_{MergeToCell: &pb.Mutation_MergeToCell{
		FamilyName:      c.Family,
		ColumnQualifier: &pb.Value{Kind: &pb.Value_RawValue{RawValue: c.Qualifier}},
		Timestamp:       &pb.Value{Kind: &pb.Value_RawTimestampMicros{RawTimestampMicros: c.Timestamp}},
		Input:           &pb.Value{Kind: &pb.Value_BytesValue{BytesValue: c.Value}},
	}}}
}

// DeleteColumn deletes a column's cells from start up to but not including end. An end of zero is
// no bound.
func DeleteColumn(family string, qualifier []byte, start, end int64) *pb.Mutation {
	del := &pb.Mutation_DeleteFromColumn{FamilyName: family, ColumnQualifier: qualifier}
	if start != 0 || end != 0 {
		del.TimeRange = &pb.TimestampRange{StartTimestampMicros: start, EndTimestampMicros: end}
	}
	return &pb.Mutation{Mutation: &pb.Mutation_DeleteFromColumn_{DeleteFromColumn: del}}
}

// DeleteFamily deletes a family's cells.
func DeleteFamily(family string) *pb.Mutation {
	return &pb.Mutation{
		Mutation: &pb.Mutation_DeleteFromFamily_{DeleteFromFamily: &pb.Mutation_DeleteFromFamily{FamilyName: family}},
	}
}

// DeleteRow deletes every cell of a row.
func DeleteRow() *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_DeleteFromRow_{DeleteFromRow: &pb.Mutation_DeleteFromRow{}}}
}
