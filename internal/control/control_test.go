package control_test

import (
	"errors"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestASwapIsReadBackAfterALostReply(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		c := b.Control()
		b.Server.Inject(emulator.Fault{LoseReply: true, Times: 1})
		first, err := c.Swap(b.Ctx, control.Record{Key: "k"}, []byte("1"))
		b.Must(err)
		_, err = c.Swap(b.Ctx, first, []byte("2"))
		b.Must(err)
		for _, stale := range []control.Record{first, {Key: "k"}} {
			if _, err := c.Swap(b.Ctx, stale, []byte("3")); !errors.Is(err, control.ErrConflict) {
				t.Errorf("a swap from %+v gave %v", stale, err)
			}
		}
		if got, err := c.Get(b.Ctx, "k"); err != nil || string(got.Value) != "2" {
			t.Errorf("the record is %+v (%v)", got, err)
		}
	})
}

func TestALateReportDoesNotReplaceALaterOne(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		for _, r := range []control.Report{
			{Time: time.Now(), Value: []byte("new")}, {Time: time.Now().Add(-time.Second), Value: []byte("old")},
		} {
			r.Key = "k"
			b.Must(b.Control().Publish(b.Ctx, r))
		}
		var got string
		b.Must(b.Control().Reports(b.Ctx, control.ReportQuery{Keys: row.Point("k")}, func(r control.Report) error {
			got += string(r.Value)
			return nil
		}))
		if got != "new" {
			t.Errorf("the report is %q", got)
		}
	})
}

func TestALeaseNeedsBothTheHeartbeatAndTheLog(t *testing.T) {
	for name, damage := range map[string]func(*testbed.Bed){
		"heartbeats fail": func(b *testbed.Bed) {
			b.Server.Inject(emulator.Fault{Match: emulator.Match{Method: "MutateRow"}, Hang: true, Times: 9})
		},
		"reads fail": func(b *testbed.Bed) {
			b.Server.Inject(emulator.Fault{Match: emulator.Match{Method: "ReadRows"}, Hang: true, Times: 9})
		},
		"the log is replaced": func(b *testbed.Bed) {
			mut := bigtable.NewMutation()
			mut.Set("r", "id", 0, []byte("another"))
			b.Must(b.Table(testbed.Control).Apply(b.Ctx, "log/0000000000000001", mut))
		},
	} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			m, err := b.Control().Join(b.Ctx, "m", tenants.Proxy, control.Hooks{})
			b.Must(err)
			defer m.Leave(b.Ctx) //nolint:errcheck // a fault is in place
			time.Sleep(2 * b.Config.Timing.Lease)
			before, err := m.Look()
			b.Must(err)
			damage(b)
			time.Sleep(b.Config.Timing.Lease + time.Second)
			if after, err := m.Look(); err != nil || before.Cautious || !after.Cautious || m.Holds(before.View) {
				t.Errorf("%s: cautious went from %v to %v (%v)", name, before.Cautious, after.Cautious, err)
			}
		})
	}
}
