package sim

import (
	"errors"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about rows whose syncs have fallen behind, and the scans that meet them.

// failSyncs fails the unlucky proxy's syncs of the row, in a way that it will try again.
func (s *stage) failSyncs() {
	syncs := calls(testbed.Target, "CheckAndMutateRow")
	syncs.When = func(req proto.Message) bool {
		return !meta.IsMarker(string(req.(interface{ GetRowKey() []byte }).GetRowKey()))
	}
	s.Server.Inject(emulator.Fault{Match: syncs, Err: errInjected})
}

func (s *stage) expectClean() {
	s.t.Helper()
	intents := bigtable.RowFilter(bigtable.ColumnRangeFilter(meta.Family, "i", "j"))
	if dirty := s.Dump(s.Table(testbed.Target), bigtable.InfiniteRange(""), intents); len(dirty) > 0 {
		s.t.Errorf("still dirty: %v", dirty)
	}
}

// expectScan scans the tenant, and compares that with a read of the row alone.
func (s *stage) expectScan(app *testbed.App, want string) {
	s.t.Helper()
	s.expect(s.other, want)
	got := s.Dump(app, bigtable.PrefixRange("acme#"))
	if row := s.Dump(s.other, bigtable.SingleRow(key)); !slices.Equal(got, row) {
		s.t.Errorf("the scan gave %v, want %v", got, row)
	}
}

func TestRuleAScanTakesADirtyRowFromTheSource(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.leaveDirty("second")
		s.expectScan(s.other, "second")
	})
}

func TestRuleACautiousScanLooksAgainAtTheTarget(t *testing.T) {
	playUnder(t, "copy", tenants.Replicate, func(s *stage) {
		s.Delete(s.Table(testbed.Target), key) // as before a backfill
		s.deny(calls(testbed.Control, ""))
		time.Sleep(2 * s.Config.Timing.Lease)
		s.expectScan(s.unlucky, "first")

		// The scan's read of the target is answered, then the row moves, and then the source is read.
		before := s.Dump(s.other, bigtable.SingleRow(key))
		var got []string
		scan := func() { got = s.Dump(s.unlucky, bigtable.PrefixRange("acme#")) }
		release := s.hold(calls(testbed.Source, "ReadRows"), scan)
		s.pause()
		s.Set(s.other, key, "second")
		s.pause()
		s.Force(tenants.RungStopWrite, tenants.Everyone)
		s.pause()
		s.Set(s.other, key, "third")
		release()
		if after := s.Dump(s.other, bigtable.SingleRow(key)); !slices.Equal(got, after) {
			s.t.Errorf("the scan gave %v of a row that went from %v to %v", got, before, after)
		}
	})
}

func TestRuleAJournalEntryOutlivesAFailedSync(t *testing.T) {
	play(t, tenants.Verify, func(s *stage) {
		s.deny(calls(testbed.Target, ""))
		s.Set(s.unlucky, key, "second")
		s.pause()
		if len(s.Dump(s.Table(testbed.Journal), bigtable.SingleRow(key))) == 0 {
			s.t.Error("the journal has forgotten a write that the target lacks")
		}
	})
}

func TestRuleABacklogOutlivesItsProxy(t *testing.T) {
	for _, leave := range []func(*stage){
		func(s *stage) { s.Must(s.unlucky.Proxy.Close(s.Ctx)) },
		func(s *stage) {
			time.Sleep(4 * s.Config.Timing.Poll)
			s.unlucky.Crash()
		},
	} {
		playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
			s.failSyncs()
			s.Set(s.unlucky, key, "second")
			leave(s)
			time.Sleep(time.Minute)
			s.expectClean()
			s.expect(s.other, "second")
		})
	}
}

func TestRuleABacklogShutsTheWayToStopWrite(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		s.failSyncs()
		s.Set(s.unlucky, key, "second")
		time.Sleep(4 * s.Config.Timing.Poll)
		err := s.TryAdvance(tenants.StopWrite, tenants.Everyone)
		if _, refused := errors.AsType[*tenants.Refusal](err); !refused {
			s.check(err)
			s.expectClean()
		}
	})
}
