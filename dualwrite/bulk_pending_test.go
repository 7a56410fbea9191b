package dualwrite_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// slowEnds is a connection on which a bulk write ends a second after its last result.
type slowEnds struct{ grpc.ClientConnInterface }

type slowEnd struct{ grpc.ClientStream }

func (c slowEnds) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, opts...)
	if err != nil || method != pb.Bigtable_MutateRows_FullMethodName {
		return stream, err
	}
	return slowEnd{stream}, nil
}

func (s slowEnd) RecvMsg(msg any) error {
	err := s.ClientStream.RecvMsg(msg)
	if errors.Is(err, io.EOF) {
		time.Sleep(time.Second)
	}
	return err
}

func TestAPendingBulkWritePassesOnResultsAsTheyCome(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		cfg := b.As("app")
		cfg.Dial = func(context.Context, config.Table) (grpc.ClientConnInterface, error) {
			return slowEnds{b.Server.Conn("app")}, nil
		}
		conn, err := b.AppWith(cfg).Proxy.Conn()
		b.Must(err)
		req := &pb.MutateRowsRequest{TableName: cfg.Source.Name()}
		for _, family := range []string{"d", "missing"} {
			set := []*pb.Mutation{bt.Set(family, []byte("c"), 1000, nil)}
			req.Entries = append(req.Entries, &pb.MutateRowsRequest_Entry{RowKey: []byte("acme#u#p"), Mutations: set})
		}
		began := time.Now()
		stream, err := pb.NewBigtableClient(conn).MutateRows(b.Ctx, req)
		b.Must(err)
		first, err := stream.Recv()
		b.Must(err)
		if took := time.Since(began); took >= time.Second || first.Entries[0].Status.Code != 0 {
			t.Fatalf("the first result came after %v, and is %v", took, first)
		}
		second, err := stream.Recv()
		b.Must(err)
		if failed := second.Entries[0]; failed.Index != 1 || failed.Status.Code == 0 {
			t.Errorf("the second result is %v", second)
		}
	})
}
