package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/pods"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

// No machine can poll twice a second for a thousand pods for a day. So the polls are stretched and the traffic is
// thinned, except in [bigRollout.measureAtFullSpeed]. Deployments, deaths and max_stale keep their real times.
const (
	stretchedPoll = 6 * time.Minute
	thinRate      = float64(time.Second) / float64(stretchedPoll)
	scaledSoak    = 6 * time.Hour
	// scanTime is how long each job takes before its real work, which is quick.
	scanTime = 30 * time.Minute
)

// bigRollout is a table behind hashed keys, and a fleet that comes and goes.
type bigRollout struct {
	*testbed.Bed
	t     *testing.T
	table hashedTable
	pods  int

	replaced, killed atomic.Int64
	// redeployed counts the pods that left together.
	redeployed int
	// scanned counts the source's rows that each wave's jobs have read, and waited its time at the members gate.
	scanned map[string]int
	waited  map[string]time.Duration
}

func TestARolloutBesideALargeFleet(t *testing.T) {
	for _, podCount := range size([]int{10}, []int{100, 1000}) {
		table := hashedTable{values: 1 << 32, tenants: 10 * podCount, users: size(20, 5)}
		opts := table.options()
		withKey := opts.Configure
		opts.Configure = func(c *config.Config) {
			withKey(c)
			c.Timing.Poll = stretchedPoll
			c.Timing.Lease = 3 * stretchedPoll
			c.Guard.Window = 5 * stretchedPoll
			c.Gates = config.Default().Gates
			c.Gates.FinalSoak = scaledSoak
			c.Rollout.Waves = []config.Wave{
				{Name: "canary", Percent: 5, Slice: table.tenants / 20}, {Name: "rest", Rest: true, Slice: table.tenants / 5},
			}
		}
		t.Run(fmt.Sprintf("%d pods", podCount), func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				r := &bigRollout{
					Bed: b, t: t, table: table, pods: podCount, scanned: map[string]int{}, waited: map[string]time.Duration{},
				}
				r.measure()
			})
		})
	}
}

func (r *bigRollout) measure() {
	measured(r.t, "Pods, tenants and rows", fmt.Sprint(r.pods, ", ", r.table.tenants, ", ", r.table.rows()))
	_, err := catalog.Discover(r.Ctx, r.Config, catalog.DiscoverOptions{})
	r.Must(err)
	began := time.Now()
	scannedBefore := r.Server.Stats(testbed.Source).RowsScanned
	stopFleet := r.startFleet()
	planned := r.run(rollout.Options{DryRun: true}).Cost
	r.run(rollout.Options{})
	stopFleet()
	r.measureAtFullSpeed()
	stopFleet = r.startFleet()
	r.run(rollout.Options{Confirm: r.Config.Name})
	r.measureDeparted()
	stopFleet()

	measured(r.t, "The rollout takes", time.Since(began).Round(time.Minute))
	measured(r.t, "Passes over the table that the dry run gives, for two waves", planned.Tables)
	for _, wave := range []string{"canary", "rest"} {
		passes := float64(r.scanned[wave]) / float64(r.table.rows())
		atMost(r.t, "Passes over the table of the wave "+wave, passes, 3.2)
		restOfTheHour := r.Config.Timing.MaxStale - scanTime + 2*stretchedPoll
		atMost(r.t, "Its wait for dead pods, after its backfill", r.waited[wave], restOfTheHour)
	}
	others := r.Server.Stats(testbed.Source).RowsScanned - scannedBefore - r.scanned["canary"] - r.scanned["rest"]
	measured(r.t, "Rows of the source that the gates' samples and all else scan", others)
	r.measureEnd()
}

