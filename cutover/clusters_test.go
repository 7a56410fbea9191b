package cutover_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	near = emulator.FirstCluster
	far  = "cluster-2"
)

func route(b *testbed.Bed, profiles ...emulator.Profile) {
	b.T.Helper()
	for _, p := range profiles {
		b.Must(b.Server.Instance("demo", "demo").SetProfile(p))
	}
}

func pinned(id, cluster string) emulator.Profile {
	return emulator.Profile{ID: id, Cluster: cluster, Transactions: true}
}

// replicated has two clusters. The migration uses the profiles "live" and "control".
var replicated = testbed.Options{
	Configure: func(c *config.Config) {
		c.Source.AppProfile = "live"
		c.Target.AppProfile = "live"
		c.Control.AppProfile = "control"
	},
	Prepare: func(b *testbed.Bed) {
		b.Must(b.Server.Instance("demo", "demo").AddCluster(far))
		route(b, pinned("live", near), pinned("control", near), pinned("far", far), pinned("also-near", near),
			emulator.Profile{ID: "any"}, emulator.Profile{ID: "plain", Cluster: near},
			emulator.Profile{ID: "analytics", Cluster: far, Priority: adminpb.AppProfile_PRIORITY_LOW},
			emulator.Profile{ID: "cached", Cluster: near, Transactions: true, InMemory: true},
			emulator.Profile{ID: "boost", Cluster: near, DataBoost: true})
	},
}

// through returns the source as a caller with an app profile sees it through a proxy.
func through(b *testbed.Bed, app *testbed.App, profile string) *bigtable.Table {
	client, err := app.Proxy.ClientFor(b.Ctx, "demo", "demo", profile)
	b.Must(err)
	return client.Open(testbed.Source)
}

// pages collects what a process would page somebody for.
type pages struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (p *pages) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lines.Write(line)
}

func (p *pages) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lines.String()
}

func paging(cfg config.Config) (config.Config, *pages) {
	p := &pages{}
	cfg.Logger = slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{Level: tables.LevelPage}))
	return cfg, p
}

func TestDoctorChecksAppProfiles(t *testing.T) {
	testbed.Run(t, replicated, func(t *testing.T, b *testbed.Bed) {
		for detail, change := range map[string]func(*config.Config){
			"each table is written":   func(c *config.Config) { c.Source.BatchAppProfile = "plain" },
			"to a single cluster":     func(c *config.Config) { c.Source.BatchAppProfile = "any" },
			"single-row transactions": func(c *config.Config) { c.Target.BatchAppProfile = "plain" },
			"the same cluster":        func(c *config.Config) { c.Source.BatchAppProfile = "far" },
			"in-memory tier":          func(c *config.Config) { c.Target.AppProfile = "cached" },
			"Data Boost":              func(c *config.Config) { c.Source.BatchAppProfile = "boost" },
		} {
			cfg := b.Config
			change(&cfg)
			c := finding(b, cfg, "app-profiles")
			if (c.Status == status.CheckOK) != (detail == "each table is written") || !strings.Contains(c.Detail, detail) {
				t.Errorf("doctor found %+v, want %q", c, detail)
			}
		}
	})
}

func TestAProcessThatReachesAnotherClusterDoesNotJoin(t *testing.T) {
	testbed.Run(t, replicated, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.Advance(tenants.Replicate, "acme")
		for _, table := range []func(*config.Config) *config.Table{
			func(c *config.Config) *config.Table { return &c.Source },
			func(c *config.Config) *config.Table { return &c.Target },
			func(c *config.Config) *config.Table { return &c.Control },
		} {
			cfg := b.As("app")
			table(&cfg).AppProfile = "also-near"
			b.Must(open(b, cfg))
			table(&cfg).AppProfile = "far"
			wantError(t, open(b, cfg), `"far" leads to cluster cluster-2`)
			_, err := cutover.Init(b.Ctx, cfg)
			refusedBy(t, err, "cluster", "")
		}
		cfg := b.As("worker")
		cfg.Target.BatchAppProfile = "far"
		_, err := backfill.Run(b.Ctx, cfg, backfill.Options{Tenants: acme})
		wantError(t, err, "leads to cluster")
		if b.State().FailoverSeq != 0 {
			t.Error("a process that was refused has voided the proofs")
		}
	})
}

func TestAMembersOwnProfilesAreCheckedAtEachStep(t *testing.T) {
	testbed.Run(t, replicated, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.Advance(tenants.Replicate, "acme")
		b.Backfill("acme")
		cfg := b.As("cacher")
		cfg.Source.AppProfile = "cached"
		b.AppWith(cfg)
		wantError(t, b.TryAdvance(tenants.Verify, "acme"), "of cacher uses, has an in-memory tier")
	})
}

