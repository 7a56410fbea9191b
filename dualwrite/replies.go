package dualwrite

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
)

type replies = serve.Replies

// relay is Bigtable's own answer. It can also be received as [bt.Raw], without being decoded.
type relay struct{ grpc.ClientStream }

func openRelay(ctx context.Context, conn grpc.ClientConnInterface, method string, req proto.Message) (replies, error) {
	stream, err := bt.OpenStream(ctx, conn, method, req, bt.RawCodec)
	return relay{stream}, err
}
