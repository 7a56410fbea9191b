package pods

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// Metered returns the configuration for a process beside the fleet, and a count of the bytes that it has read
// from any table.
func Metered(b *testbed.Bed, caller string) (config.Config, *atomic.Int64) {
	cfg, bytes := b.As(caller), new(atomic.Int64)
	cfg.Dial = func(context.Context, config.Table) (grpc.ClientConnInterface, error) {
		return meteredConn{ClientConnInterface: b.Server.Conn(caller), bytes: bytes}, nil
	}
	return cfg, bytes
}

type meteredConn struct {
	grpc.ClientConnInterface
	bytes *atomic.Int64
}

func (c meteredConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, opts...)
	return meteredStream{ClientStream: stream, bytes: c.bytes}, err
}

type meteredStream struct {
	grpc.ClientStream
	bytes *atomic.Int64
}

func (s meteredStream) RecvMsg(m any) error {
	if err := s.ClientStream.RecvMsg(m); err != nil {
		return err
	}
	switch m := m.(type) {
	case *bt.Raw:
		s.bytes.Add(int64(len(m.Bytes)))
	case proto.Message:
		s.bytes.Add(int64(proto.Size(m)))
	}
	return nil
}
