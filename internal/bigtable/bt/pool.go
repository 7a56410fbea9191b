package bt

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
)

const (
	// busyCalls is the load on its quietest connection at which a pool adds another.
	busyCalls = 40
	// shrinkEvery is how often a pool that has grown, and has had no need to since, closes a connection.
	shrinkEvery = time.Minute
)

// pool spreads calls over connections to one endpoint. Each call goes to the healthy connection
// with the fewest calls. The pool grows while all are busy, and shrinks again afterwards.
type pool struct {
	links atomic.Pointer[[]*link] // replaced, never modified
	turn  atomic.Uint32           // breaks ties

	// The rest is unset in a pool of one borrowed connection.
	spec  poolSpec
	busy  chan struct{} // asks for another connection
	stop  context.CancelFunc
	tasks sync.WaitGroup

	closing  sync.Once
	closeErr error
}

// poolSpec says how a pool gets and checks its connections.
type poolSpec struct {
	most int
	dial func() (*grpc.ClientConn, error)
	// ping warms a connection and reports whether it answers. If it is nil, all count as healthy.
	ping func(context.Context, *grpc.ClientConn) bool
}

// borrow returns a pool of one connection, which its owner closes.
func borrow(conn grpc.ClientConnInterface, streams *streams) *pool {
	l := &link{conn: conn, streams: streams}
	l.healthy.Store(true)
	p := &pool{}
	p.links.Store(&[]*link{l})
	return p
}

// newPool returns a pool that owns conns, and never has fewer.
func newPool(conns []*grpc.ClientConn, spec poolSpec) *pool {
	ctx, stop := context.WithCancel(context.Background())
	p := &pool{spec: spec, busy: make(chan struct{}, 1), stop: stop}
	var links []*link
	for _, conn := range conns {
		links = append(links, p.adopt(ctx, conn))
	}
	p.links.Store(&links)
	p.tasks.Go(func() { p.resize(ctx, len(conns)) })
	return p
}

// adopt makes a link of a connection that the pool has dialled, and starts to watch it.
func (p *pool) adopt(ctx context.Context, conn *grpc.ClientConn) *link {
	l := &link{conn: conn, dialled: conn, streams: shareStreams(conn)}
	l.finished = grpc.OnFinish(l.finish)
	ctx, l.unwatch = context.WithCancel(ctx)
	if p.spec.ping == nil {
		l.healthy.Store(true)
		return l
	}
	l.doubts = make(chan struct{}, 1)
	p.tasks.Go(func() { l.watch(ctx, p.spec.ping) })
	return l
}

// Invoke implements [grpc.ClientConnInterface].
func (p *pool) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return p.pick().Invoke(ctx, method, req, reply, opts...)
}

// NewStream implements [grpc.ClientConnInterface].
func (p *pool) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return p.pick().NewStream(ctx, desc, method, opts...)
}

// pick returns the connection for the next call.
func (p *pool) pick() *link {
	links := *p.links.Load()
	if p.busy == nil {
		return links[0]
	}
	best := p.quietest(links)
	for tries := len(links); tries > 0 && best.healthy.Load() && best.disconnected(); tries-- {
		best.doubt()
		best = p.quietest(links)
	}
	if best.calls.Load() >= busyCalls {
		signal(p.busy)
	}
	return best
}

// quietest returns the connection with the least burden. If none is healthy, a call may as well try.
func (p *pool) quietest(links []*link) *link {
	start := int(p.turn.Add(1) % uint32(len(links)))
	best := links[start]
	for i := 1; i < len(links); i++ {
		if l := links[(start+i)%len(links)]; l.burden() < best.burden() {
			best = l
		}
	}
	return best
}

// resize is the only goroutine that changes the set of connections.
func (p *pool) resize(ctx context.Context, fewest int) {
	ticker := time.NewTicker(shrinkEvery)
	defer ticker.Stop()
	var retired *link // it takes no new calls, and is closed once it has none
	needed := false
	for {
		select {
		case <-p.busy:
			needed = true
			p.grow(ctx)
		case <-ticker.C:
			if retired != nil && retired.calls.Load() == 0 {
				_ = retired.close() // nothing is lost if it was closed already
				retired = nil
			}
			if retired == nil && !needed {
				retired = p.shrink(fewest)
			}
			needed = false
		case <-ctx.Done():
			if retired != nil {
				_ = retired.close()
			}
			return
		}
	}
}

// grow adds a connection, unless one that is idle or still warming up can take the load.
func (p *pool) grow(ctx context.Context) {
	links := *p.links.Load()
	hasRoom := func(l *link) bool { return l.calls.Load() < busyCalls && !l.failing.Load() }
	if len(links) >= p.spec.most || slices.ContainsFunc(links, hasRoom) {
		return
	}
	conn, err := p.spec.dial()
	if err != nil {
		_ = Sleep(ctx, retryPing) // the calls queue meanwhile, and the next busy one asks again
		return
	}
	links = append(slices.Clone(links), p.adopt(ctx, conn))
	p.links.Store(&links)
}

// shrink takes the newest connection out of the pool, if the others can carry its load with ease.
func (p *pool) shrink(fewest int) *link {
	links := *p.links.Load()
	var calls int
	for _, l := range links {
		calls += int(l.calls.Load())
	}
	kept := links[:len(links)-1]
	if len(kept) < fewest || calls > len(kept)*busyCalls/2 {
		return nil
	}
	p.links.Store(&kept)
	return links[len(kept)]
}

// Close closes the connections that the pool owns.
func (p *pool) Close() error {
	p.closing.Do(func() {
		if p.stop != nil {
			p.stop()
		}
		p.tasks.Wait()
		for _, l := range *p.links.Load() {
			p.closeErr = errors.Join(p.closeErr, l.close())
		}
	})
	return p.closeErr
}

// signal wakes the goroutine that waits on c, which has room for one value.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
