package cutover_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

var acme = []string{"acme"}

func refusedBy(t *testing.T, err error, gate tenants.Gate, next string) {
	t.Helper()
	refusal, ok := errors.AsType[*tenants.Refusal](err)
	if !ok || refusal.Gate != gate || !strings.Contains(refusal.Next, next) {
		t.Fatalf("got %v, want a refusal by %s that suggests %q", err, gate, next)
	}
}

// rungs lists the rungs that the log has moved a tenant to.
func rungs(b *testbed.Bed, tenant string) (to []tenants.Rung) {
	entries, err := b.Driver().History(b.Ctx, tenant)
	b.Must(err)
	for _, e := range entries {
		if e.To != nil {
			to = append(to, *e.To)
		}
	}
	return to
}

func TestEachGateRefusesUntilItIsMet(t *testing.T) {
	configure := func(c *config.Config) {
		c.Gates.Soak, c.Gates.FinalSoak, c.Gates.Services = 10*time.Minute, time.Hour, []string{"api", "jobs"}
		c.Timing.Poll = 5 * time.Second
	}
	testbed.Run(t, testbed.Options{Configure: configure}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 2, "acme")
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "added"))
		refusedBy(t, b.TryAdvance(tenants.Replicate, "acme"), "doctor", "migratectl doctor")
		_, err := cutover.Init(b.Ctx, b.Config)
		b.Must(err)

		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "backfill", "migratectl backfill acme")
		b.Backfill("acme")
		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "proxy", "migratectl members")
		b.App("api")
		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "proxy", "migratectl members")
		jobs := b.App("jobs")
		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "sweep", "migratectl verify acme")
		b.Sweep("acme")
		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "soak", "--override soak")
		time.Sleep(10 * time.Minute)
		b.Advance(tenants.SwitchRead, "acme")

		move := cutover.Move{
			Tenants: acme, To: tenants.StopWrite, Confirm: "user", Overrides: []string{"soak", "latency"}, Reason: "a trial",
		}
		advance := func() error {
			_, err := b.Driver().Advance(b.Ctx, move)
			return err
		}
		refusedBy(t, advance(), "confirm", "--confirm users")
		move.Confirm = "users"
		refusedBy(t, b.TryAdvance(tenants.StopWrite, "acme"), "soak", "--to stop-write")
		refusedBy(t, advance(), "sweep", "migratectl verify acme")
		b.Sweep("acme")
		b.Must(jobs.Proxy.Close(b.Ctx))
		refusedBy(t, advance(), "services", "migratectl members")
		b.App("jobs")
		b.Must(advance())
		b.Must(advance()) // already being there is success
		_, err = b.Driver().Rollback(b.Ctx, cutover.Move{Tenants: acme, To: tenants.SwitchRead})
		refusedBy(t, err, "no-return", "")

		if got := rungs(b, "acme"); !slices.Equal(got, []tenants.Rung{1, 2, 3, 4, 5, 6}) {
			t.Errorf("the tenant took the rungs %v", got)
		}
		entries, err := b.Driver().History(b.Ctx)
		b.Must(err)
		if e := entries[len(entries)-2]; !slices.Equal(e.Overrides, []string{"soak"}) || e.Reason != "a trial" {
			t.Errorf("the override is recorded as %+v", e)
		}
	})
}

func TestBadMovesChangeNothing(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		for cause, move := range map[string]cutover.Move{
			"at least one tenant":  {To: tenants.Replicate},
			"a#b":                  {Tenants: []string{"a#b"}, To: tenants.Replicate},
			"unknown stage":        {Tenants: acme, To: "switch_read"},
			"migratectl finish":    {Tenants: acme, To: tenants.Finished},
			"cannot be overridden": {Tenants: acme, To: tenants.Replicate, Overrides: []string{"sweep"}, Reason: "hurry"},
			"needs a reason":       {Tenants: acme, To: tenants.Replicate, Overrides: []string{"soak"}},
		} {
			_, err := b.Driver().Advance(b.Ctx, move)
			if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want an error that says %q", err, cause)
			}
		}
		moved, err := b.Driver().Advance(b.Ctx, cutover.Move{Tenants: acme, To: tenants.Verify, DryRun: true})
		refusedBy(t, err, "backfill", "")
		if len(moved) != 1 || b.State().Seq != 1 {
			t.Errorf("a dry run would take %v, and the log has %d entries", moved, b.State().Seq)
		}
	})
}

func TestRollingBackVoidsProofs(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Sweep("acme")
		b.Rollback(tenants.Verify, "acme")
		_, err := b.Driver().Advance(b.Ctx, cutover.Move{Tenants: acme, To: tenants.SwitchRead, Unattended: true})
		refusedBy(t, err, "hold", "migratectl release acme")
		refusedBy(t, b.TryAdvance(tenants.StopWrite, "acme"), "sweep", "verify")
		b.Rollback(tenants.Replicate, "acme")
		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "sweep", "verify")
		b.Rollback(tenants.Pending, "acme")
		refusedBy(t, b.TryAdvance(tenants.Verify, "acme"), "backfill", "backfill")
	})
}

