package bt

import (
	"context"
	"errors"
	"io"
	"net/url"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
)

// Table is one table, reached through one app profile.
type Table struct {
	Name    string // projects/P/instances/I/tables/T
	Profile string

	pool     *pool
	observer *observer        // may be nil
	onOrder  func([2]string)  // may be nil
	meter    *Meter           // may be nil
	names    *rename.Families // may be nil
	client   pb.BigtableClient
	// The metadata of scans, of batches, and of everything else.
	scanMD, batchMD, md metadata.MD
}

// NewTable returns a handle on the named table. Tables share out a connection's streams among
// themselves only if it comes from [Dial].
func NewTable(conn grpc.ClientConnInterface, name, profile string) *Table {
	p, ok := conn.(*pool)
	if !ok {
		p = borrow(conn, newStreams())
	}
	md := Headers("table_name", name, profile)
	return &Table{
		Name: name, Profile: profile, pool: p, client: pb.NewBigtableClient(p),
		scanMD: withFeatures(md, scanFeatures), batchMD: withFeatures(md, batchFeatures), md: md,
	}
}

// WithProfile returns the same table through another app profile.
func (t *Table) WithProfile(profile string) *Table {
	if profile == t.Profile {
		return t
	}
	return NewTable(t.pool, t.Name, profile).WithNames(t.names)
}

// WithOrder returns the same table, whose scans tell see of families that follow each other in a row.
// It is called concurrently.
func (t *Table) WithOrder(see func(pair [2]string)) *Table {
	watched := *t
	watched.onOrder = see
	return &watched
}

// Conn returns the connection that the table is reached through.
func (t *Table) Conn() grpc.ClientConnInterface { return t.pool }

// Headers builds the routing metadata of a request whose field param names resource.
func Headers(param, resource, profile string) metadata.MD {
	return metadata.MD{
		"google-cloud-resource-prefix": {resource},
		"x-goog-request-params": {
			param + "=" + url.QueryEscape(resource) + "&app_profile_id=" + url.QueryEscape(profile),
		},
		featuresKey: {commonFeatures},
	}
}

// Outgoing replaces whatever metadata ctx carries by the table's own, so that a caller's
// credentials and cookies are never forwarded.
func (t *Table) Outgoing(ctx context.Context) context.Context {
	return metadata.NewOutgoingContext(ctx, t.md)
}

// Sample is a split point of a table. An empty Key is the table's end.
type Sample struct {
	Key    string
	Offset int64 // roughly the bytes stored before Key
}

// Samples returns the table's split points in order.
func (t *Table) Samples(ctx context.Context) ([]Sample, error) {
	ctx, cancel := context.WithCancel(t.Outgoing(ctx))
	defer cancel()
	stream, err := t.client.SampleRowKeys(ctx, &pb.SampleRowKeysRequest{TableName: t.Name, AppProfileId: t.Profile})
	if err != nil {
		return nil, err
	}
	var samples []Sample
	for {
		res, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return samples, nil
		}
		if err != nil {
			return nil, err
		}
		samples = append(samples, Sample{Key: string(res.RowKey), Offset: res.OffsetBytes})
	}
}

// Relay sends a client's own ReadRows request, which must name the table and its profile. The replies
// can be received as [Raw]. Set heartbeats only for a client that [AcceptsHeartbeats].
func (t *Table) Relay(ctx context.Context, req *pb.ReadRowsRequest, heartbeats bool) (grpc.ClientStream, error) {
	md := t.md
	if heartbeats {
		md = t.scanMD
	}
	return t.readRows(metadata.NewOutgoingContext(ctx, md), t.pool, req, rawCall...)
}

func (t *Table) readRows(
	ctx context.Context, conn grpc.ClientConnInterface, req *pb.ReadRowsRequest, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return OpenStream(ctx, t.through(conn), pb.Bigtable_ReadRows_FullMethodName, req, opts...)
}

var serverStream = &grpc.StreamDesc{ServerStreams: true}

// OpenStream sends the one request of a server-streaming method. The stream lives until ctx ends or
// a receive fails.
func OpenStream(
	ctx context.Context, conn grpc.ClientConnInterface, method string, req any, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := conn.NewStream(ctx, serverStream, method, opts...)
	if err != nil {
		return nil, err
	}
	// After io.EOF the stream's real error comes from the first receive.
	if err := stream.SendMsg(req); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return stream, stream.CloseSend()
}
