package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

// unhurried has timings under which days of virtual time take few polls.
func unhurried(waves ...config.Wave) testbed.Options {
	return testbed.Options{Configure: func(c *config.Config) {
		c.Rollout.Waves = waves
		c.Timing = config.Timing{
			Poll: 5 * time.Minute, Lease: time.Hour, WriteTimeout: time.Minute, Grace: time.Minute, MaxStale: 2 * time.Hour,
		}
		c.Guard.Window = 10 * time.Minute
	}}
}

func jobsOf(b *testbed.Bed, kind jobs.Kind) []log.Entry {
	return entries(b, func(e log.Entry) bool { return e.Kind == log.KindJob && e.Reason == string(kind) })
}

func sizes(list []log.Entry) (counts []int) {
	for _, e := range list {
		counts = append(counts, len(e.Tenants))
	}
	return counts
}

func TestAWaveBehindHashedKeysCostsThreePasses(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		c.Key = "{id}#{tenant}"
		c.Rollout.Waves = []config.Wave{{Rest: true}}
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		names := numbered(200)
		var keys []string
		var muts []*bigtable.Mutation
		for i := range 2000 {
			keys = append(keys, fmt.Sprintf("%08x#%s", uint32(i)*2654435761, names[i%len(names)]))
			muts = append(muts, testbed.SetValue("x"))
		}
		_, err := b.Table(testbed.Source).ApplyBulk(b.Ctx, keys, muts)
		b.Must(err)
		b.App("app")
		dry, err := rollout.Run(b.Ctx, b.Config, rollout.Options{DryRun: true})
		b.Must(err)
		if dry.Cost.Passes != 3 || dry.Cost.Tables != 3 || dry.Cost.Hours <= 0 {
			t.Errorf("the dry run gives %+v", dry.Cost)
		}

		scanned := 0
		counting := func(ctx context.Context, cfg config.Config, j rollout.Job) (jobs.Result, error) {
			scanned -= b.Server.Stats(testbed.Source).RowsScanned
			defer func() { scanned += b.Server.Stats(testbed.Source).RowsScanned }()
			return j.Run(ctx, cfg)
		}
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{Confirm: "users", Runner: counting})
		b.Must(err)
		wantStage(t, b, tenants.StopWrite, append(names, tenants.Everyone)...)
		if passes := float64(scanned) / float64(len(keys)); passes < 3 || passes > 3.2 {
			t.Errorf("the jobs read the table %.2f times", passes)
		}
		want := append(slices.Repeat([]int{20}, 10), 1)
		for _, rung := range []tenants.Rung{tenants.RungReplicate, tenants.RungSwitchRead, tenants.RungStopWrite} {
			if got := sizes(entries(b, movesTo(rung))); !slices.Equal(got, want) {
				t.Errorf("the moves to %s were of %v", rung.Stage(), got)
			}
		}
	})
}

func TestACapOnTenantsInFlightMakesBatches(t *testing.T) {
	wave := config.Wave{Tenants: numbered(5), MaxInFlight: 2, Slice: 1}
	testbed.Run(t, withWaves(wave), func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		dry, err := rollout.Run(b.Ctx, b.Config, rollout.Options{DryRun: true})
		b.Must(err)
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{Confirm: "users", OnStep: func(rollout.Step) {
			inFlight := slices.DeleteFunc(numbered(5), func(name string) bool {
				rung := b.State().Rung(name)
				return rung == tenants.RungPending || rung >= tenants.RungSwitchRead
			})
			if len(inFlight) > 2 {
				t.Errorf("%q are in flight", inFlight)
			}
		}})
		b.Must(err)
		backfills, sweeps := sizes(jobsOf(b, jobs.Backfill)), sizes(jobsOf(b, jobs.Sweep))
		if !slices.Equal(backfills, []int{2, 2, 1}) || !slices.Equal(sweeps, []int{2, 2, 1, 5}) || dry.Cost.Passes != 7 {
			t.Errorf("backfills of %v and sweeps of %v, and the dry run gave %+v", backfills, sweeps, dry.Cost)
		}
	})
}

