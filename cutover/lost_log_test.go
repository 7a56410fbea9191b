package cutover_test

import (
	"errors"
	"testing"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAnEntryCannotFollowALogThatWasLost(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Advance(tenants.Replicate, "acme")
		before := b.State()
		b.DeleteTable(testbed.Control)
		_, err := cutover.Init(b.Ctx, b.Config)
		b.Must(err)
		hold := log.Entry{Kind: log.KindHold, Tenants: []string{"acme"}}
		if _, err := b.Control().Append(b.Ctx, before, hold); !errors.Is(err, control.ErrConflict) {
			t.Errorf("an entry for the lost log gave %v", err)
		}
		if !b.Append(hold).Of("acme").Held {
			t.Error("the rebuilt log does not take the entry")
		}
	})
}
