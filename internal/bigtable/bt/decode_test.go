package bt

import (
	"math/rand/v2"
	"slices"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

func plainWrites() (*pb.MutateRowRequest, *pb.MutateRowsRequest) {
	stamped := Set("g", []byte("q"), -1, nil)
	stamped.TimestampOrigin = pb.Mutation_CLIENT_AUTO_GENERATED
	muts := []*pb.Mutation{Set("f", []byte("c"), 1000, []byte("v")), stamped, setting(randomBytes(1, 130))}
	bulk := &pb.MutateRowsRequest{TableName: "t", AppProfileId: "p"}
	for _, n := range []int{1, 3, 2, 1} {
		bulk.Entries = append(bulk.Entries, &pb.MutateRowsRequest_Entry{RowKey: []byte{byte(n)}, Mutations: muts[:n]})
	}
	return &pb.MutateRowRequest{TableName: "t", AppProfileId: "p", RowKey: []byte("k"), Mutations: muts}, bulk
}

func TestPlainWritesAreDecodedWithoutProtobuf(t *testing.T) {
	one, bulk := plainWrites()
	for _, want := range []proto.Message{one, bulk} {
		have := want.ProtoReflect().New().Interface()
		if !decodeSets(wireOf(t, want), have) || !proto.Equal(have, want) {
			t.Errorf("got %v, want %v", have, want)
		}
	}
}

// Damage also makes fields of other kinds, unknown fields, repeated ones, and text that is not UTF-8.
func TestTheServerDecodesAsProtobufDoes(t *testing.T) {
	one, bulk := plainWrites()
	other := &pb.MutateRowRequest{Mutations: []*pb.Mutation{DeleteFamily("f")}, Idempotency: &pb.Idempotency{}}
	random := rand.New(rand.NewPCG(1, 2))
	for _, req := range []proto.Message{one, bulk, other} {
		whole := wireOf(t, req)
		for range 20_000 {
			wire := slices.Repeat(whole, 1+random.IntN(2))
			for range random.IntN(3) {
				wire[random.IntN(len(wire))] ^= 1 << random.IntN(8)
			}
			want := req.ProtoReflect().New().Interface()
			have := req.ProtoReflect().New().Interface()
			wantErr := proto.Unmarshal(wire, want)
			err := ServerCodec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(wire)}, have)
			if (err == nil) != (wantErr == nil) || (err == nil && !proto.Equal(have, want)) {
				t.Fatalf("%x: got %v, %v; want %v, %v", wire, have, err, want, wantErr)
			}
		}
	}
}
