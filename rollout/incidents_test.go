package rollout_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

// pagerDuty pages only for a key that has no open incident.
type pagerDuty struct {
	mu    sync.Mutex
	open  map[string]string // by key, the summary that paged
	pages int
}

func (p *pagerDuty) send(_ context.Context, a rollout.Alert) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[a.Key] == "" {
		p.open[a.Key] = a.Summary
		p.pages++
	}
	return nil
}

func (p *pagerDuty) resolve(_ context.Context, key string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, key)
	return nil
}

// want waits a while, and then checks the pages so far, and that one incident is open for each of parts.
func (p *pagerDuty) want(t *testing.T, pages int, parts ...string) {
	t.Helper()
	time.Sleep(time.Minute)
	p.mu.Lock()
	defer p.mu.Unlock()
	open := slices.Sorted(maps.Values(p.open))
	if p.pages != pages || !slices.EqualFunc(open, parts, strings.Contains) {
		t.Fatalf("after %d pages these are open: %q; want %d and %q", p.pages, open, pages, parts)
	}
}

func TestEachProblemPagesAndIsResolved(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		keys := map[string][]string{"acme": b.Fill(1, 1, "acme"), "globex": b.Fill(1, 1, "globex")}
		b.Migrate(tenants.SwitchRead, "acme", "globex")
		harm := func(tenant string) {
			corrupt(b, keys[tenant])
			b.Get(app, keys[tenant][0])
		}
		release := func(tenant string) {
			_, err := b.Driver().Release(b.Ctx, cutover.Mark{Tenants: []string{tenant}})
			b.Must(err)
		}
		p := &pagerDuty{open: map[string]string{}}
		opts := rollout.GuardOptions{Alert: p.send, Resolve: p.resolve}
		_, stop := startGuard(b, opts)
		_, stopTwin := startGuard(b, opts)
		p.want(t, 0)

		harm("acme")
		p.want(t, 1, "acme rolled back")
		stopTwin()

		mend := b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Caller: "guard", Table: testbed.Control, Method: "CheckAndMutateRow"}, Err: errBadRow,
		})
		harm("globex")
		p.want(t, 2, "acme rolled back", "could not roll globex back")
		mend()
		p.want(t, 3, "acme rolled back", "globex rolled back")

		mend = b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "guard", Table: testbed.Control}, Err: errDown})
		p.want(t, 4, "acme rolled back", "globex rolled back", "cannot read the control table")
		mend()
		release("acme")
		p.want(t, 4, "globex rolled back")

		stop()
		release("globex")
		startGuard(b, opts)
		p.want(t, 4)
	})
}

func TestARolloutThatGoesOnResolvesItsHalt(t *testing.T) {
	testbed.Run(t, withWaves(named("acme")), func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		p := &pagerDuty{open: map[string]string{}}
		opts := rollout.Options{Alert: p.send, Resolve: p.resolve}
		_, err := rollout.Run(b.Ctx, b.Config, opts)
		wantRefusal(t, err, tenants.GateProxy)
		p.want(t, 1, "the rollout halted")

		b.App("app")
		_, err = rollout.Run(b.Ctx, b.Config, opts)
		b.Must(err)
		p.want(t, 1)
	})
}

func TestStatusNamesTheTenantsThatNoGuardWatches(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "globex")
		b.App("app")
		want := func(unguarded string) {
			t.Helper()
			time.Sleep(b.Config.Timing.Lease + time.Second)
			status, err := b.Driver().Status(b.Ctx)
			b.Must(err)
			_, got, _ := strings.Cut(strings.Join(status.Warnings, "\n"), "no guard is watching these tenants at switch-read: ")
			if got, _, _ = strings.Cut(got, ";"); got != unguarded {
				t.Errorf("the warnings are %q, want %q unguarded", status.Warnings, unguarded)
			}
		}
		want("")
		b.Migrate(tenants.SwitchRead, "acme", "globex")
		startGuard(b, rollout.GuardOptions{DryRun: true})
		want("acme, globex")
		startGuard(b, rollout.GuardOptions{Tenants: []string{"acme"}})
		want("globex")
		_, stop := startGuard(b, rollout.GuardOptions{})
		want("")
		stop()
		want("globex")
	})
}
