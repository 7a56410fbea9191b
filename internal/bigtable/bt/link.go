package bt

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const (
	// warmEvery is well within the five idle minutes after which the service drops a connection.
	warmEvery = time.Minute
	// pingTimeout leaves time to connect and to fetch a token.
	pingTimeout = 10 * time.Second
	// retryPing is the pause after a ping that went unanswered.
	retryPing = time.Second
	// pingGap keeps a run of failed calls from becoming a run of pings.
	pingGap = 100 * time.Millisecond
)

// link is one connection of a pool.
//
// It takes calls once it has answered a ping, which also warms it. A call that gets no answer puts
// it in doubt until it answers the next. Keepalives end a connection that has died, and pings then
// bring up another in its place.
type link struct {
	conn    grpc.ClientConnInterface
	streams *streams

	healthy atomic.Bool
	failing atomic.Bool  // its last ping went unanswered
	calls   atomic.Int32 // in flight, or waiting for a stream

	// The rest is unset if the connection is borrowed.
	dialled  *grpc.ClientConn
	finished grpc.CallOption
	unwatch  context.CancelFunc
	doubts   chan struct{} // nil if it is never pinged
}

// Invoke implements [grpc.ClientConnInterface].
func (l *link) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	l.calls.Add(1)
	err := l.conn.Invoke(ctx, method, req, reply, opts...)
	l.finish(err)
	return err
}

// NewStream implements [grpc.ClientConnInterface].
func (l *link) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if l.dialled != nil {
		l.calls.Add(1)
		opts = append(opts[:len(opts):len(opts)], l.finished)
	}
	return l.conn.NewStream(ctx, desc, method, opts...)
}

func (l *link) finish(err error) {
	l.calls.Add(-1)
	if unanswered(err) {
		l.doubt()
	}
}

// burden is the connection's load, plus a penalty if it is not healthy. Most doubts come from a slow
// tablet, so a connection in doubt is still better than one whose streams are about to run out.
func (l *link) burden() int32 {
	const inDoubt, failing = 2 * busyCalls, 1 << 20
	calls := l.calls.Load()
	switch {
	case l.healthy.Load():
		return calls
	case l.failing.Load():
		return calls + failing
	}
	return calls + inDoubt
}

// unanswered reports whether a call may have failed for want of a working connection.
func unanswered(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded
}

// doubt takes the connection out of use until it has answered a ping.
func (l *link) doubt() {
	if l.doubts != nil {
		l.healthy.Store(false)
		signal(l.doubts)
	}
}

// disconnected reports whether a call would have to wait for a handshake, as it would after the
// service's hourly renewal of the connection.
func (l *link) disconnected() bool {
	return l.doubts != nil && l.dialled.GetState() != connectivity.Ready
}

// watch pings the connection at first, whenever it is in doubt, and now and then, until ctx ends.
func (l *link) watch(ctx context.Context, ping func(context.Context, *grpc.ClientConn) bool) {
	for ctx.Err() == nil {
		pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
		answered := ping(pingCtx, l.dialled)
		cancel()
		l.healthy.Store(answered)
		l.failing.Store(!answered)
		if !answered {
			_ = Sleep(ctx, retryPing) // the loop ends with ctx
			continue
		}
		_ = Sleep(ctx, pingGap)
		select {
		case <-l.doubts:
		case <-time.After(warmEvery):
		case <-ctx.Done():
		}
	}
}

// close closes a connection that was dialled, unless another link uses it too.
func (l *link) close() error {
	last := l.streams.release()
	if l.dialled == nil {
		return nil
	}
	l.unwatch()
	if !last {
		return nil
	}
	return l.dialled.Close()
}
