package control

import (
	"context"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// Report is a value that one member writes again and again. Of two writes the one with the later
// Time stands, whichever lands last.
type Report struct {
	Key, Column string
	Time        time.Time
	Value       []byte
}

// Publish makes one attempt to write reports, which must share their Key.
func (c *Control) Publish(ctx context.Context, reports ...Report) error {
	if len(reports) == 0 {
		return nil
	}
	muts := make([]*pb.Mutation, 0, 2*len(reports))
	for _, r := range reports {
		column, stamp := []byte(r.Column), r.Time.UnixMilli()*1000
		muts = append(muts, bt.DeleteColumn(reportFamily, column, 0, stamp), bt.Set(reportFamily, column, stamp, r.Value))
	}
	return c.table.Mutate(ctx, reports[0].Key, muts...)
}

// Clock returns Bigtable's time, which it learns by a single-row transaction on a scratch cell.
func (c *Control) Clock(ctx context.Context) (time.Time, error) {
	rule := &pb.ReadModifyWriteRule{FamilyName: reportFamily, Rule: &pb.ReadModifyWriteRule_IncrementAmount{}}
	res := c.table.Apply(ctx, bt.Write{Kind: bt.ReadModifyWrite, Key: "clock", Rules: []*pb.ReadModifyWriteRule{rule}})
	var micros int64
	for _, family := range res.Row.GetFamilies() {
		for _, column := range family.Columns {
			for _, cell := range column.Cells {
				micros = cell.TimestampMicros
			}
		}
	}
	return time.UnixMicro(micros), res.Err
}

// ReportQuery selects reports.
type ReportQuery struct {
	Keys row.Range
	// Columns, if there are any, narrows the read. Reports of other columns may still be visited.
	Columns []string
	// Since, if set, leaves out older reports.
	Since time.Time
}

// Reports visits the reports that q selects. The visitor may keep them.
func (c *Control) Reports(ctx context.Context, q ReportQuery, visit func(Report) error) error {
	var columns, since *pb.RowFilter
	var filters []*pb.RowFilter
	size := 0
	for _, column := range q.Columns {
		size += 2*len(column) + 16
		if size > bt.MaxFilterSize/2 {
			filters = nil
			break
		}
		filters = append(filters, bt.Column(reportFamily, column))
	}
	if len(filters) > 0 {
		columns = bt.Interleave(filters...)
	}
	if !q.Since.IsZero() {
		since = bt.Times(q.Since.UnixMilli()*1000, 0)
	}
	return c.table.Each(ctx, c.read(q.Keys, bt.Chain(columns, since, bt.Latest)), func(r row.Row) error {
		for _, cell := range r.Cells {
			report := Report{Key: r.Key, Column: string(cell.Qualifier), Time: time.UnixMicro(cell.Timestamp), Value: cell.Value}
			if err := visit(report); err != nil {
				return err
			}
		}
		return nil
	})
}
