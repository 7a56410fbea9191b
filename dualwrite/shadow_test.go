package dualwrite_test

import (
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// tally waits for the proxies to publish, and returns what they have seen of a tenant.
func tally(b *testbed.Bed, tenant string) evidence.Tally {
	time.Sleep(4 * b.Config.Timing.Poll)
	totals, err := evidence.Load(b.Ctx, b.Control(), b.State(), []string{tenant})
	b.Must(err)
	return totals.Of(tenant)
}

func TestShadowReadsCatchAWriterThatBypassesTheProxy(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "acme", "beta")
		one, two := b.App("one"), b.App("two")
		b.Migrate(tenants.Verify, "acme", "beta")
		b.Sweep("acme", "beta")
		source := b.Table(testbed.Source)
		b.Set(source, keys[0], "changed")
		b.Delete(source, keys[1])
		b.Set(source, "acme#new#p1", "added")
		for _, key := range []string{keys[0], keys[1], keys[2], keys[4]} {
			b.Get(one, key)
		}
		b.Dump(two, bigtable.PrefixRange("acme#new#"))
		if got := tally(b, "acme"); got.Matched != 1 || got.Missing != 1 ||
			got.Extra != 1 || got.Different != 1 || got.Target.Count() != 4 {
			t.Errorf("both proxies together saw %+v", got.Counts)
		}
		if refusal := wantRefusal(t, b.TryAdvance(tenants.SwitchRead, "acme", "beta"),
			"match-rate"); len(refusal.Tenants) != 1 || !strings.HasPrefix(refusal.Reason, "25%") {
			t.Errorf("the refusal is %v", refusal)
		}

		b.Sweep("acme") // its repairs start the count afresh
		b.Advance(tenants.SwitchRead, "acme")
		b.Sweep("acme")
		b.Set(source, keys[2], "changed after the last sweep")
		b.Get(one, keys[2])
		tally(b, "acme")
		wantRefusal(t, b.TryAdvance(tenants.StopWrite, "acme"), "match-rate")
	})
}

func TestAWriteBetweenTheShadowsReadsIsNoMismatch(t *testing.T) {
	for _, journalled := range []bool{false, true} {
		eachLayout(t, func(t *testing.T, b *testbed.Bed) {
			keys := b.Fill(1, 1, "acme")
			reader, writer := b.App("reader"), b.App("writer")
			b.Migrate(tenants.Verify, "acme")
			b.Sweep("acme")
			if journalled {
				b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target, Caller: "writer"}, Err: errDown})
			}
			// One write falls into the first comparison, and one into the recheck.
			first := b.Server.Hold(emulator.Match{Table: testbed.Target, Caller: "reader"})
			b.Get(reader, keys[0])
			<-first.Arrived()
			b.Set(writer, keys[0], "v2")
			time.Sleep(10 * time.Millisecond)
			second := b.Server.Hold(emulator.Match{Table: testbed.Source, Caller: "reader"})
			first.Release()
			time.Sleep(10 * time.Millisecond)
			b.Set(writer, keys[0], "v3")
			time.Sleep(10 * time.Millisecond)
			second.Release()
			b.Get(reader, keys[0])
			if got := tally(b, "acme"); got.Matched != 2 || got.MatchRate() != 1 {
				t.Errorf("journalled %v: the shadow reads gave %+v", journalled, got.Counts)
			}
		})
	}
}

func TestTheFirstThousandReadsAreComparedAndThenTheSample(t *testing.T) {
	testbed.Run(t, testbed.Options{Configure: func(c *config.Config) { c.Shadow.Sample = 0 }},
		func(t *testing.T, b *testbed.Bed) {
			keys := b.Fill(1, 1, "acme")
			app := b.App("app")
			b.Migrate(tenants.Verify, "acme")
			for range 1200 {
				b.Get(app, keys[0])
			}
			if got := tally(b, "acme").Compared(); got != 1000 {
				t.Errorf("%d of 1,200 reads were compared", got)
			}
		})
}

func TestASlowOrFailingTargetShutsItsGatesButDelaysNoRead(t *testing.T) {
	testbed.Run(t, testbed.Options{Configure: func(c *config.Config) { c.Gates.MaxLatencyRatio = 2 }},
		func(t *testing.T, b *testbed.Bed) {
			keys := b.Fill(1, 1, "slow", "failing")
			app := b.App("app")
			b.Migrate(tenants.Verify, "slow", "failing")
			b.Sweep("slow", "failing")
			b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, Latency: 2 * time.Millisecond})
			b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Latency: 10 * time.Millisecond})
			began := time.Now()
			for range 50 {
				b.Get(app, keys[0])
			}
			if took := time.Since(began); took != 100*time.Millisecond {
				t.Errorf("50 reads took %v of virtual time", took)
			}
			tally(b, "slow")
			wantRefusal(t, b.TryAdvance(tenants.SwitchRead, "slow"), "latency")
			_, err := b.Driver().Advance(b.Ctx, cutover.Move{
				Tenants: []string{"slow"}, To: tenants.SwitchRead, Overrides: []string{"latency"}, Reason: "known",
			})
			b.Must(err)

			heal := b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Err: errDown})
			b.Get(app, keys[1])
			if got := tally(b, "failing"); got.Errors != 1 {
				t.Errorf("the failed comparison gave %+v", got.Counts)
			}
			heal()
			wantRefusal(t, b.TryAdvance(tenants.SwitchRead, "failing"), "match-rate")
			b.Sweep("failing")
			b.Advance(tenants.SwitchRead, "failing")
		})
}
