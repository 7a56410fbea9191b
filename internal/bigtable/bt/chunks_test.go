package bt

import (
	"errors"
	"reflect"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

func wire(tb testing.TB, text string) []byte {
	tb.Helper()
	var res pb.ReadRowsResponse
	if err := prototext.Unmarshal([]byte(text), &res); err != nil {
		tb.Fatal(err)
	}
	data, err := proto.Marshal(&res)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func parse(messages ...[]byte) (rows []row.Row, err error) {
	var p chunkParser
	for _, p.rest = range messages {
		for done := true; done; {
			if done, err = p.next(); err != nil {
				return nil, err
			} else if done {
				rows = append(rows, p.row.Clone())
			}
		}
	}
	return rows, nil
}

const (
	rowStart = `chunks {row_key: "k" family_name {value: ` +
		`"z"} qualifier {value: "q"} timestamp_micros: 2 value: "ab" value_size: 3}`
	rowRest = `chunks {value: "c"} chunks {timestamp_micros: 1 labels: ` +
		`"l"} chunks {family_name {value: "a"} qualifier {} value: "x" commit_row: true}`
)

func TestChunksAreJoinedResetAndSorted(t *testing.T) {
	got, err := parse(wire(t, rowStart+`chunks {reset_row: true}`+rowStart), wire(t, rowRest+` last_scanned_row_key: "m"`))
	want := row.Row{Key: "k", Cells: []row.Cell{
		{Family: "a", Value: []byte("x")},
		{Family: "z", Qualifier: []byte("q"), Timestamp: 2, Value: []byte("abc")},
		{Family: "z", Qualifier: []byte("q"), Timestamp: 1, Labels: []string{"l"}},
	}}.Clone()
	if err != nil || !reflect.DeepEqual(got, []row.Row{want}) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
}

func TestMalformedChunksAreAnError(t *testing.T) {
	for name, data := range map[string][]byte{
		"no key":           wire(t, `chunks {family_name {value: "f"} qualifier {} commit_row: true}`),
		"commit in a cell": wire(t, rowStart+`chunks {value: "c" value_size: 9 commit_row: true}`),
		"another key":      wire(t, rowStart+`chunks {value: "c"} chunks {row_key: "other"}`),
		"truncated":        wire(t, rowStart)[:9],
	} {
		if _, err := parse(data); !errors.Is(err, errMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzChunks(f *testing.F) {
	f.Add(wire(f, rowStart), wire(f, rowRest))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		statuses := bulkStatuses{answered: make([]bool, 2)}
		_ = statuses.parse(first) // it must not panic
		rows, err := parse(first, second)
		for _, r := range rows {
			data, marshalErr := proto.Marshal(&pb.ReadRowsResponse{Chunks: AppendChunks(nil, r)})
			if err != nil || marshalErr != nil { // not UTF-8
				return
			}
			row.Sort(r.Cells)
			if again, err := parse(data); err != nil || len(again) != 1 ||
				again[0].Key != r.Key || len(again[0].Cells) != len(r.Cells) {
				t.Errorf("%+v reads back as %+v (%v)", r, again, err)
			}
		}
	})
}

func TestABatchIsTheRequestThatProtobufWouldBuild(t *testing.T) {
	cells := []row.Cell{{Family: "f", Qualifier: []byte("q"), Timestamp: 1 << 50, Value: make([]byte, 300)}, {Family: "g"}}
	b := NewTable(nil, "table", "profile").NewBatch()
	b.SetCells("dropped", cells)
	b.SetCells("set", cells)
	if err := b.Add("deleted", []*pb.Mutation{DeleteRow()}); err != nil {
		t.Fatal(err)
	}
	b.Retain(func(i int) bool { return i > 0 })
	want := &pb.MutateRowsRequest{TableName: "table", AppProfileId: "profile", Entries: []*pb.MutateRowsRequest_Entry{
		{RowKey: []byte("set"), Mutations: []*pb.Mutation{
			Set("f", []byte("q"), 1<<50, cells[0].Value), Set("g", nil, 0, nil),
		}},
		{RowKey: []byte("deleted"), Mutations: []*pb.Mutation{DeleteRow()}},
	}}
	var got pb.MutateRowsRequest
	if err := proto.Unmarshal(b.wire, &got); err != nil || !proto.Equal(&got, want) || b.Mutations() != 3 {
		t.Errorf("got %v (%v)", &got, err)
	}
}

func TestCopyingARowAllocatesOnlyItsKey(t *testing.T) {
	r := row.Row{Key: "a key"}
	for i := range 100 {
		r.Cells = append(r.Cells, row.Cell{Family: "f", Qualifier: []byte{byte(i)}, Value: []byte("value")})
	}
	data, err := proto.Marshal(&pb.ReadRowsResponse{Chunks: AppendChunks(nil, r)})
	if err != nil {
		t.Fatal(err)
	}
	var p chunkParser
	b := NewTable(nil, "table", "").NewBatch()
	allocs := testing.AllocsPerRun(10, func() {
		p.rest = data
		if done, err := p.next(); !done {
			t.Fatal(err)
		}
		b.Reset()
		b.SetCells(p.row.Key, p.row.Cells)
	})
	if allocs > 1 {
		t.Errorf("a row of 100 cells took %v allocations", allocs)
	}
}
