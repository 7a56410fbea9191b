package testbed

import (
	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// Backfill runs a backfill.
func (b *Bed) Backfill(names ...string) jobs.Result {
	b.T.Helper()
	res, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: names})
	b.Must(err)
	return res
}

// Sweep runs a sweep that repairs and proves.
func (b *Bed) Sweep(names ...string) jobs.Result {
	b.T.Helper()
	res, err := verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: names})
	b.Must(err)
	return res
}

// FinishTenants finishes tenants at stop-write before the others.
func (b *Bed) FinishTenants(names ...string) {
	b.T.Helper()
	_, err := b.Driver().FinishTenants(b.Ctx, names, cutover.FinishOptions{})
	b.Must(err)
}

// Migrate takes tenants that share a stage up to another through the gates, running the backfill
// and the sweeps that these ask for. Switch-read needs a live [App]. To finish, name "*" too.
func (b *Bed) Migrate(to tenants.Stage, names ...string) {
	b.T.Helper()
	for _, stage := range tenants.Stages() {
		standing := b.State().Of(names[0])
		if stage.Rung() > to.Rung() || stage.Rung() <= standing.Rung {
			continue
		}
		switch {
		case stage == tenants.Verify && !standing.Backfilled:
			b.Backfill(names...)
		case stage == tenants.SwitchRead && !standing.Swept, stage == tenants.StopWrite && !standing.SweptAtSwitch:
			b.Sweep(names...)
		case stage == tenants.Finished:
			_, err := b.Driver().Finish(b.Ctx, cutover.FinishOptions{})
			b.Must(err)
			return
		}
		b.Advance(stage, names...)
	}
}
