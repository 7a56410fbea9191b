// Package goclient connects Google's Go client to the sidecar. Copy it into a service that does not embed the proxy.
//
// BIGTABLE_EMULATOR_HOST would do too, but the client then refuses any row over 4 MiB.
package goclient

import (
	"context"
	"errors"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// maxMessage is the client's own limit when it talks to Bigtable.
const maxMessage = 256 << 20

// Dial returns a connection to the sidecar at host:port or unix:PATH, for any of the stock clients. One is enough,
// as the sidecar does not limit its streams.
func Dial(sidecar string) (*grpc.ClientConn, error) {
	return grpc.NewClient(sidecar,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage), grpc.MaxCallSendMsgSize(maxMessage)))
}

// Connect returns a stock client that talks to the sidecar, and needs no credentials.
func Connect(ctx context.Context, project, instance, sidecar string) (*bigtable.Client, error) {
	conn, err := Dial(sidecar)
	if err != nil {
		return nil, err
	}
	settings := bigtable.ClientConfig{
		MetricsProvider: bigtable.NoopMetricsProvider{}, DisableDirectAccess: true, DisableSession: true,
	}
	client, err := bigtable.NewClientWithConfig(ctx, project, instance, settings,
		option.WithGRPCConn(conn), option.WithoutAuthentication())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return client, nil
}
