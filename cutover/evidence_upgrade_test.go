package cutover_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/pods"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// beforeSums leaves the log and the control table as the second protocol had them.
func beforeSums(b *testbed.Bed) {
	rec, err := b.Control().Get(b.Ctx, "log/0000000000000001")
	b.Must(err)
	entry, err := log.DecodeEntry(rec.Value)
	b.Must(err)
	entry.Protocol = log.Protocol2
	value, err := entry.Encode()
	b.Must(err)
	_, err = b.Control().Swap(b.Ctx, rec, value)
	b.Must(err)
	b.Must(b.Admin.UpdateTableWithDeletionProtection(b.Ctx, testbed.Control, 2))
	b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Control, control.SumFamily().Name))
}

// readsOwnRows reports whether loading the evidence reads the rows that members kept before the upgrade.
func readsOwnRows(b *testbed.Bed) bool {
	var read atomic.Bool
	defer b.Server.Intercept(func(c emulator.Call) emulator.Fault {
		if c.Caller == "test" && strings.Contains(textOf(c), `"evidence/"`) {
			read.Store(true)
		}
		return emulator.Fault{}
	})()
	evidenceOf(b, "acme")
	return read.Load()
}

func TestEvidenceFromBeforeTheUpgradeCountsOnceAndIsThenNotRead(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		beforeSums(b)
		names, departed := proven(b, 1), newWitness(b, "departed")
		departed.saw(names[0], evidence.Counts{Matched: 100, Missing: 2})
		b.Must(departed.flush())
		fleet := pods.Start(b, pods.Options{Pods: 3, Tenants: names, Rate: 10})
		time.Sleep(3 * time.Second)
		if got := evidenceOf(b, names[0]); !readsOwnRows(b) || got.Matched < 150 {
			t.Fatalf("before the upgrade the members' own rows hold %+v", got.Counts)
		}
		mustInit(b, "")
		time.Sleep(3 * time.Second)
		fleet.Stop()
		wantCounts(t, b, names[0], 100+fleet.Stats().Shadowed, 2)
		if readsOwnRows(b) {
			t.Error("the members' own rows are still read")
		}
		b.Append(log.Entry{Kind: log.KindProven, Tenants: names, Under: b.State().Seq, Restart: true})
		wantCounts(t, b, names[0], 0, 0)
	})
}

// A member that has not heard of the upgrade goes on writing its own row. If it is still listed, that row is read
// until it has heard. If not, nobody reads the row any more, and the member must say it all again.
func TestAFindingOfAMemberThatMissedTheUpgradeIsNotLost(t *testing.T) {
	for _, listed := range []bool{true, false} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			beforeSums(b)
			tenant, w := proven(b, 1)[0], newWitness(b, "late")
			member, err := b.Control().Join(b.Ctx, "late", tenants.Proxy, control.Hooks{})
			b.Must(err)
			member.Stop()
			if !listed {
				time.Sleep(2 * b.Config.Timing.MaxStale)
			}
			mustInit(b, "")
			w.saw(tenant, evidence.Counts{Different: 1})
			b.Must(w.Flush(b.Ctx, member.View()))
			b.Must(w.flush())
			wantCounts(t, b, tenant, 0, 1)

			b.Must(member.Leave(b.Ctx))
			done, err := evidence.CarryOver(b.Ctx, b.Control(), b.State())
			if err != nil || !done {
				t.Errorf("carrying over gave %v, %v", done, err)
			}
			wantCounts(t, b, tenant, 0, 1)
		})
	}
}

func TestTheGuardsFeedMissesNoMismatchAcrossTheUpgrade(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		beforeSums(b)
		names, w, feed := proven(b, 1), newWitness(b, "w"), evidence.NewFeed(b.Control())
		b.Force(tenants.RungSwitchRead, names...)
		for i, between := range []func(){func() {}, func() { mustInit(b, "") }, func() {}} {
			w.saw(names[0], evidence.Counts{Extra: 1})
			b.Must(w.flush())
			between()
			b.Must(feed.Read(b.Ctx, b.State(), names))
			if got := feed.Of(names[0]).Mismatched(); got != int64(i+1) {
				t.Errorf("of %d mismatches the feed has %d", i+1, got)
			}
		}
	})
}
