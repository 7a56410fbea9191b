package dualwrite_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestRowsOfNoMigratingTenantReachTheSource(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		for _, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead, tenants.StopWrite} {
			b.Migrate(stage, "acme")
			heal := b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Hang: true})
			for _, key := range []string{"unknown#u1#p1", "acmex#u1#p1", "#u1#p1", "settings", "other#short", "\xff\x00"} {
				b.Set(app, key, string(stage))
				if b.Get(b.Table(testbed.Source), key) != string(stage) || b.Get(app, key) != string(stage) {
					t.Errorf("%s: row %q did not reach the source", stage, key)
				}
			}
			if got := b.Dump(app, bigtable.NewRange("o", "v")); len(got) != 3 {
				t.Errorf("%s: a scan of other tenants gave %q", stage, got)
			}
			heal()
		}
	})
}

func TestScansFindKeysThatDoNotFitAmongATenantsRows(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "old", "new")
		b.Set(b.Table(testbed.Source), "old#settings", "before")
		app, other := b.App("app"), b.App("other")
		b.Migrate(tenants.StopWrite, "old", "new")
		b.Set(app, "new#settings", "after")
		for _, tenant := range []string{"old", "new"} {
			got := b.Dump(other, bigtable.PrefixRange(tenant+"#"))
			if len(got) != 2 || !strings.HasPrefix(got[0], `"`+tenant+`#settings"`) {
				t.Errorf("the scan of %s gave %q", tenant, got)
			}
		}
	})
}

func TestBothSidesGetTheSameTimestamps(t *testing.T) {
	families := map[string]bigtable.Family{"d": {GCPolicy: bigtable.MaxAgePolicy(time.Hour)}, "e": {}}
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout, Families: families}, func(t *testing.T, b *testbed.Bed) {
				app := b.App("app")
				b.Server.Inject(emulator.Fault{Latency: 3 * time.Millisecond})
				for _, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead} {
					b.Migrate(stage, "acme")
					mut := bigtable.NewMutation()
					mut.Set("d", "c", bigtable.ServerTime, []byte(stage))
					b.Must(app.Apply(b.Ctx, key, mut))
					time.Sleep(time.Second)
				}
				want := b.Dump(b.Table(testbed.Source), bigtable.SingleRow(key))
				b.Server.Inject(emulator.Fault{
					Match: emulator.Match{Table: testbed.Source}, Err: status.Error(codes.NotFound, "off"),
				})
				if got := b.Dump(app, bigtable.SingleRow(key)); !slices.Equal(got, want) || strings.Count(want[0], "@") != 3 {
					t.Errorf("the target has %q, the source %q", got, want)
				}
			})
		})
	}
}

func TestSettingOneCellMovesNoMoreBytesInALargeRow(t *testing.T) {
	moved := func(cells int) (bytes int64) {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			fill := bigtable.NewMutation()
			for i := range cells {
				fill.Set("d", "c", bigtable.Timestamp(2000+1000*i), make([]byte, 100<<10))
			}
			b.Must(b.Table(testbed.Source).Apply(b.Ctx, key, fill))
			app := b.App("app")
			b.Migrate(tenants.SwitchRead, "acme")
			total := func() (n int64) {
				for _, table := range []string{testbed.Source, testbed.Target} {
					n += b.Server.Stats(table).RequestBytes + b.Server.Stats(table).ResponseBytes
				}
				return n
			}
			before := total()
			b.Set(app, key, "small")
			synctest.Wait()
			bytes = total() - before
			if res := b.Sweep("acme"); res.Differences() != 0 || intents(b) != 0 {
				t.Errorf("the row was not synced: %+v", res.Counts)
			}
		})
		return bytes
	}
	if small, large := moved(1), moved(100); large != small {
		t.Errorf("setting one cell moved %d bytes in a 10 MB row, and %d in a 100 KB row", large, small)
	}
}