func TestAFailoverVoidsTheProofsAndAlertsByItself(t *testing.T) {
	for _, profile := range []string{"live", "control"} {
		eachLayout(t, replicated, func(t *testing.T, b *testbed.Bed) {
			b.Fill(1, 1, "acme", "done")
			cfg, paged := paging(b.As("app"))
			app, idle := b.AppWith(cfg), b.AppWith(cfg)
			b.Migrate(tenants.StopWrite, "done")
			b.Migrate(tenants.SwitchRead, "acme")
			b.Sweep("acme")
			var alerts pages
			guarding, stop := context.WithCancel(b.Ctx)
			var guard sync.WaitGroup
			defer guard.Wait()
			defer stop()
			guard.Go(func() {
				_ = rollout.Guard(guarding, b.Config, rollout.GuardOptions{Alert: func(_ context.Context, a rollout.Alert) error {
					_, err := fmt.Fprintln(&alerts, a.Summary)
					return err
				}})
			})
			time.Sleep(time.Second)

			route(b, pinned(profile, far))
			time.Sleep(b.Config.Timing.Lease + 5*time.Second) // with no traffic
			state := b.State()
			if s := state.Of("acme"); s.Swept || s.Rung != tenants.RungVerify || state.Of("done").Swept {
				t.Fatalf("after the failover acme is %+v", s)
			}
			if strings.Count(paged.String(), "another cluster") != 1 ||
				!strings.Contains(alerts.String(), "every sweep is void") {
				t.Errorf("the proxies paged %q, and the guard alerted %q", paged, &alerts)
			}
			wantWarning(t, b, "another cluster")
			b.Set(app, key, "after")
			b.Set(idle, "done#u#p", "after")
			b.Must(open(b, b.As("new")))
			b.Migrate(tenants.StopWrite, "acme")
			b.Migrate(tenants.StopWrite, "*")
			_, err := finish(b)
			refusedBy(t, err, "sweep", "verify done")
		})
	}
}

func TestAWriteThatAFailoverHidesIsSweptUp(t *testing.T) {
	eachLayout(t, replicated, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Set(app, key, "old")
		b.Migrate(tenants.Verify, "acme")
		b.Sweep("acme")
		b.Server.Instance("demo", "demo").SetLag(3 * time.Minute)
		b.Set(app, key, "in one cluster")
		route(b, pinned("live", far))
		b.Must(set(b, app, key, "e", 1000, "in the other"))
		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "sweep", "")
		b.Migrate(tenants.StopWrite, "acme")
		if got := all(b, app); !strings.Contains(got, "in one cluster") || !strings.Contains(got, "in the other") {
			t.Errorf("the row reads %s", got)
		}
	})
}

func TestAMemberWhoseOwnProfileMovesStopsWriting(t *testing.T) {
	eachLayout(t, replicated, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "waiting")
		cfg, paged := paging(b.As("stray"))
		cfg.Target.AppProfile = "also-near"
		app, stray := b.App("app"), b.AppWith(cfg)
		b.Migrate(tenants.StopWrite, "acme")
		route(b, pinned("also-near", far))
		ctx, cancel := context.WithTimeout(b.Ctx, time.Minute) // the stock client retries without end
		defer cancel()
		wantError(t, stray.Apply(ctx, key, testbed.SetValue("v")), `"also-near" leads to cluster`)
		wantError(t, stray.Proxy.Ready(), "leads to cluster")
		b.Set(stray, "waiting#u#p", "a pending tenant is not held up")
		b.Set(app, key, "nor are the others")
		state := b.State()
		if state.Routes[tenants.TargetTable].Cluster != near || state.Of("acme").Swept ||
			!strings.Contains(paged.String(), "refuses to write") {
			t.Errorf("the routes are %v, and the proxy paged %q", state.Routes, paged)
		}
		route(b, pinned("also-near", near))
		time.Sleep(b.Config.Timing.Lease)
		b.Set(stray, key, "back")
	})
}

func TestTranslatorsOfPackedRowsShareACluster(t *testing.T) {
	opts := replicated
	opts.Layout = testbed.Pack
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		b.Migrate(tenants.Finished, "*")
		elsewhere := translator(b)
		elsewhere.Target.AppProfile = "far"
		wantError(t, open(b, elsewhere), "leads to cluster")
		running := b.AppWith(translator(b))
		route(b, pinned("live", far))
		b.Set(running, key, "after a failover")
		b.Must(open(b, elsewhere))
	})
}

