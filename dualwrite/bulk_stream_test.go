package dualwrite_test

import (
	"errors"
	"io"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestTheSidecarAnswersEntriesWhileAnotherHangs(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{})
	b.Force(tenants.RungStopWrite, "acme")
	target := sidecar(b, dualwrite.Sidecar{Listen: "127.0.0.1:0"}, b.As("sidecar"))
	keys := []string{"acme#slow#p", "acme#u1#p", "pending#u1#p"}
	isSlow := func(req proto.Message) bool {
		write, _ := req.(*pb.CheckAndMutateRowRequest)
		return string(write.GetRowKey()) == keys[0]
	}
	slow := b.Server.Hold(emulator.Match{Table: testbed.Target, When: isSlow})
	defer slow.Release()

	req := &pb.MutateRowsRequest{TableName: b.Config.Source.Name()}
	set := []*pb.Mutation{bt.Set("d", []byte("c"), 1000, []byte("new"))}
	for _, key := range keys {
		req.Entries = append(req.Entries, &pb.MutateRowsRequest_Entry{RowKey: []byte(key), Mutations: set})
	}
	stream, err := pb.NewBigtableClient(dial(b, target, insecure.NewCredentials())).MutateRows(b.Ctx, req)
	b.Must(err)
	for answered := 0; answered < len(keys); {
		if answered == len(keys)-1 {
			slow.Release()
		}
		res, err := stream.Recv()
		b.Must(err)
		for _, e := range res.Entries {
			answered++
			if e.Status.Code != 0 || (e.Index == 0) != (answered == len(keys)) {
				t.Fatalf("result %d is %v", answered, e)
			}
		}
	}
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ends with %v", err)
	}
}