func TestAHeldTenantStaysWhenEveryoneMoves(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "beta")
		b.App("app")
		_, err := b.Driver().Hold(b.Ctx, cutover.Mark{Tenants: acme, Reason: "audit"})
		b.Must(err)
		b.Migrate(tenants.Verify, "*")
		b.Sweep("*")
		refusedBy(t, b.TryAdvance(tenants.Replicate, "acme"), "hold", "migratectl release acme")
		b.Advance(tenants.SwitchRead, "beta") // with the proofs of "*"
		s := b.State()
		if s.Rung("acme") != 0 || s.Rung("beta") != 4 || s.Rung("new") != 2 ||
			b.Get(b.Table(testbed.Target), "acme#u0000#p00") != "" {
			t.Errorf("acme, beta and a new tenant are at %d, %d and %d", s.Rung("acme"), s.Rung("beta"), s.Rung("new"))
		}
		if got := rungs(b, "beta"); !slices.Equal(got, []tenants.Rung{1, 2, 3, 4}) {
			t.Errorf("beta's history has the rungs %v", got)
		}
	})
}

// ready takes acme to where it may go on to stage, beside a proxy.
func ready(b *testbed.Bed, stage tenants.Stage) {
	b.App("app")
	b.Migrate(tenants.Stages()[slices.Index(tenants.Stages(), stage)-1], "acme")
	b.Sweep("acme")
}

func TestADriverKilledAtAnyCallIsFinishedByTheNext(t *testing.T) {
	for _, stage := range []tenants.Stage{tenants.SwitchRead, tenants.StopWrite} {
		for calls, killed := 1, true; killed; calls++ {
			opts := testbed.Options{Configure: func(c *config.Config) { c.Timing.Grace = time.Second }}
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				ready(b, stage)
				doomed, err := cutover.Open(b.Ctx, b.As("doomed"))
				b.Must(err)
				defer doomed.Close()
				ctx, kill := context.WithCancel(b.Ctx)
				defer kill()
				var made atomic.Int64
				b.Server.Intercept(func(c emulator.Call) (f emulator.Fault) {
					if c.Caller == "doomed" {
						left := calls - int(made.Add(1))
						if left == 0 { // its last call still lands
							kill()
							f.Late = time.Duration(calls%3) * 300 * time.Millisecond
						} else if left < 0 {
							f.Err = errors.New("killed")
						}
					}
					return f
				})
				_, err = doomed.Advance(ctx, cutover.Move{Tenants: acme, To: stage, Confirm: "users"})
				killed = err != nil
				b.Advance(stage, "acme")
				if got := rungs(b, "acme"); !slices.Equal(got, []tenants.Rung{1, 2, 3, 4, 5, 6}[:stage.Rung()]) {
					t.Fatalf("killed at call %d, the tenant took the rungs %v", calls, got)
				}
			})
		}
	}
}

func TestAnInterruptedMoveStepsBackToVerify(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		ready(b, tenants.SwitchRead)
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Control, Caller: "app"}, Latency: 200 * time.Millisecond,
		})
		ctx, cancel := context.WithTimeout(b.Ctx, 100*time.Millisecond)
		defer cancel()
		_, err := b.Driver().Advance(ctx, cutover.Move{Tenants: acme, To: tenants.SwitchRead})
		got := rungs(b, "acme")
		if !errors.Is(err, context.DeadlineExceeded) ||
			!slices.Equal(got, []tenants.Rung{1, 2, 3, 2}) || b.State().Of("acme").Parked() {
			t.Errorf("got %v and the rungs %v", err, got)
		}
	})
}

func TestTwoDriversAtOnceSkipNoRungAndWaitForEach(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		ready(b, tenants.SwitchRead)
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Control, Method: "CheckAndMutateRow"}, Latency: time.Millisecond,
			LoseReply: true, Times: 3,
		})
		deaf := b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Control, Caller: "app"}, Hang: true})
		var drivers sync.WaitGroup
		for i := range 2 {
			d, err := cutover.Open(b.Ctx, b.As(fmt.Sprint("driver", i)))
			b.Must(err)
			defer d.Close()
			drivers.Go(func() {
				if _, err := d.Advance(b.Ctx, cutover.Move{Tenants: acme, To: tenants.SwitchRead}); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(5 * time.Second)
		if rung := b.State().Rung("acme"); rung != tenants.RungStrict {
			t.Errorf("before the proxy has acknowledged rung 3, the tenant is at %d", rung)
		}
		deaf()
		drivers.Wait()
		if got := rungs(b, "acme"); !slices.Equal(got, []tenants.Rung{1, 2, 3, 4}) {
			t.Errorf("the tenant took the rungs %v", got)
		}
	})
}

func TestADeadProxyBlocksVerifyUntilItIsEvicted(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.App("dead").Crash()
		b.Advance(tenants.Replicate, "acme")
		b.Backfill("acme")
		members, err := b.Driver().Members(b.Ctx)
		b.Must(err)
		refusedBy(t, b.TryAdvance(tenants.Verify, "acme"), "members", "members evict "+members[0].ID)
		b.Must(b.TryEvict(members[0].ID))
		b.Advance(tenants.Verify, "acme")
	})
}
