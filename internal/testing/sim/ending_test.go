package sim

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// endingEarly returns a command that finishes some tenants before the others, in the seeds that do so.
func (o *operator) endingEarly(d dice, state *log.State) (cmd command, due bool) {
	ready := named(state, tenants.RungStopWrite, tenants.RungStopWrite)
	ready = slices.DeleteFunc(ready, func(name string) bool { return name == tenants.Everyone })
	if !o.w.endsEarly || len(ready) == 0 || !d.chance(0.6) {
		return cmd, false
	}
	if !d.chance(o.w.together) {
		ready = []string{pick(d, ready...)}
	}
	return command{verb: "finish", tenants: ready}, true
}

func (o *operator) finishTenants(ctx context.Context, d dice, driver *cutover.Driver, names []string) error {
	if slices.Contains(names, strayKey[:1]) {
		o.deleteStray()
	}
	res, err := driver.FinishTenants(ctx, names, cutover.FinishOptions{Workers: 2})
	o.heedAudit(res.Audit.Changed)
	o.heedFailedKeys(d, res.Audit.FailedKeys)
	return err
}

// watchEnd notes that a tenant has finished before the others. All of its rows are then at home, sealed or not.
func (w *world) watchEnd(tenant string) {
	if w.watch.ended[tenant] {
		return
	}
	w.watch.ended[tenant] = true
	w.count("tenants finished before the others", 1)
	for _, key := range w.fitKeys() {
		if key[:1] == tenant {
			w.endHarm(key)
			w.watch.moved[key] = true
		}
	}
}

// strayEndsWith returns the tenant whose finish the stray first stands in the way of.
func (w *world) strayEndsWith() string {
	if w.endsEarly {
		return strayKey[:1]
	}
	return tenants.Everyone
}
