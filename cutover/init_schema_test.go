package cutover_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

const day = 24 * time.Hour

func TestAChangedSourceShutsTheGatesUntilInit(t *testing.T) {
	changes := map[string]func(*testbed.Bed, testbed.Table){
		"d has another GC rule": func(b *testbed.Bed, app testbed.Table) {
			b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Source, "d", bigtable.MaxAgePolicy(365*day)))
			b.Must(set(b, app, key, "d", in(-2*day), "keep for a year"))
		},
		"f is new": func(b *testbed.Bed, app testbed.Table) {
			b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "f"))
			b.Must(set(b, app, key, "f", 1000, "in a new family"))
		},
	}
	for name, change := range changes {
		for _, at := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead} {
			t.Run(name+" at "+string(at), func(t *testing.T) {
				eachLayout(t, withRule(bigtable.MaxAgePolicy(day)), func(t *testing.T, b *testbed.Bed) {
					app := b.App("app")
					b.Migrate(at, "*")
					if at == tenants.Replicate {
						b.Backfill("*")
					} else {
						b.Sweep("*")
					}
					change(b, app)
					time.Sleep(time.Second)
					b.Server.Collect()
					wantWarning(t, b, name)
					if s := statusOf(b); s.Everyone.BlockedBy != "tables" || !strings.Contains(s.Drift, name) {
						t.Errorf("status is blocked by %s, with the drift %q", s.Everyone.BlockedBy, s.Drift)
					}
					err := b.TryAdvance(tenants.StopWrite, "*")
					if !errors.As(err, new(*tenants.Refusal)) || b.State().Of("*").Stage() != at {
						t.Fatalf("advance gave %v", err)
					}
					mustInit(b, "")
					if at != tenants.Replicate {
						b.Sweep("*")
					}
					b.Migrate(tenants.Finished, "*")
					b.Server.Collect()
					wantSourcesRows(t, b, app)
				})
			})
		}
	}
}

func TestFinishRefusesAChangedSource(t *testing.T) {
	eachLayout(t, withRule(bigtable.MaxVersionsPolicy(1)), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Must(set(b, app, key, "d", 1000, "v1"))
		b.Must(set(b, app, key, "d", 2000, "v2"))
		b.Migrate(tenants.StopWrite, "*")
		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Source, "d", bigtable.MaxVersionsPolicy(5)))
		_, err := finish(b)
		refusedBy(t, err, "tables", "migratectl init")
		mustInit(b, "")
		_, err = finish(b)
		refusedBy(t, err, "sweep", "migratectl verify")
		b.Sweep("*")
		_, err = finish(b)
		b.Must(err)
		wantSourcesRows(t, b, app)
	})
}

func TestARelaxedRuleVoidsTheProofsAndRaisesNoAlarm(t *testing.T) {
	eachLayout(t, withRule(bigtable.MaxVersionsPolicy(1)), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Must(set(b, app, key, "d", 1000, "v1"))
		b.Must(set(b, app, key, "d", 2000, "v2"))
		b.Sweep("acme")
		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Source, "d", bigtable.MaxVersionsPolicy(5)))
		mustInit(b, "")
		wantError(t, b.TryAdvance(tenants.StopWrite, "acme"), "since the families or clusters changed")
		if res := b.Sweep("acme"); len(res.Bypassed) > 0 {
			t.Errorf("taken for a bypass: %v", res.Bypassed)
		}
		b.Advance(tenants.StopWrite, "acme")
		wantSourcesRows(t, b, app)
	})
}

func TestAChangeMadeToTheTargetItselfVoidsTheProofs(t *testing.T) {
	for name, change := range map[string]func(*testbed.Bed, string) error{
		"a rule": func(b *testbed.Bed, family string) error {
			return b.Admin.SetGCPolicy(b.Ctx, testbed.Target, family, bigtable.MaxAgePolicy(time.Second))
		},
		"a family": func(b *testbed.Bed, family string) error {
			return b.Admin.DeleteColumnFamily(b.Ctx, testbed.Target, family)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachFormat(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				b.Fill(2, 2, "acme")
				app := b.App("app")
				b.Migrate(tenants.Verify, "acme")
				b.Sweep("acme")
				b.Must(change(b, map[bool]string{false: "d", true: "p"}[isPackV1(b)]))
				b.Server.Collect()
				refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "tables", "migratectl init")
				mustInit(b, "")
				refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "sweep", "")
				b.Migrate(tenants.StopWrite, "acme")
				wantSourcesRows(t, b, app)
			})
		})
	}
}

func TestALaggingProxyDestroysNothingUnderARelaxedRule(t *testing.T) {
	eachLayout(t, withRule(bigtable.MaxVersionsPolicy(1)), func(t *testing.T, b *testbed.Bed) {
		current, lagging := b.App("current"), b.App("lagging")
		b.Migrate(tenants.StopWrite, "acme")
		heal := cutOff(b, "lagging")
		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Source, "d", bigtable.MaxVersionsPolicy(10)))
		_, err := cutover.Init(b.Ctx, b.Config)
		refusedBy(t, err, "members", "")
		for i := range 3 {
			b.Must(set(b, current, key, "d", bigtable.Timestamp(1000*(i+1)), fmt.Sprint("v", i+1)))
		}
		b.Must(set(b, lagging, key, "e", 1000, "another family"))
		increment(b, lagging, key, 1)
		heal()
		time.Sleep(b.Config.Timing.Lease)
		wantWarning(t, b, "drifted")
		mustInit(b, "")
		b.Server.Collect()
		if got := all(b, lagging); !strings.Contains(got, "v1") {
			t.Errorf("the row reads %s", got)
		}
	})
}