// startFleet starts pods of which each is replaced once a day, and one is killed an hour.
func (r *bigRollout) startFleet() (stop func()) {
	fleet := pods.Start(r.Bed, pods.Options{Pods: r.pods, Tenants: r.table.names(), Rate: thinRate})
	ctx, cancel := context.WithCancel(r.Ctx)
	var running sync.WaitGroup
	every := func(period time.Duration, count *atomic.Int64, do func(n int)) {
		running.Go(func() {
			for tick := time.Tick(period); ; {
				select {
				case <-ctx.Done():
					return
				case <-tick:
					do(int(count.Add(1)))
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 0))
	every(24*time.Hour/time.Duration(r.pods), &r.replaced, func(n int) { fleet.Replace(n % r.pods) })
	every(time.Hour, &r.killed, func(int) { fleet.Kill(random.IntN(r.pods)) })
	fleet.Kill(0) // so that the first move meets a dead pod too
	r.killed.Add(1)
	stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		fleet.Stop()
		r.redeployed += r.pods
	})
	r.t.Cleanup(stop)
	return stop
}

// run runs a rollout, and notes what each wave scans and waits for.
func (r *bigRollout) run(opts rollout.Options) rollout.Report {
	var step rollout.Step
	var began time.Time
	opts.OnStep = func(next rollout.Step) {
		if step.Action == rollout.AwaitGate && step.Shut.Gate == tenants.GateMembers {
			r.waited[step.Wave] += r.State().Of(step.Tenants[0]).VerifyAt.Sub(began)
		}
		step = next
		began = time.Now()
	}
	opts.Runner = func(ctx context.Context, cfg config.Config, j rollout.Job) (jobs.Result, error) {
		time.Sleep(scanTime)
		before := r.Server.Stats(testbed.Source).RowsScanned
		res, err := j.Run(ctx, cfg)
		r.scanned[step.Wave] += r.Server.Stats(testbed.Source).RowsScanned - before
		return res, err
	}
	report, err := rollout.Run(r.Ctx, r.Config, opts)
	r.Must(err)
	return report
}

func (r *bigRollout) measureDeparted() {
	measured(r.t, "Pods that have left one by one, left together, and been killed",
		fmt.Sprint(r.replaced.Load(), ", ", r.redeployed, ", ", r.killed.Load()))
	// Those of the last few hours may stay: a dead one counts for an hour, and is pruned some time after.
	atMost(r.t, "Rows that are left of them", memberRowsScanned(r.Bed)-r.pods, r.pods/8+6)
	measured(r.t, "Kilobytes that a status reads at the end, with the whole log", r.statusKilobytes())
}

func (r *bigRollout) statusKilobytes() int64 {
	cfg, read := pods.Metered(r.Bed, "status")
	driver, err := cutover.Open(r.Ctx, cfg)
	r.Must(err)
	defer driver.Close()
	s, err := driver.Status(r.Ctx)
	r.Must(err)
	if s.Progress.Total.Tenants != r.table.tenants || s.Progress.ETAUnknown != "" {
		r.t.Errorf("the progress is %+v", s.Progress)
	}
	return read.Load() / 1000
}

// measureEnd checks that all have arrived, in order and with their rows.
func (r *bigRollout) measureEnd() {
	state := r.State()
	for _, name := range append(r.table.names(), tenants.Everyone) {
		if state.Rung(name) != tenants.RungStopWrite {
			r.t.Fatalf("%s is at rung %d", name, state.Rung(name))
		}
	}
	atLeast(r.t, "From the canary's stop-write to the next wave's", r.canaryTime(), scaledSoak)
	cfg, read := pods.Metered(r.Bed, "canary")
	c, err := control.Open(r.Ctx, cfg)
	r.Must(err)
	defer c.Close()
	before := read.Load()
	totals, err := evidence.LoadStopWrite(r.Ctx, c, state)
	r.Must(err)
	atMost(r.t, "Bytes for each tenant of a look at stop-write", (read.Load()-before)/int64(len(totals)), 100)
	var requests int64
	for _, traffic := range totals {
		requests += traffic.Requests
	}
	atLeast(r.t, "Requests that the canary has seen at stop-write", requests, int64(r.pods))
	if res := r.Sweep(append(r.table.names(), tenants.Everyone)...); res.Matching != int64(r.table.rows()) {
		r.t.Errorf("the tables compare as %+v", res.Counts)
	}
}

func (r *bigRollout) canaryTime() time.Duration {
	history, err := r.Control().History(r.Ctx)
	r.Must(err)
	var canary time.Time
	for _, e := range history {
		switch {
		case e.Kind != log.KindMove || e.To < tenants.RungHandover:
		case e.Reason == "rollout, wave canary":
			canary = e.Time
		default:
			return e.Time.Sub(canary)
		}
	}
	return 0
}
