package dualwrite_test

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

var packedWrite = emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow"}

// busyRow runs test while a write to key is parked, so that later ones queue until release.
func busyRow(t *testing.T, l config.Layout, test func(t *testing.T, b *testbed.Bed, app *testbed.App, release func())) {
	testbed.Run(t, testbed.Options{Layout: l}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		hold := b.Server.Hold(packedWrite)
		first := inBackground(func() error { return app.Apply(b.Ctx, key, testbed.SetValue("first")) })
		<-hold.Arrived()
		test(t, b, app, func() {
			hold.Release()
			b.Must(<-first)
		})
	})
}

// queued starts a write, and returns once it is waiting.
func queued(ctx context.Context, app *testbed.App, key string, mut *bigtable.Mutation) <-chan error {
	done := inBackground(func() error { return app.Apply(ctx, key, mut) })
	synctest.Wait()
	return done
}

func swaps(b *testbed.Bed) int { return b.Server.Stats(testbed.Target).Calls[packedWrite.Method] }

func TestWritersOfAHotPackedRowShareACompareAndSet(t *testing.T) {
	busyRow(t, testbed.Pack, func(t *testing.T, b *testbed.Bed, app *testbed.App, release func()) {
		counts := make([]uint64, 5)
		var writers []<-chan error
		for i := range counts {
			writers = append(writers, inBackground(func() error {
				rule := bigtable.NewReadModifyWrite()
				rule.Increment("e", "n", 1)
				r, err := app.ApplyReadModifyWrite(b.Ctx, key, rule)
				if err == nil {
					counts[i] = binary.BigEndian.Uint64(r["e"][0].Value)
				}
				return err
			}))
		}
		synctest.Wait()
		before := swaps(b)
		release()
		for _, done := range writers {
			b.Must(<-done)
		}
		slices.Sort(counts)
		if !slices.Equal(counts, []uint64{1, 2, 3, 4, 5}) || swaps(b) != before+1 {
			t.Errorf("the increments returned %v, in %d writes", counts, swaps(b)-before)
		}
	})
}

func TestServerTimeWritesTakeTurns(t *testing.T) {
	busyRow(t, testbed.Pack, func(t *testing.T, b *testbed.Bed, app *testbed.App, release func()) {
		mut := bigtable.NewMutation()
		mut.Set("d", "c", bigtable.ServerTime, nil)
		one, two, before := queued(b.Ctx, app, key, mut), queued(b.Ctx, app, key, mut), swaps(b)
		release()
		b.Must(errors.Join(<-one, <-two))
		if swaps(b) != before+2 {
			t.Errorf("they took %d writes", swaps(b)-before)
		}
	})
}

func TestServerTimeWritesToOtherRowsShareACompareAndSet(t *testing.T) {
	busyRow(t, testbed.PackV1, func(t *testing.T, b *testbed.Bed, app *testbed.App, release func()) {
		mut := bigtable.NewMutation()
		mut.Set("d", "c", bigtable.ServerTime, nil)
		one, two, before := queued(b.Ctx, app, "acme#u1#p2", mut), queued(b.Ctx, app, "acme#u1#p3", mut), swaps(b)
		release()
		b.Must(errors.Join(<-one, <-two))
		if swaps(b) != before+1 {
			t.Errorf("they took %d writes", swaps(b)-before)
		}
	})
}

func TestAWriteIsNotInTheWayOfAnotherRowOfItsEntity(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Set(app, key, "moves the entity")
		before := swaps(b)
		hold := b.Server.Hold(packedWrite)
		first := queued(b.Ctx, app, key, testbed.SetValue("first"))
		b.Set(app, "acme#u1#p2", "second")
		hold.Release()
		b.Must(<-first)
		if got := b.Dump(app, bigtable.PrefixRange("acme#")); len(got) != 2 || swaps(b) != before+2 {
			t.Errorf("the table holds %q, after %d writes", got, swaps(b)-before)
		}
	})
}

func TestAWriterThatGivesUpHarmsNoOther(t *testing.T) {
	busyRow(t, testbed.PackV1, func(t *testing.T, b *testbed.Bed, app *testbed.App, release func()) {
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Latency: 10 * time.Millisecond})
		early, cancelEarly := context.WithCancel(b.Ctx)
		late, cancelLate := context.WithCancel(b.Ctx)
		hurried, cancel := context.WithTimeout(b.Ctx, 15*time.Millisecond)
		defer cancel()
		gone := queued(early, app, "acme#u1#gone", testbed.SetValue("x"))
		leader := queued(late, app, "acme#u1#leader", testbed.SetValue("x"))
		impatient := queued(hurried, app, "acme#u1#impatient", testbed.SetValue("x"))
		rider := queued(b.Ctx, app, key, testbed.SetValue("rider"))
		cancelEarly()
		if <-gone == nil {
			t.Error("a cancelled write succeeded")
		}
		release()
		time.Sleep(time.Millisecond)
		cancelLate()
		b.Must(<-rider)
		_, _ = <-leader, <-impatient
		if b.Get(app, key) != "rider" || b.Get(app, "acme#u1#gone") != "" || b.Get(app, "acme#u1#impatient") != "" {
			t.Errorf("the table holds %q", b.Dump(app, bigtable.PrefixRange("acme#")))
		}
	})
}

func TestRidersSurviveALostCompareAndSet(t *testing.T) {
	busyRow(t, testbed.PackV1, func(t *testing.T, b *testbed.Bed, app *testbed.App, release func()) {
		leader := queued(b.Ctx, app, "acme#u1#p2", testbed.SetValue("leader"))
		rider := queued(b.Ctx, app, "acme#u1#p3", testbed.SetValue("rider"))
		shared := b.Server.Hold(packedWrite)
		release()
		<-shared.Arrived()
		b.Set(b.App("other"), "acme#u1#p4", "other")
		shared.Release()
		b.Must(errors.Join(<-leader, <-rider))
		if got := b.Dump(app, bigtable.PrefixRange("acme#")); len(got) != 4 {
			t.Errorf("the table holds %q", got)
		}
	})
}

// picky is pack, except that it cannot store the value "bad".
type picky struct{ layout.Layout }

func (p picky) Encode(dst []row.Cell, slot layout.Slot, r row.Row) ([]row.Cell, error) {
	if slices.ContainsFunc(r.Cells, func(c row.Cell) bool { return string(c.Value) == "bad" }) {
		return nil, errors.New("a bad value")
	}
	return p.Layout.Encode(dst, slot, r)
}

var errPicky = layout.Register("picky", 1, func(spec layout.Spec, _ layout.Keys) (layout.Layout, error) {
	spec.Kind = "pack"
	pack, err := layout.New(spec)
	return picky{pack}, err
})

func TestAWriteThatTheLayoutRefusesFailsAlone(t *testing.T) {
	if errPicky != nil {
		t.Fatal(errPicky)
	}
	busyRow(t, config.Layout{Kind: "picky", Key: testbed.Pack.Key},
		func(t *testing.T, b *testbed.Bed, app *testbed.App, release func()) {
			good := queued(b.Ctx, app, key, testbed.SetValue("good"))
			bad := queued(b.Ctx, app, key, testbed.SetValue("bad"))
			release()
			b.Must(<-good)
			if <-bad == nil || b.Get(app, key) != "good" {
				t.Errorf("the bad write succeeded, or the row holds %q", b.Get(app, key))
			}
		})
}