func TestAHoldDoesNotMakeARerunScanAgain(t *testing.T) {
	testbed.Run(t, withWaves(named("a", "b")), func(t *testing.T, b *testbed.Bed) {
		b.Fill(20, 1, "a", "b")
		b.App("app")
		ctx, cancel := context.WithTimeout(b.Ctx, 15*time.Second)
		defer cancel()
		_, err := rollout.Run(ctx, b.Config, rollout.Options{Rate: jobs.Rate{Rows: 1}})
		if !errors.Is(err, context.DeadlineExceeded) || b.State().Of("a").Backfilled {
			t.Fatalf("got %v, want a stop during the backfill", err)
		}
		b.Append(log.Entry{Kind: log.KindHold, Tenants: []string{"b"}})
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{})
		b.Must(err)
		wantStage(t, b, tenants.SwitchRead, "a")
		wantStage(t, b, tenants.Replicate, "b")
		if got := sizes(jobsOf(b, jobs.Backfill)); !slices.Equal(got, []int{2}) {
			t.Errorf("backfills of %v", got)
		}
	})
}

func TestKilledPodsCostAWaveTheirHourOnce(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		c.Rollout.Waves = []config.Wave{{Tenants: numbered(6), Slice: 1}}
		c.Timing.Poll = 5 * time.Second
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(100, 1, numbered(6)...)
		b.App("app")
		began := time.Now()
		var waits []tenants.Gate
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{
			Runner: func(ctx context.Context, cfg config.Config, j rollout.Job) (jobs.Result, error) {
				if j.Kind == jobs.Backfill {
					time.Sleep(40 * time.Minute)
				}
				return j.Run(ctx, cfg)
			},
			OnStep: func(s rollout.Step) {
				if s.Action == rollout.AwaitGate {
					waits = append(waits, s.Shut.Gate)
				} else {
					b.App("victim").Crash()
				}
			},
		})
		b.Must(err)
		// Each death also holds one move up for a minute, until the pod would have turned cautious.
		if took := time.Since(began); took > 90*time.Minute || !slices.Contains(waits, tenants.GateMembers) {
			t.Errorf("the rollout took %v, and waited for %q", took, waits)
		}
	})
}

func TestATableOfOneTenantMovesByHashUnderTheGuard(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		c.Key = "{site}#{user}#{period}"
		c.Tenant = "{hash(user)%100}"
		c.Rollout.Waves = []config.Wave{{Name: "canary", Percent: 10}, {Rest: true}}
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(1000, 1, "site"), b.App("app")
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Wave: "canary"})
		b.Must(err)
		canary := b.State().Named()
		copied := b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("site#"))
		if len(canary) < 3 || len(canary) > 20 || len(copied) < 5*len(canary) || len(copied) > 15*len(canary) {
			t.Fatalf("the first wave moved the tenants %q, and %d rows", canary, len(copied))
		}
		wantStage(t, b, tenants.SwitchRead, canary...)

		var harmed string
		_, err = fmt.Sscanf(copied[0], "%q", &harmed)
		b.Must(err)
		rollbacks, stop := startGuard(b, rollout.GuardOptions{})
		time.Sleep(time.Minute)
		corrupt(b, []string{harmed})
		b.Get(app, harmed)
		back := awaitRollback(t, rollbacks, time.Minute).Tenants
		stop()
		if len(back) != 1 {
			t.Fatalf("one row rolled back %q", back)
		}
		b.Sweep(back...)
		b.Rollback(tenants.Pending, back...)
		_, err = b.Driver().Release(b.Ctx, cutover.Mark{Tenants: back})
		b.Must(err)

		before := len(jobsOf(b, jobs.Backfill))
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{})
		b.Must(err)
		wantStage(t, b, tenants.SwitchRead, b.State().Named()...)
		backfills := len(jobsOf(b, jobs.Backfill)) - before // one for each wave
		if rows := b.Dump(app, bigtable.PrefixRange("site#")); len(rows) != len(keys) || backfills != 2 {
			t.Errorf("after %d more backfills the application sees %d of %d rows", backfills, len(rows), len(keys))
		}
	})
}
