package bt

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/btmigrate/btmigrate/row"
)

func randomBytes(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func wireOf(t *testing.T, msg proto.Message) []byte {
	t.Helper()
	wire, err := proto.Marshal(msg)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func setting(value []byte) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{FamilyName: "f", Value: value}}}
}

func TestALargeRequestIsNotCopied(t *testing.T) {
	muts := []*pb.Mutation{setting([]byte("a")), setting(randomBytes(1, 3<<20)), setting([]byte("z"))}
	nested := &pb.RowFilter{Filter: &pb.RowFilter_ValueRegexFilter{ValueRegexFilter: randomBytes(2, 40<<10)}}
	for range 2 * valueDepth {
		nested = Chain(nested, BlockAll)
	}
	for _, want := range []proto.Message{
		&pb.MutateRowRequest{TableName: "t", RowKey: []byte("k"), Mutations: muts, AppProfileId: "p"},
		&pb.CheckAndMutateRowRequest{TableName: "t", PredicateFilter: nested, TrueMutations: muts[:1], FalseMutations: muts},
		&pb.MutateRowsRequest{Entries: []*pb.MutateRowsRequest_Entry{{Mutations: muts[:1]}, {Mutations: muts}, {}}},
	} {
		wire := wireOf(t, want)
		have := want.ProtoReflect().New().Interface()
		var err error
		allocated := allocatedBy(func() { err = DecodeRequest(wire, have) })
		if err != nil || !proto.Equal(have, want) || allocated > len(wire)/2 {
			t.Errorf("%T of %d bytes: %v; equal: %v; allocated %d", want, len(wire), err, proto.Equal(have, want), allocated)
		}
		if DecodeRequest(wire[:len(wire)-1], want.ProtoReflect().New().Interface()) == nil {
			t.Errorf("%T is accepted without its last byte", want)
		}
	}
}

func TestRowsInWireFormAreTheirChunksAndShareLargeValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := [][]byte{nil, []byte("v"), randomBytes(1, 200), randomBytes(2, 1<<20)}
	var rows []row.Row
	want := &pb.ReadRowsResponse{LastScannedRowKey: []byte("l")}
	for i := range 200 {
		r := row.Row{Key: strings.Repeat("k", 1+i)}
		for range 1 + random.IntN(6) {
			r.Cells = append(r.Cells, row.Cell{
				Family: "fg"[random.IntN(2):], Qualifier: values[random.IntN(3)], Timestamp: random.Int64N(3) << 40,
				Value: values[random.IntN(3+max(0, 1-i%50))], Labels: []string{"a", "b"}[:random.IntN(3)],
			})
		}
		rows = append(rows, r)
		want.Chunks = AppendChunks(want.Chunks, r)
	}
	msg := Relayed()
	allocated := allocatedBy(func() {
		for _, r := range rows {
			msg.AppendRow(r)
		}
	})
	errAppend := msg.Append(&pb.ReadRowsResponse{LastScannedRowKey: want.LastScannedRowKey})
	pieces, err := Codec{}.Marshal(msg)
	if errAppend != nil || err != nil || allocated > 1<<19 || pieces.Len() < 1<<20 {
		t.Fatalf("%v, %v; allocated %d for %d bytes", errAppend, err, allocated, pieces.Len())
	}
	have := &pb.ReadRowsResponse{}
	if err := proto.Unmarshal(pieces.Materialize(), have); err != nil || !proto.Equal(have, want) {
		t.Errorf("the reply differs: %v", err)
	}
}

// Fields may come in any order, so the column and a heartbeat here lie where the value is joined.
func TestPiecesAreJoinedWithinTheirMessage(t *testing.T) {
	const piece = 64 << 10
	values := [][]byte{randomBytes(1, 20*piece), randomBytes(2, 20*piece)}
	var wire []byte
	for i, value := range values {
		for at := 0; at < len(value); at += piece {
			c := &pb.ReadRowsResponse_CellChunk{Value: value[at : at+piece], ValueSize: int32(len(value))}
			if at+piece == len(value) {
				c.ValueSize = 0
			}
			if at+piece == len(value) && i == 1 {
				c.RowStatus = commitRow
			}
			chunk := wireOf(t, c)
			if at == 0 {
				chunk = append(chunk, wireOf(t, &pb.ReadRowsResponse_CellChunk{
					RowKey: []byte("k"), FamilyName: wrapperspb.String("f"), Qualifier: wrapperspb.Bytes([]byte{byte(i)}),
				})...)
			}
			wire = protowire.AppendBytes(append(wire, tag(chunksField)), chunk)
			if at == 0 {
				wire = protowire.AppendString(append(wire, tag(lastScannedField)), "scanned")
			}
		}
	}
	p := chunkParser{rest: wire}
	var done bool
	var err error
	if allocated := allocatedBy(func() { done, err = p.next() }); !done || err != nil || allocated > len(wire)/4 {
		t.Fatalf("done: %v, %v; allocated %d", done, err, allocated)
	}
	for i, c := range p.row.Cells {
		if !bytes.Equal(c.Value, values[i]) || !slices.Equal(c.Qualifier, []byte{byte(i)}) || cap(c.Value) != len(c.Value) {
			t.Errorf("cell %d is wrong", i)
		}
	}
	if len(p.row.Cells) != len(values) || string(p.scanned) != "scanned" {
		t.Errorf("%d cells, scanned %q", len(p.row.Cells), p.scanned)
	}
}

func TestARelayedMessageKeepsItsFrames(t *testing.T) {
	frame := frames.Get(largestFrame)
	data := mem.BufferSlice{mem.NewBuffer(frame, &frames)}
	msg := Relayed()
	if err := (Codec{}).Unmarshal(data, msg); err != nil {
		t.Fatal(err)
	}
	data.Free() // as gRPC does
	sent, err := Codec{}.Marshal(msg)
	if err != nil || &sent[0].ReadOnlyData()[0] != &(*frame)[0] {
		t.Errorf("the frame was copied: %v", err)
	}
}
