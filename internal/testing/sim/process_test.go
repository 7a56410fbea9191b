package sim

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/metrics"
)

// seat is a place where one process after another runs: a pod, or an operator's terminal.
type seat struct {
	name    string
	started atomic.Int64
	current atomic.Pointer[process]
}

// process is a proxy or one command. Its clock is skewed, and it reaches the tables over the
// simulated network.
type process struct {
	w     *world
	seat  *seat
	name  string
	cfg   config.Config
	alive context.Context
	kill  context.CancelFunc

	started time.Duration
	earlier bool // it stands for a proxy of the earlier release

	frozenUntil atomic.Int64 // since the run began
	callsLeft   atomic.Int64 // if set, the process is killed when it runs out
	restarting  atomic.Bool

	proxy *dualwrite.Proxy
	table *bigtable.Table
	admin *bigtable.AdminClient //nolint:staticcheck // it is what the proxy gives

	mu       sync.Mutex
	calls    map[string]int // by table and method
	lease    lease
	listings int
}

func (w *world) newProcess(s *seat) *process {
	p := &process{w: w, seat: s, name: fmt.Sprintf("%s.%d", s.name, s.started.Add(1)), cfg: w.cfg, calls: map[string]int{}}
	p.alive, p.kill = context.WithCancel(context.Background())
	p.started = w.now()
	d := roll(w.seed, p.name, 0)
	offset := pick(d, 0, w.skew, d.upTo(w.skew)) - w.skew/2
	p.cfg.Service, p.cfg.Metrics, p.cfg.Logger = p.name, sink{p: p}, slog.New(logs{p})
	p.cfg.Now = func() time.Time { return time.Now().Add(offset) }
	p.cfg.Dial = func(_ context.Context, t config.Table) (grpc.ClientConnInterface, error) {
		return &link{p: p, table: t.Table, server: w.server.Conn(p.name)}, nil
	}
	w.note(p.name, "starts, with its clock off by %v", offset)
	return p
}

// thaw returns once the process is not frozen. Its timers run on meanwhile, as they would all fire
// at once when a stopped process continues.
func (p *process) thaw() {
	for wait := time.Duration(1); wait > 0 && p.alive.Err() == nil; {
		wait = time.Duration(p.frozenUntil.Load()) - p.w.now()
		_ = bt.Sleep(p.alive, wait) // the loop checks alive
	}
}

// startProxy tries until a proxy serves in s.
func (w *world) startProxy(s *seat) {
	for !w.overdue() && !w.stopped.Load() {
		p := w.newProcess(s)
		p.earlier = w.startsEarlier(s)
		var client *bigtable.Client
		var err error
		p.proxy, err = dualwrite.Open(p.alive, p.cfg)
		if err == nil {
			client, err = p.proxy.Client(p.alive)
		}
		if err == nil {
			p.admin, err = p.proxy.AdminClient(p.alive)
		}
		if err == nil {
			p.table = client.Open(testbed.Source)
			s.current.Store(p)
			return
		}
		w.note(p.name, "cannot start: %v", err)
		w.startError.Store(new(err.Error()))
		w.storm.bury(p)
		time.Sleep(w.timing.Poll)
	}
}

// stopProxy closes a proxy in good order, unless it has been killed.
func (w *world) stopProxy(p *process) {
	ctx, cancel := context.WithTimeout(p.alive, 4*w.timing.Settle())
	defer cancel()
	if err := p.proxy.Close(ctx); err != nil && w.flawless() {
		w.fail("%s did not close cleanly: %v", p.name, err)
	}
	w.storm.bury(p)
}

// sink fails the run when a proxy reports a mismatch that has no cause.
type sink struct {
	metrics.Discard
	p *process
}

func (s sink) Count(name string, n int64, tags ...metrics.Tag) {
	switch name {
	case metrics.ShadowMismatched:
		s.p.w.alarm("%s reported a false mismatch: %v", s.p.name, tags)
	case metrics.ShadowCompared:
		s.p.w.count("shadow reads", int(n))
	case metrics.DirtyReads:
		s.p.w.count("dirty reads", int(n))
	case metrics.JournalWrites:
		s.p.w.count("journal writes", int(n))
	}
}

func (s sink) Gauge(name string, value float64, _ ...metrics.Tag) {
	if name == metrics.Cautious && value > 0 {
		s.p.w.count("polls in cautious mode", 1)
	}
}

// logs traces what a process logs, and fails the run if it would page somebody for nothing.
type logs struct{ p *process }

func (l logs) WithAttrs([]slog.Attr) slog.Handler { return l }
func (l logs) WithGroup(string) slog.Handler      { return l }

func (l logs) Enabled(_ context.Context, level slog.Level) bool {
	return *traceAll || level >= job.LevelPage
}

func (l logs) Handle(_ context.Context, r slog.Record) error {
	line := r.Message
	r.Attrs(func(a slog.Attr) bool {
		line += " " + a.String()
		return true
	})
	l.p.w.note(l.p.name, "logs: %s", line)
	if r.Level >= job.LevelPage {
		l.p.w.alarm("%s raised a false alarm: %s", l.p.name, line)
	}
	return nil
}
