package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var (
	errDown   = status.Error(codes.Unavailable, "down")
	errBadRow = status.Error(codes.InvalidArgument, "bad row")
)

func withWaves(waves ...config.Wave) testbed.Options {
	return testbed.Options{Configure: func(c *config.Config) { c.Rollout.Waves = waves }}
}

func named(names ...string) config.Wave { return config.Wave{Tenants: names} }

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("t%04d", i)
	}
	return names
}

func wantStage(t *testing.T, b *testbed.Bed, want tenants.Stage, names ...string) {
	t.Helper()
	state := b.State()
	for _, name := range names {
		if got := state.Rung(name); got != want.Rung() {
			t.Fatalf("%s is at rung %d (%s), want %s", name, got, got.Stage(), want)
		}
	}
}

func wantRefusal(t *testing.T, err error, gate tenants.Gate) {
	t.Helper()
	if refusal, ok := errors.AsType[*tenants.Refusal](err); !ok || refusal.Gate != gate {
		t.Fatalf("got %v, want a refusal by %s", err, gate)
	}
}

// pager records alerts.
type pager struct {
	mu        sync.Mutex
	summaries []string
}

func (p *pager) send(_ context.Context, a rollout.Alert) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.summaries = append(p.summaries, a.Summary)
	return nil
}

func (p *pager) all() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.summaries)
}

// traffic is callers that each wait for an answer before they ask again.
type traffic struct {
	requests, failures atomic.Int64
	stop               func()
}

// startTraffic reads keys in turn, and writes in place of every writeEvery-th read if that is set.
func startTraffic(
	b *testbed.Bed, app *testbed.App, keys []string, callers, writeEvery int, pause time.Duration,
) *traffic {
	ctx, cancel := context.WithCancel(b.Ctx)
	var running sync.WaitGroup
	tr := &traffic{stop: func() { cancel(); running.Wait() }}
	for caller := range callers {
		running.Go(func() {
			for n := 1; ctx.Err() == nil; n++ {
				key := keys[(n*callers+caller)*7%len(keys)]
				request, cancel := context.WithTimeout(ctx, time.Minute)
				var err error
				if writeEvery > 0 && n%writeEvery == 0 {
					err = app.Apply(request, key, testbed.SetValue(fmt.Sprint(n)))
				} else {
					var r bigtable.Row
					r, err = app.ReadRow(request, key)
					if err == nil && len(r) == 0 {
						err = errors.New("the row is missing")
					}
				}
				tr.requests.Add(1)
				if err != nil && ctx.Err() == nil {
					tr.failures.Add(1)
				}
				cancel()
				time.Sleep(pause)
			}
		})
	}
	b.T.Cleanup(tr.stop)
	return tr
}

// startGuard runs a guard until the test ends, or stop is called.
func startGuard(b *testbed.Bed, opts rollout.GuardOptions) (rollbacks <-chan rollout.Rollback, stop func()) {
	events, done := make(chan rollout.Rollback, 100), make(chan struct{})
	opts.OnRollback = func(r rollout.Rollback) { events <- r }
	ctx, cancel := context.WithCancel(b.Ctx)
	cfg := b.As("guard")
	go func() {
		defer close(done)
		if err := rollout.Guard(ctx, cfg, opts); !errors.Is(err, context.Canceled) {
			b.T.Errorf("the guard ended with %v", err)
		}
	}()
	stop = func() { cancel(); <-done }
	b.T.Cleanup(stop)
	return events, stop
}

func awaitRollback(t testing.TB, rollbacks <-chan rollout.Rollback, within time.Duration) rollout.Rollback {
	t.Helper()
	select {
	case r := <-rollbacks:
		return r
	case <-time.After(within):
		t.Fatalf("no rollback within %v", within)
		return rollout.Rollback{}
	}
}

func wantNoRollback(t *testing.T, rollbacks <-chan rollout.Rollback, within time.Duration) {
	t.Helper()
	select {
	case r := <-rollbacks:
		t.Fatalf("rolled back: %+v", r)
	case <-time.After(within):
	}
}
