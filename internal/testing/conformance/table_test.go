package conformance

import (
	"context"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

const tableName = "projects/demo/instances/demo/tables/" + testbed.Source

// table is the application's table, as a proxy or an emulator serves it.
type table struct {
	name  string
	stub  *Table
	stock *bigtable.Table
}

func newTable(name string, client *bigtable.Client, conn grpc.ClientConnInterface) *table {
	stub := TableOn(conn, config.Table{Project: "demo", Instance: "demo", Table: testbed.Source})
	stub.wholeRows = true
	return &table{name: name, stub: stub, stock: client.Open(testbed.Source)}
}

func (t *table) do(req proto.Message) answer { return t.stub.do(context.Background(), req) }

func (t *table) bulk(req *pb.MutateRowsRequest) ([]answer, error) {
	return t.stub.bulk(context.Background(), req)
}

// scan reads with the stock client, which resumes after an error.
func (t *table) scan(req *pb.ReadRowsRequest) (a answer) {
	var ranges bigtable.RowRangeList
	var keys bigtable.RowList
	for _, key := range req.Rows.GetRowKeys() {
		keys = append(keys, string(key))
	}
	for _, r := range req.Rows.GetRowRanges() {
		ranges = append(ranges, bigtable.NewRange(string(r.GetStartKeyClosed()), string(r.GetEndKeyOpen())))
	}
	var set bigtable.RowSet = ranges
	if len(ranges) == 0 {
		set = keys
	}
	var opts []bigtable.ReadOption
	if req.RowsLimit > 0 {
		opts = append(opts, bigtable.LimitRows(req.RowsLimit))
	}
	if req.Reversed {
		opts = append(opts, bigtable.ReverseScan())
	}
	a.err = t.stock.ReadRows(context.Background(), set, func(r bigtable.Row) bool {
		a.lines = append(a.lines, testbed.Format(r))
		return true
	}, opts...)
	return a
}
