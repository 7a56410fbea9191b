package load

import (
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/pods"
	"github.com/btmigrate/btmigrate/rollout"
)

// measureAtFullSpeed runs a new fleet and a guard with the default timings and all their traffic, once every tenant
// is at switch-read. No other pod may be running.
func (r *bigRollout) measureAtFullSpeed() {
	stretched := r.Config
	time.Sleep(stretched.Timing.Lease + stretched.Timing.Settle()) // the dead pods' long leases run out
	r.Config.Timing = config.Default().Timing
	r.Config.Guard.Window = config.Default().Guard.Window
	_, err := cutover.Init(r.Ctx, r.Config)
	r.Must(err)

	f := &evidenceFleet{Bed: r.Bed, t: r.t, pods: r.pods, names: r.table.names()}
	f.compareFirstReads() // which the thin traffic has left to do
	f.fleet = pods.Start(r.Bed, pods.Options{Pods: r.pods, Tenants: f.names, Rate: podRate})
	stopGuard := f.startGuard()
	f.measureSteadyState()
	measured(r.t, "Kilobytes that a status reads, with the whole log", r.statusKilobytes())
	victim := r.measureRollback(f)
	stopGuard()
	f.fleet.Stop()
	r.redeployed += r.pods

	r.Config = stretched
	_, err = cutover.Init(r.Ctx, r.Config)
	r.Must(err)
	_, err = r.Driver().Release(r.Ctx, cutover.Mark{Tenants: victim})
	r.Must(err)
}

// measureRollback has the target fail one tenant, and returns that.
func (r *bigRollout) measureRollback(f *evidenceFleet) (victim []string) {
	victim = f.names[:1]
	began := time.Now()
	f.fleet.Break(func(tenant string) pods.Fault { return pods.Fault{Fail: tenant == victim[0]} })
	var rollback rollout.Rollback
	select {
	case rollback = <-f.rollbacks:
	case <-time.After(20 * time.Second):
	}
	if !slices.Equal(rollback.Tenants, victim) {
		r.t.Fatalf("the guard rolled back %+v", rollback)
	}
	atMost(r.t, "From one tenant's fault until it is back at verify", time.Since(began), 5*time.Second)
	return victim
}