func TestRoundTripsBeforeTheReply(t *testing.T) {
	const trip = 10 * time.Millisecond
	for _, layout := range []config.Layout{testbed.Copy, testbed.Pack} {
		t.Run(layout.Kind, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				keys := b.Fill(1, 12, "acme")
				app := b.App("app")
				b.Server.Inject(emulator.Fault{Latency: trip})
				trips := func(do func()) int {
					time.Sleep(time.Second)
					began := time.Now()
					do()
					return int(time.Since(began) / trip)
				}
				writes := map[tenants.Stage]int{
					tenants.Pending: 1, tenants.Replicate: 1, tenants.Verify: 2, tenants.SwitchRead: 2, tenants.StopWrite: 2,
				}
				if layout.Kind == "copy" {
					writes[tenants.StopWrite] = 1
				}
				for _, stage := range tenants.Stages()[:5] {
					b.Migrate(stage, "acme")
					write := trips(func() { b.Set(app, keys[0], "v") })
					read := trips(func() { b.Get(app, keys[0]) })
					scan := trips(func() { b.Dump(app, bigtable.PrefixRange("acme#u0000#")) })
					if write != writes[stage] || read != 1 || scan != 1 {
						t.Errorf("%s: a write, a read and a scan took %d, %d and %d round trips", stage, write, read, scan)
					}
				}
				before := b.Server.Stats(testbed.Target).RowsScanned
				got := b.Dump(app, bigtable.PrefixRange("acme#u0000#"))
				if rows := b.Server.Stats(testbed.Target).RowsScanned - before; len(got) != 12 ||
					(layout.Kind == "pack" && rows != 1) {
					t.Errorf("a user's %d periods came from %d target rows", len(got), rows)
				}
			})
		})
	}
}

func TestARangeThatTheLayoutCannotServeShutsTheGate(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Reordered}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 2, "acme")
		app := b.App("app")
		b.Migrate(tenants.Verify, "acme")
		b.Sweep("acme")
		if got := b.Dump(app, bigtable.PrefixRange("acme#")); len(got) != len(keys) {
			t.Fatalf("at verify the scan gave %d rows", len(got))
		}
		// Not yet published: only the check at rung 3 can see it.
		wantRefusal(t, b.TryAdvance(tenants.SwitchRead, "acme"), "servable")
		if s := b.State().Of("acme"); s.Rung != tenants.RungVerify || s.RolledBack {
			t.Errorf("the refusal left the tenant at %+v", s)
		}

		b.Rollback(tenants.Replicate, "acme")
		b.Migrate(tenants.StopWrite, "acme")
		if got := b.Dump(app, bigtable.PrefixRange("acme#u0001#")); len(got) != 2 {
			t.Errorf("a user's rows are %q", got)
		}
		err := app.ReadRows(b.Ctx, bigtable.PrefixRange("acme#"), func(bigtable.Row) bool { return true })
		if status.Code(err) != codes.FailedPrecondition {
			t.Errorf("at stop-write the scan gave %v, want a refusal", err)
		}
	})
}

func TestTwoRowsNeverShareASlot(t *testing.T) {
	// "acme#u#1#2" would be "acme#1#2#u", which reads back as the user "2#u" in period "1".
	testbed.Run(t, testbed.Options{Layout: config.Layout{Key: "{tenant}#{period}#{user}"}},
		func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Migrate(tenants.Verify, "acme", "beta")
			b.Sweep("acme", "beta")
			b.Set(app, "acme#u#1#2", "no place")
			time.Sleep(time.Second)
			wantRefusal(t, b.TryAdvance(tenants.SwitchRead, "acme"), "servable")
			b.Advance(tenants.SwitchRead, "beta")
			if err := app.Apply(b.Ctx, "beta#u#1#2", testbed.SetValue("v")); status.Code(err) != codes.FailedPrecondition {
				t.Errorf("at switch-read the write gave %v, want a refusal", err)
			}
		})
}

func TestTheCallersRequestIsItsOwnAgainOnceTheCallReturns(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Server.Inject(emulator.Fault{Latency: time.Millisecond})
		value, mut := []byte("first"), bigtable.NewMutation()
		mut.Set("d", "c", 1000, value)
		b.Must(app.Apply(b.Ctx, key, mut))
		copy(value, "reuse")
		time.Sleep(time.Second)
		if got := b.Get(b.Table(testbed.Target), key); got != "first" {
			t.Errorf("the target holds %q", got)
		}
	})
}
