package bt

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// responseParamsKey is the header or trailer in which the service names the cluster that answered.
const responseParamsKey = "x-goog-ext-425905942-bin"

// ClusterObserver is told the id of the cluster that answered a call, once for each attempt. It is
// not called if the reply names none. It is called concurrently, and must not block.
//
// If it returns an error, a call that had succeeded fails with that error. A write has taken effect
// by then, so the error should not be [Definite]. A scan fails before its first row, unless the
// cluster is named only in the trailer.
type ClusterObserver func(cluster string) error

// WithObserver returns the same table with an observer on every call. The observer is not handed on
// by [Table.WithProfile], as another profile may route elsewhere, nor by [Table.Conn].
func (t *Table) WithObserver(observe ClusterObserver) *Table {
	observed := *t
	observed.observer = &observer{observe: observe}
	observed.client = pb.NewBigtableClient(observed.through(t.pool))
	return &observed
}

// through returns conn with the table's observer, if it has one.
func (t *Table) through(conn grpc.ClientConnInterface) grpc.ClientConnInterface {
	if t.observer == nil {
		return conn
	}
	return observedConn{conn: conn, observer: t.observer}
}

type observer struct {
	observe ClusterObserver
	last    atomic.Pointer[responseParams] // spares parsing the same bytes for every call
}

type responseParams struct{ wire, cluster string }

// tell calls the observer if md names a cluster.
func (o *observer) tell(md metadata.MD) (named bool, err error) {
	values := md[responseParamsKey]
	if len(values) == 0 {
		return false, nil
	}
	params := o.last.Load()
	if params == nil || params.wire != values[0] {
		var parsed pb.ResponseParams
		_ = proto.Unmarshal([]byte(values[0]), &parsed) // what is malformed names no cluster
		params = &responseParams{wire: values[0], cluster: parsed.GetClusterId()}
		o.last.Store(params)
	}
	if params.cluster == "" {
		return false, nil
	}
	return true, o.observe(params.cluster)
}

type observedConn struct {
	conn     grpc.ClientConnInterface
	observer *observer
}

func (c observedConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	var md struct{ header, trailer metadata.MD }
	opts = append(opts[:len(opts):len(opts)], grpc.Header(&md.header), grpc.Trailer(&md.trailer))
	err := c.conn.Invoke(ctx, method, req, reply, opts...)
	named, refusal := c.observer.tell(md.header)
	if !named {
		_, refusal = c.observer.tell(md.trailer)
	}
	if err != nil {
		return err
	}
	return refusal
}

func (c observedConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := c.conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return nil, err
	}
	return &observedStream{ClientStream: stream, observer: c.observer}, nil
}

type observedStream struct {
	grpc.ClientStream
	observer  *observer
	sawHeader bool
	told      bool
	refusal   error
}

func (s *observedStream) RecvMsg(msg any) error {
	if s.refusal != nil {
		return s.refusal
	}
	err := s.ClientStream.RecvMsg(msg)
	var refusal error
	if !s.sawHeader {
		s.sawHeader = true
		header, _ := s.Header() // its error is the one that RecvMsg has just returned
		s.told, refusal = s.observer.tell(header)
	}
	if err != nil && !s.told {
		s.told, refusal = s.observer.tell(s.Trailer())
	}
	if refusal != nil && (err == nil || errors.Is(err, io.EOF)) {
		s.refusal = refusal
		return refusal
	}
	return err
}

// refused reports whether an observer has failed the stream.
func refused(stream grpc.ClientStream) bool {
	observed, ok := stream.(*observedStream)
	return ok && observed.refusal != nil
}