func TestADroppedFamilyIsGoneForGood(t *testing.T) {
	for _, at := range []tenants.Stage{tenants.Verify, tenants.SwitchRead, tenants.StopWrite} {
		t.Run(string(at), func(t *testing.T) {
			eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				app := b.App("app")
				for _, k := range []string{key, key + "2", key + "3"} {
					b.Must(set(b, app, k, "d", 1000, "kept"))
					b.Must(set(b, app, k, "e", 1000, "dropped"))
				}
				b.Migrate(at, "*")
				b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Source, "e"))
				if at == tenants.StopWrite {
					_, err := cutover.Init(b.Ctx, b.Config)
					refusedBy(t, err, "confirm", "--confirm users")
					wantError(t, errors.New(all(b, app)), "dropped")
				}
				// The cells are hidden from the start, however long a silent proxy keeps init waiting.
				b.App("silent").Crash()
				_, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{Confirm: "users"})
				refusedBy(t, err, "members", "")
				check := func(app testbed.Table) {
					t.Helper()
					b.Delete(app, key)
					b.Must(set(b, app, key+"2", "d", 1000, "kept"))
					time.Sleep(time.Second)
					inFamily := b.Dump(app, bigtable.InfiniteRange(""), bigtable.RowFilter(bigtable.FamilyFilter("e")))
					got := b.Dump(app, bigtable.InfiniteRange(""))
					if len(got) != 2 || strings.Contains(fmt.Sprint(got, inFamily), "dropped") {
						t.Errorf("the table reads %q, and the family %q", got, inFamily)
					}
					if err := set(b, app, key, "e", 1000, "v"); status.Code(err) != codes.NotFound {
						t.Errorf("a write to the family gave %v", err)
					}
				}
				check(app)
				for _, m := range statusOf(b).Members {
					if m.Service == "silent" {
						b.Must(b.TryEvict(m.ID))
					}
				}
				mustInit(b, "users")
				if _, kept := policies(b, testbed.Target)["e"]; kept {
					t.Error("the target still has the family")
				}
				b.Migrate(tenants.Finished, "*")
				check(app)
				check(b.AppWith(translator(b)))
			})
		})
	}
}

func TestAFamilyThatIsCreatedAgainStartsEmpty(t *testing.T) {
	for _, at := range []tenants.Stage{tenants.Verify, tenants.StopWrite} {
		eachFormat(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Must(set(b, app, key, "d", 1000, "kept"))
			b.Must(set(b, app, key, "e", 1000, "dropped"))
			b.Migrate(at, "*")
			b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Source, "e"))
			ctx, interrupt := context.WithTimeout(b.Ctx, 10*time.Second)
			defer interrupt()
			_, err := cutover.InitWith(ctx, b.Config, cutover.InitOptions{Confirm: "users"})
			wantError(t, err, "deadline")
			b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "e"))
			if isPackV1(b) && at == tenants.StopWrite {
				_, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{Confirm: "users"})
				refusedBy(t, err, "schema", "another name")
			} else {
				mustInit(b, "users")
				b.Sweep("*")
				b.Migrate(tenants.Finished, "*")
			}
			wantSourcesRows(t, b, app)
		})
	}
}

func TestATighterRuleNeedsConfirmationPastSwitchRead(t *testing.T) {
	eachLayout(t, withRule(bigtable.MaxVersionsPolicy(5)), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Source, "d", bigtable.MaxVersionsPolicy(2)))
		mustInit(b, "")
		b.Migrate(tenants.StopWrite, "acme")
		b.Must(set(b, app, key, "d", 1000, "v1"))
		b.Must(set(b, app, key, "d", 2000, "v2"))
		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Source, "d", bigtable.MaxVersionsPolicy(1)))
		_, err := cutover.Init(b.Ctx, b.Config)
		refusedBy(t, err, "confirm", "--confirm users")
		b.Server.Collect()
		before := all(b, app)
		mustInit(b, "users")
		b.Server.Collect()
		if after := all(b, app); !strings.Contains(before, "v1") || strings.Contains(after, "v1") {
			t.Errorf("unconfirmed, the row reads %s; confirmed, %s", before, after)
		}
	})
}

func TestAnExcludedFamilyMayBeDropped(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Exclude.Families = []string{"e"} }}
	eachLayout(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "beta")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Source, "e"))
		b.Migrate(tenants.SwitchRead, "*")
		mustInit(b, "")
		b.Migrate(tenants.Finished, "*")
		wantSourcesRows(t, b, app)
	})
}

func TestAPredicateSeesAFamilyThatInitHasYetToRecord(t *testing.T) {
	opts := withRule(bigtable.MaxVersionsPolicy(1))
	opts.Configure = func(c *config.Config) { c.Exclude.Families = []string{"e"} }
	eachLayout(t, opts, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "ee"))
		b.Must(set(b, app, key, "ee", 1000, "lock"))
		if !matches(b, app, bigtable.FamilyFilter("ee")) {
			t.Error("the predicate does not see the cell")
		}
	})
}
