package conformance

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/testbed"
)

const tableName = "projects/demo/instances/demo/tables/" + testbed.Source

// table is the application's table, as a proxy or an emulator serves it. It shares no code with the
// proxy, so that it can judge the proxy's replies.
type table struct {
	name   string
	ctx    context.Context
	stock  *bigtable.Table
	client pb.BigtableClient
}

// newTable reaches for the stock client's stub, because the client's own API can express neither
// every filter nor most mistakes, and the sidecar's sockets cannot run on virtual time.
func newTable(t testing.TB, name string, client *bigtable.Client) *table {
	field := reflect.ValueOf(client).Elem().FieldByName("client")
	if !field.IsValid() || field.Type() != reflect.TypeFor[pb.BigtableClient]() {
		t.Fatal("bigtable.Client no longer keeps its stub in the field client")
	}
	flags, _ := proto.Marshal(&pb.FeatureFlags{ReverseScans: true})
	return &table{
		name: name, stock: client.Open(testbed.Source), client: *(*pb.BigtableClient)(field.Addr().UnsafePointer()),
		ctx: metadata.AppendToOutgoingContext(context.Background(), "bigtable-features", base64.URLEncoding.EncodeToString(flags)),
	}
}

// answer is a reply in a form that can be compared: its rows or other results, and its error.
type answer struct {
	lines []string
	err   error
}

func (a answer) code() codes.Code { return status.Code(a.err) }

func (a answer) equal(b answer) bool { return a.code() == b.code() && slices.Equal(a.lines, b.lines) }

// do sends any request but a bulk write.
func (t *table) do(req proto.Message) answer {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	switch req := proto.Clone(req).(type) {
	case *pb.ReadRowsRequest:
		return readRows(t.client.ReadRows(ctx, req))
	case *pb.MutateRowRequest:
		_, err := t.client.MutateRow(ctx, req)
		return answer{err: err}
	case *pb.CheckAndMutateRowRequest:
		res, err := t.client.CheckAndMutateRow(ctx, req)
		return answer{[]string{fmt.Sprint("matched: ", err == nil && res.PredicateMatched)}, err}
	case *pb.ReadModifyWriteRowRequest:
		res, err := t.client.ReadModifyWriteRow(ctx, req)
		if err != nil {
			return answer{err: err}
		}
		var cells cellList
		for _, family := range res.Row.GetFamilies() {
			for _, column := range family.Columns {
				for _, c := range column.Cells {
					cells.add(family.Name, column.Qualifier, c.TimestampMicros, c.Value, c.Labels)
				}
			}
		}
		return answer{lines: []string{cells.line(res.Row.GetKey())}}
	}
	return answer{err: fmt.Errorf("unknown request %T", req)}
}

// bulk returns the answer for each entry.
func (t *table) bulk(req *pb.MutateRowsRequest) ([]answer, error) {
	answers := make([]answer, len(req.Entries))
	stream, err := t.client.MutateRows(t.ctx, proto.CloneOf(req))
	for err == nil {
		var res *pb.MutateRowsResponse
		res, err = stream.Recv()
		for _, entry := range res.GetEntries() {
			a := &answers[entry.Index]
			a.lines, a.err = append(a.lines, "answered"), status.ErrorProto(entry.Status)
		}
	}
	if errors.Is(err, io.EOF) {
		return answers, nil
	}
	return nil, err
}

// cellList keeps the order within each family. That of the families is unspecified.
type cellList map[string][]string

func (l *cellList) add(family string, qualifier []byte, timestamp int64, value []byte, labels []string) {
	if *l == nil {
		*l = cellList{}
	}
	(*l)[family] = append((*l)[family], fmt.Sprintf("%s:%q@%d=%q%s", family, qualifier, timestamp, value, strings.Join(labels, ",")))
}

func (l cellList) line(key []byte) string {
	parts := []string{fmt.Sprintf("%q", key)}
	for _, family := range slices.Sorted(maps.Keys(l)) {
		parts = append(parts, l[family]...)
	}
	return strings.Join(parts, " ")
}

func readRows(stream pb.Bigtable_ReadRowsClient, err error) (a answer) {
	for err == nil {
		var res *pb.ReadRowsResponse
		if res, err = stream.Recv(); err == nil {
			a.lines, err = appendRows(a.lines, res.Chunks)
		}
	}
	if !errors.Is(err, io.EOF) {
		a.err = err
	}
	return a
}

// appendRows decodes one message, which must end on a row boundary.
func appendRows(lines []string, chunks []*pb.ReadRowsResponse_CellChunk) ([]string, error) {
	var (
		key, qualifier, value []byte
		family                string
		first                 *pb.ReadRowsResponse_CellChunk // of the cell
		cells                 cellList
	)
	for _, c := range chunks {
		if key == nil {
			if key = c.RowKey; len(key) == 0 || c.FamilyName == nil || c.Qualifier == nil {
				return lines, errors.New("a row starts without its key, family or qualifier")
			}
		}
		if c.FamilyName != nil {
			family = c.FamilyName.Value
		}
		if c.Qualifier != nil {
			qualifier = c.Qualifier.Value
		}
		if first == nil {
			first = c
		}
		if value = append(value, c.Value...); c.ValueSize == 0 {
			cells.add(family, qualifier, first.TimestampMicros, value, first.Labels)
			first, value = nil, nil
		}
		if c.GetCommitRow() {
			lines, key, cells = append(lines, cells.line(key)), nil, nil
		}
	}
	if key != nil {
		return lines, errors.New("a message ends inside a row")
	}
	return lines, nil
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
