package bt

import (
	"math/rand/v2"
	"slices"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

const (
	mutateRow  = pb.Bigtable_MutateRow_FullMethodName
	mutateRows = pb.Bigtable_MutateRows_FullMethodName
)

func plainWrites() map[string]proto.Message {
	muts := []*pb.Mutation{Set("f", []byte("c"), 1000, []byte("v")), DeleteFamily("f"), setting(randomBytes(1, 130))}
	token := &pb.Idempotency{Token: []byte("12345678")}
	bulk := &pb.MutateRowsRequest{TableName: "t", AppProfileId: "p"}
	for _, n := range []int{1, 3, 2, 1} {
		entry := &pb.MutateRowsRequest_Entry{RowKey: randomBytes(byte(n), 30*n), Mutations: muts[:n], Idempotency: token}
		bulk.Entries = append(bulk.Entries, entry)
	}
	one := &pb.MutateRowRequest{
		TableName: "t", AppProfileId: "p", RowKey: []byte("k"), Mutations: muts, Idempotency: token,
	}
	return map[string]proto.Message{mutateRow: one, mutateRows: bulk}
}

// destination lists all that says where a request goes.
func destination(req proto.Message) []string {
	if one, ok := req.(*pb.MutateRowRequest); ok {
		return []string{one.AuthorizedViewName, one.TableName, one.AppProfileId, string(one.RowKey)}
	}
	bulk := req.(*pb.MutateRowsRequest)
	all := []string{bulk.AuthorizedViewName, bulk.TableName, bulk.AppProfileId}
	for _, entry := range bulk.Entries {
		all = append(all, string(entry.RowKey))
	}
	return all
}

// Damage also makes fields of other kinds, unknown fields, views and repeated fields.
func TestAVerbatimWriteGoesWhereProtobufSays(t *testing.T) {
	for method, req := range plainWrites() {
		random := rand.New(rand.NewPCG(1, 2))
		whole := wireOf(t, req)
		if _, ok := ReadVerbatim(method, whole); !ok {
			t.Errorf("%v is not read", req)
		}
		for range 20_000 {
			wire := slices.Repeat(whole, 1+random.IntN(2))
			for range random.IntN(3) {
				wire[random.IntN(len(wire))] ^= 1 << random.IntN(8)
			}
			v, ok := ReadVerbatim(method, wire)
			decoded := req.ProtoReflect().New().Interface()
			if !ok || proto.Unmarshal(wire, decoded) != nil { // Bigtable refuses that too
				continue
			}
			have := append([]string{"", v.Table, v.Profile}, v.Keys...)
			if want := destination(decoded); !slices.Equal(have, want) {
				t.Fatalf("%x goes to %q, not %q", wire, want, have)
			}
		}
	}
}
