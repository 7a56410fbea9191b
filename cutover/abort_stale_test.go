package cutover_test

import (
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// The target that such a log names is gone, and cannot say that the source is out of date.
func TestAbortDistrustsALogFromBeforeTheTargetWasAmended(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, first *testbed.Bed) {
		old := first.Backup(testbed.Control)
		b := first.Edited(func(c *config.Config) { c.Target.Table = "users_v3" })
		mustInit(b, "users")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "*")
		b.Set(app, key, "only in the target")
		b.Must(app.Proxy.Close(b.Ctx))
		current := b.Backup(testbed.Control)
		wantRefused := func(words string) {
			t.Helper()
			for _, file := range []*testbed.Bed{b, first} {
				_, err := abort(file)
				wantError(t, err, words)
			}
		}
		old()
		wantRefused("out of date")
		b.Must(b.Admin.DropAllRows(b.Ctx, testbed.Control))
		wantRefused("has no log")

		current()
		b.Finish()
		old()
		wantRefused("has finished")
	})
}

// A pass over a long journal may outlast the wait after which the target is cleared.
func TestADrainOfTheJournalEndsWithTheMigration(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, b *testbed.Bed) {
		b.Set(b.Table(testbed.Source), key, "v")
		m, err := protocol.Open(b.Ctx, b.As("drainer"), tables.Serving)
		b.Must(err)
		defer func() { b.Must(m.Close(b.Ctx)) }()
		member, err := m.Join(b.Ctx, control.NewMemberID(), tenants.Proxy, control.Hooks{})
		b.Must(err)
		b.Must(m.Journal.Add(b.Ctx, []meta.Intent{meta.NewDemand(key)})[0].Err)

		b.Append(log.Entry{Kind: log.KindAbort, Leftover: &log.Leftover{Table: b.Config.Target.Name()}})
		time.Sleep(2 * b.Config.Timing.Poll)
		err = member.Syncer.DrainShares(b.Ctx, func(int) {})
		wantOnlyTheMarker(t, b)
		wantError(t, err, "amended or aborted")
	})
}
