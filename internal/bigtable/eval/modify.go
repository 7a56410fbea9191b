package eval

import (
	"encoding/binary"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/row"
)

// ReadModifyWrite applies rules in order, and returns the new cell of each column that they name,
// for [Overlay]. A new cell is stamped with now in whole milliseconds, or replaces
// the column's newest cell if that one is not older.
func ReadModifyWrite(
	cells []row.Cell, rules []*pb.ReadModifyWriteRule, s row.Schema, now time.Time,
) (changed []row.Cell, err error) {
	if err := checkCount(len(rules), "rules"); err != nil {
		return nil, err
	}
	type column struct{ family, qualifier string }
	index := make(map[column]int)
	for n, rule := range rules {
		family, qualifier := rule.GetFamilyName(), rule.GetColumnQualifier()
		col := column{family, string(qualifier)}
		i, exists := index[col]
		if !exists {
			c := row.Cell{Family: family, Qualifier: qualifier, Timestamp: now.UnixMilli() * millisecond}
			if last := newest(cells, family, qualifier); last != nil {
				c.Timestamp = max(c.Timestamp, last.Timestamp)
				c.Value = slices.Clone(last.Value)
				exists = true
			}
			i = len(changed)
			changed = append(changed, c)
			index[col] = i
		}
		if err := modify(&changed[i], exists, rule, s); err != nil {
			return nil, at("rule", n, err)
		}
	}
	row.Sort(changed)
	return changed, nil
}

// Overlay returns cells with changed written over them.
func Overlay(cells, changed []row.Cell) []row.Cell {
	// The sort is stable, so a changed cell comes before, and outlives, the one that it replaces.
	after := slices.Concat(changed, cells)
	row.Sort(after)
	return slices.CompactFunc(after, func(a, b row.Cell) bool { return row.Compare(a, b) == 0 })
}

// modify applies one rule to c, whose value it may overwrite.
func modify(c *row.Cell, exists bool, rule *pb.ReadModifyWriteRule, s row.Schema) error {
	switch rule := rule.GetRule().(type) {
	case *pb.ReadModifyWriteRule_AppendValue:
		c.Value = append(c.Value, rule.AppendValue...)
	case *pb.ReadModifyWriteRule_IncrementAmount:
		if !exists {
			c.Value = make([]byte, 8)
		}
		if len(c.Value) != 8 {
			return status.Errorf(codes.FailedPrecondition,
				"cannot increment a value of %d bytes: it must be a 64-bit big-endian integer", len(c.Value))
		}
		binary.BigEndian.PutUint64(c.Value,
			binary.BigEndian.Uint64(c.Value)+uint64(rule.IncrementAmount)) //nolint:gosec // two's complement
	default:
		return invalid("the rule is empty or of an unknown kind")
	}
	return checkWrite(c.Family, c.Qualifier, c.Value, s)
}
