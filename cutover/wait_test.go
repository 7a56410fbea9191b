package cutover_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAMoveCanWaitOutTheSoakButNotARollback(t *testing.T) {
	const soak = 5 * time.Minute
	opts := testbed.Options{Configure: func(cfg *config.Config) { cfg.Gates.Soak = soak }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "globex")
		b.App("api")
		b.Migrate(tenants.Verify, "acme", "globex")
		wait := func(ctx context.Context, tenant string) error {
			_, err := b.Driver().Advance(ctx, cutover.Move{Tenants: []string{tenant}, To: tenants.SwitchRead, Wait: true})
			return err
		}
		b.Sweep("acme", "globex")

		brief, cancel := context.WithTimeout(b.Ctx, time.Minute)
		defer cancel()
		if err := wait(brief, "acme"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a wait shorter than the soak gave %v", err)
		}
		time.AfterFunc(time.Minute, func() { b.Rollback(tenants.Replicate, "globex") })
		if _, refused := errors.AsType[*tenants.Refusal](wait(b.Ctx, "globex")); !refused ||
			b.State().Rung("globex") != tenants.RungReplicate {
			t.Errorf("after a rollback during the wait, the tenant is at rung %d", b.State().Rung("globex"))
		}
		b.Must(wait(b.Ctx, "acme"))
		if acme := b.State().Of("acme"); acme.Stage() != tenants.SwitchRead || acme.SwitchAt.Sub(acme.VerifyAt) < soak {
			t.Errorf("after the wait the tenant stands at %+v", acme)
		}
	})
}