func TestASweepWaitsForWritesFromOtherClusters(t *testing.T) {
	eachLayout(t, replicated, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		elsewhere, err := b.Server.ProfileClient(b.Ctx, "demo", "demo", "far")
		b.Must(err)
		b.Server.Instance("demo", "demo").SetLag(3 * time.Minute)
		b.Set(elsewhere.Open(testbed.Source), key, "while pending")
		b.Migrate(tenants.StopWrite, "acme")
		if got := b.Get(app, key); got != "while pending" {
			t.Errorf("the row reads %q", got)
		}
	})
}

func TestReadsKeepTheCallersProfile(t *testing.T) {
	eachLayout(t, replicated, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "acme")
		cfg := b.As("app")
		cfg.Shadow.Sample = 0
		app := b.AppWith(cfg)
		for _, stage := range tenants.Stages() {
			b.Migrate(stage, "*")
			for _, profile := range []string{"analytics", "any"} {
				calls := func() int { return b.Server.Stats("").Profiles[profile] }
				table, before := through(b, app, profile), calls()
				b.Get(table, keys[0])
				afterPoint := calls()
				rows := b.Dump(table, bigtable.PrefixRange("acme#"))
				if len(rows) != 4 || afterPoint == before || calls() == afterPoint {
					t.Fatalf("at %s, %s read %d rows, with %d and %d calls",
						stage, profile, len(rows), afterPoint-before, calls()-afterPoint)
				}
			}
			before := b.Server.Stats("").Profiles["any"]
			b.Set(through(b, app, "any"), keys[0], "v")
			if pinned := b.Server.Stats("").Profiles["any"] == before; pinned == (stage == tenants.Pending) {
				t.Errorf("at %s a write is pinned: %v", stage, pinned)
			}
		}
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Cluster: near}, Err: errDown})
		if got := b.Get(through(b, app, "any"), keys[0]); got != "v" {
			t.Errorf("with a cluster down, a multi-cluster read gives %q", got)
		}
	})
}

func TestReadsOfATargetInAnotherInstanceUseTheMappedProfile(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		c.Target.Instance = "new"
		c.ReadProfiles = map[string]config.ReadProfile{"analytics": {Target: "reports"}}
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(1, 1, "acme"), b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Get(through(b, app, "analytics"), keys[0])
		b.Get(through(b, app, "unmapped"), keys[0])
		if used := b.Server.Stats(testbed.Target).Profiles; used["reports"] != 1 || used["analytics"]+used["unmapped"] > 0 {
			t.Errorf("the target saw the profiles %v", used)
		}
	})
}

func TestACallerThatWouldMissItsOwnWritesShutsTheGate(t *testing.T) {
	for _, profile := range []string{"far", "cached"} {
		testbed.Run(t, replicated, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Set(through(b, app, profile), key, "v")
			time.Sleep(b.Config.Timing.Lease)
			wantError(t, b.TryAdvance(tenants.Replicate, "acme"), "in read_profiles")
			b.Must(app.Proxy.Close(b.Ctx))

			cfg := b.As("app")
			cfg.ReadProfiles = map[string]config.ReadProfile{profile: {Source: "live", Target: "live"}}
			table := through(b, b.AppWith(cfg), profile)
			b.Set(table, key, "v")
			b.Migrate(tenants.SwitchRead, "acme")
			b.Server.Instance("demo", "demo").SetLag(time.Minute)
			b.Set(table, key, "its own")
			if got := b.Get(table, key); got != "its own" {
				t.Errorf("it reads %q", got)
			}
		})
	}
}

func TestSwitchReadWaitsUntilCallersClustersHaveTheTarget(t *testing.T) {
	for _, profile := range []string{"analytics", "boost"} {
		testbed.Run(t, replicated, func(t *testing.T, b *testbed.Bed) {
			keys, app := b.Fill(1, 1, "acme"), b.App("app")
			table := through(b, app, profile)
			b.Get(table, keys[0])
			b.Migrate(tenants.Verify, "acme")
			b.Delete(b.Table(testbed.Target), keys[0])
			b.Dump(through(b, app, profile), bigtable.RowList{"nobody#u#p"})
			b.Server.Instance("demo", "demo").SetLag(2 * time.Minute)
			b.Migrate(tenants.SwitchRead, "acme")
			if got := b.Get(table, keys[0]); got != keys[0] {
				t.Errorf("%s reads %q", profile, got)
			}
		})
	}
}
