package main

import (
	"context"
	"errors"
	"net/rpc"
	"os"
	"slices"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

const project, instance = "bench", "bench"

// lab is what one line works with: an emulator of its own, and a client that goes straight to it.
type lab struct {
	options
	*report
	addr     string
	dir      string
	emulator *rpc.Client
	client   *bigtable.Client
	admin    *bigtable.AdminClient //nolint:staticcheck // it is what applications use
	closers  []func() error
	names    int
}

func openLab(ctx context.Context, opts options, r *report) (*lab, error) {
	l := &lab{options: opts, report: r}
	if err := l.open(ctx); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *lab) open(ctx context.Context) (err error) {
	if l.dir, err = os.MkdirTemp("", "btmigrate-bench-"); err != nil {
		return err
	}
	l.closers = append(l.closers, func() error { return os.RemoveAll(l.dir) })
	if l.emulator, err = l.spawn(ctx); err != nil {
		return err
	}
	var addr string
	if err := l.emulator.Call("Child.StartEmulator", true, &addr); err != nil {
		return err
	}
	return l.reachAt(ctx, addr)
}

// reachAt makes the lab use the emulator at addr.
func (l *lab) reachAt(ctx context.Context, addr string) (err error) {
	l.addr = addr
	if l.client, err = l.connect(ctx, l.addr); err != nil {
		return err
	}
	opts, err := dial(l.addr)
	if err != nil {
		return err
	}
	l.admin, err = bigtable.NewAdminClient(ctx, project, instance, opts...)
	if err == nil { //nolint:staticcheck // as above
		l.closers = append(l.closers, l.admin.Close)
	}
	return err
}

func (l *lab) close() (err error) {
	for _, closer := range slices.Backward(l.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// dial gives a stock client the connection that it would make to an emulator itself.
func dial(addr string) ([]option.ClientOption, error) {
	conn, err := grpc.NewClient("passthrough:///"+addr,
		grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallSendMsgSize(bt.MaxMessage), grpc.MaxCallRecvMsgSize(bt.MaxMessage)))
	return []option.ClientOption{option.WithGRPCConn(conn), option.WithoutAuthentication()}, err
}

// connect returns a stock client that contacts nothing but addr.
func (l *lab) connect(ctx context.Context, addr string) (*bigtable.Client, error) {
	opts, err := dial(addr)
	if err != nil {
		return nil, err
	}
	client, err := bigtable.NewClientWithConfig(ctx, project, instance, bigtable.ClientConfig{
		MetricsProvider: bigtable.NoopMetricsProvider{}, DisableDirectAccess: true, DisableSession: true,
	}, opts...)
	if err == nil {
		l.closers = append(l.closers, client.Close)
	}
	return client, err
}

// scaled returns n under -scale.
func (l *lab) scaled(n int) int { return max(1, int(float64(n)*l.scale)) }

// latencies are injected delays by table.
type latencies = map[string]time.Duration

func each(d time.Duration, tables ...string) latencies {
	byTable := latencies{}
	for _, table := range tables {
		byTable[table] = d
	}
	return byTable
}

// with runs f while the emulator delays calls.
func (l *lab) with(delays latencies, f func() error) error {
	if err := l.emulator.Call("Child.SetLatency", delays, new(bool)); err != nil {
		return err
	}
	return errors.Join(f(), l.emulator.Call("Child.SetLatency", latencies{}, new(bool)))
}

// traffic is the emulator's counts for some tables.
type traffic []emulator.Stats

func (t traffic) calls() (n int) {
	for _, stats := range t {
		for _, calls := range stats.Calls {
			n += calls
		}
	}
	return n
}

func (t traffic) bytes() (n int64) {
	for _, stats := range t {
		n += stats.RequestBytes + stats.ResponseBytes
	}
	return n
}

// quiet waits for background work on tables to end, and returns their traffic so far.
func (l *lab) quiet(ctx context.Context, tables ...string) (traffic, error) {
	const silence = 15 * time.Millisecond // longer than any injected delay that background work meets
	for before := -1; ; {
		var now traffic
		if err := l.emulator.Call("Child.Stats", tables, &now); err != nil || now.calls() == before {
			return now, err
		}
		before = now.calls()
		if err := bt.Sleep(ctx, silence); err != nil {
			return nil, err
		}
	}
}

// trafficOf returns what f costs tables, its background work included.
func (l *lab) trafficOf(ctx context.Context, tables []string, f func() error) (traffic, error) {
	before, err := l.quiet(ctx, tables...)
	if err != nil {
		return nil, err
	}
	if err := f(); err != nil {
		return nil, err
	}
	after, err := l.quiet(ctx, tables...)
	for i := range after {
		a, b := &after[i], before[i]
		a.RowsRead = a.RowsRead - b.RowsRead
		a.RequestBytes = a.RequestBytes - b.RequestBytes
		a.ResponseBytes = a.ResponseBytes - b.ResponseBytes
		for method, n := range b.Calls {
			a.Calls[method] -= n
		}
	}
	return after, err
}
