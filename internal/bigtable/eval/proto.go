package eval

import (
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/row"
)

// RowProto returns r as the message that ReadModifyWriteRow answers with. It shares r's bytes.
func RowProto(r row.Row) *pb.Row {
	out := &pb.Row{Key: []byte(r.Key)}
	var family *pb.Family
	var column *pb.Column
	for i, c := range r.Cells {
		if i == 0 || c.Family != r.Cells[i-1].Family {
			family = &pb.Family{Name: c.Family}
			out.Families = append(out.Families, family)
		}
		if i == 0 || !row.SameColumn(c, r.Cells[i-1]) {
			column = &pb.Column{Qualifier: c.Qualifier}
			family.Columns = append(family.Columns, column)
		}
		column.Cells = append(column.Cells, &pb.Cell{TimestampMicros: c.Timestamp, Value: c.Value, Labels: c.Labels})
	}
	return out
}
