package demo

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

type action func(context.Context) (outcome string, err error)

// migrate is the operator's part.
func (d *demo) migrate(ctx context.Context) error {
	all, one := d.data.Tenants, d.data.Tenants[1:2]
	for _, step := range []struct {
		command string
		do      action
	}{
		{"advance --to replicate", d.move(d.driver.Advance, all, tenants.Replicate, "writes are copied to the target")},
		{"backfill", d.backfill},
		{"advance --to verify", d.move(d.driver.Advance, all, tenants.Verify, "reads are compared on both tables")},
		{"advance --to switch-read", d.tooSoon},
		{"verify", d.sweep},
		{"advance --to switch-read", d.move(d.driver.Advance, all, tenants.SwitchRead, "reads come from the target")},
		{"rollback " + one[0] + " --to verify", d.move(d.driver.Rollback,
			one, tenants.Verify, "its reads come from the source")},
		{"advance " + one[0] + " --to switch-read", d.move(d.driver.Advance,
			one, tenants.SwitchRead, "and from the target again")},
		{"verify", d.sweep},
		{"advance --to stop-write", d.move(d.driver.Advance, all, tenants.StopWrite, "writes go to the target alone")},
	} {
		outcome, err := step.do(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", step.command, err)
		}
		d.report(step.command, outcome)
	}
	return d.gatherShadowReads(ctx)
}

func (d *demo) move(
	how func(context.Context, cutover.Move) ([]cutover.Moved, error), names []string, to tenants.Stage, outcome string,
) action {
	return func(ctx context.Context) (string, error) {
		if _, err := how(ctx, cutover.Move{Tenants: names, To: to, Confirm: d.cfg.Name}); err != nil {
			return "", err
		}
		return outcome, d.dwell(ctx)
	}
}

// tooSoon asks for switch-read before the sweep, which a gate must refuse.
func (d *demo) tooSoon(ctx context.Context) (string, error) {
	_, err := d.driver.Advance(ctx, cutover.Move{Tenants: d.data.Tenants, To: tenants.SwitchRead})
	if refusal, ok := errors.AsType[*tenants.Refusal](err); ok {
		return fmt.Sprintf("refused by the %s gate", refusal.Gate), nil
	}
	if err == nil {
		err = errors.New("no gate refused it, though no sweep has run")
	}
	return "", err
}

func (d *demo) backfill(ctx context.Context) (string, error) {
	res, err := backfill.Run(ctx, d.cfg, backfill.Options{Tenants: d.data.Tenants, Workers: 2})
	return humanize.Comma(res.Copied) + " rows copied", err
}

func (d *demo) sweep(ctx context.Context) (string, error) {
	res, err := verify.Sweep(ctx, d.cfg, verify.Options{Tenants: d.data.Tenants, Workers: 2})
	return fmt.Sprintf("%s rows proven, %s repaired", humanize.Comma(res.Rows), humanize.Comma(res.Repaired)), err
}

// gatherShadowReads reads the figures that the proxies have published for the gates.
func (d *demo) gatherShadowReads(ctx context.Context) error {
	table, err := control.Open(ctx, d.cfg)
	if err != nil {
		return err
	}
	defer table.Close()
	state, err := table.State(ctx)
	if err != nil {
		return err
	}
	totals, err := evidence.Load(ctx, table, state, d.data.Tenants)
	if err != nil {
		return err
	}
	var sum evidence.Counts
	for _, tenant := range d.data.Tenants {
		sum = sum.Plus(totals.Of(tenant).Counts, 1)
	}
	d.result.Shadow = Shadow{
		Compared: sum.Compared(), Mismatched: sum.Mismatched(), Errors: sum.Errors, MatchRate: sum.MatchRate(),
	}
	if sum.Mismatched() > 0 {
		return fmt.Errorf("%d of %d shadow reads found a difference", sum.Mismatched(), sum.Compared())
	}
	return nil
}
