package cutover

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/tenants"
)

// advanceWhenOpen is Advance for a move with Wait.
func (d *Driver) advanceWhenOpen(ctx context.Context, move Move) (all []Moved, err error) {
	move.Wait = false
	move.Unattended = true // a rollback while it waits must stand
	var announced tenants.Gate
	for {
		moved, err := d.Advance(ctx, move)
		all = append(all, moved...)
		refusal, refused := errors.AsType[*tenants.Refusal](err)
		if !refused || !refusal.MayOpen {
			return all, err
		}
		if refusal.Gate != announced {
			d.cfg.Logger.InfoContext(ctx, "waiting for a gate", "gate", string(refusal.Gate), "found", refusal.Reason)
			announced = refusal.Gate
		}
		if err := bt.Sleep(ctx, interval.SlowRetry(d.cfg.LiveTiming())); err != nil {
			return all, fmt.Errorf("%w, while the gate %s was shut: %s", err, refusal.Gate, refusal.Reason)
		}
		move.AllowUnknown = true // it has warned of those
	}
}
