package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/pods"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

// podRate is the requests a second of each pod.
const podRate = 134

// evidenceFleet is light pods that serve tenants at switch-read, beside a guard.
type evidenceFleet struct {
	*testbed.Bed
	t         *testing.T
	fleet     *pods.Fleet
	pods      int
	names     []string
	guardRead *atomic.Int64
	rollbacks chan rollout.Rollback
}

func TestEvidenceOfALargeFleet(t *testing.T) {
	type scale struct{ pods, tenants int }
	opts := testbed.Options{Configure: func(c *config.Config) { c.Gates.MaxLatencyRatio = 2; c.Guard.MaxLatencyRatio = 4 }}
	for _, s := range size([]scale{{10, 100}}, []scale{{100, 1000}, {1000, 10_000}}) {
		t.Run(fmt.Sprintf("%d pods", s.pods), func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				f := &evidenceFleet{Bed: b, t: t, pods: s.pods}
				for i := range s.tenants {
					f.names = append(f.names, fmt.Sprintf("tenant-%05d", i))
				}
				measured(t, "Pods, and tenants at switch-read", fmt.Sprint(s.pods, ", ", s.tenants))
				f.switchAll()
				f.fleet = pods.Start(b, pods.Options{Pods: s.pods, Tenants: f.names, Rate: podRate})
				f.startGuard()
				f.measureSteadyState()
				f.measureFaults()
				f.measureDeparted()
			})
		})
	}
}

func (f *evidenceFleet) switchAll() {
	f.Force(tenants.RungVerify, f.names...)
	f.Append(log.Entry{Kind: log.KindProven, Tenants: f.names, Under: f.State().Seq})
	f.Force(tenants.RungSwitchRead, f.names...)
	f.compareFirstReads()
}

// compareFirstReads has a pod that then leaves compare each tenant's first thousand reads.
func (f *evidenceFleet) compareFirstReads() {
	state, recorder := f.State(), evidence.NewRecorder(f.Control(), "first")
	var times evidence.Histogram
	for i := range 1000 {
		times.Observe(3*time.Millisecond + time.Duration(i)*5*time.Microsecond)
	}
	for _, name := range f.names {
		counter := recorder.For(state, name)
		for counter.WantsFirst() {
			counter.TookFirst()
		}
		counter.Record(func(t *evidence.Tally) {
			t.Counts = t.Plus(evidence.Counts{Matched: 1000, Source: times, Target: times}, 1)
		})
	}
	recorder.End()
	f.Must(recorder.Flush(f.Ctx, &control.View{State: state}))
}

func (f *evidenceFleet) startGuard() (stop func()) {
	var cfg config.Config
	cfg, f.guardRead = pods.Metered(f.Bed, "guard")
	f.rollbacks = make(chan rollout.Rollback, len(f.names))
	ctx, cancel := context.WithCancel(f.Ctx)
	var running sync.WaitGroup
	running.Go(func() {
		opts := rollout.GuardOptions{OnRollback: func(r rollout.Rollback) { f.rollbacks <- r }}
		if err := rollout.Guard(ctx, cfg, opts); ctx.Err() == nil {
			f.t.Errorf("the guard ended with %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(stop)
	time.Sleep(f.Config.Timing.Poll / 2)
	return stop
}

// largestLook waits, and returns the most kilobytes that the guard has read in the time of one look.
func (f *evidenceFleet) largestLook(wait time.Duration) (kilobytes int64) {
	for end := time.Now().Add(wait); time.Now().Before(end); {
		before := f.guardRead.Load()
		time.Sleep(f.Config.Timing.Poll)
		kilobytes = max(kilobytes, (f.guardRead.Load()-before)/1000)
	}
	return kilobytes
}

func (f *evidenceFleet) measureSteadyState() {
	time.Sleep(30 * time.Second) // the pods spend the writes that they start with
	const period = 15 * time.Second
	counted := f.fleet.CountWrites()
	look := f.largestLook(period)
	writes, stats := counted(), f.fleet.Stats()
	atMost(f.t, "Reads that new pods shadow, in percent", 100*float64(stats.Shadowed)/float64(stats.Requests), 2)
	atMost(f.t, "Rows that a pod writes a second", float64(writes.Rows)/period.Seconds()/float64(f.pods), 2)
	atMost(f.t, "Bytes of such a row, on average", writes.Bytes/writes.Rows, 1000)
	atMost(f.t, "Writes a second to the hottest row", float64(writes.Hottest)/period.Seconds(), 100)
	atMost(f.t, "Kilobytes of the guard's largest look", look, 1000)
	if len(f.rollbacks) > 0 {
		f.t.Fatalf("rolled back while healthy: %+v", <-f.rollbacks)
	}
}

// measureFaults breaks one tenant at a time. The clock starts at the first request that shows the fault.
func (f *evidenceFleet) measureFaults() {
	for i, c := range []struct {
		what  string
		fault pods.Fault
		want  rollout.Cause
	}{
		{"mismatch", pods.Fault{Mismatch: true}, rollout.Mismatches},
		{"failed request", pods.Fault{Fail: true}, rollout.Errors},
	} {
		f.fleet.Break(func(tenant string) (fault pods.Fault) {
			if tenant == f.names[i] {
				fault = c.fault
			}
			return fault
		})
		for c.fault.Mismatch && f.fleet.Stats().Mismatches == 0 {
			time.Sleep(50 * time.Millisecond)
		}
		began, read := time.Now(), f.guardRead.Load()
		select {
		case r := <-f.rollbacks:
			if r.Cause != c.want || !slices.Equal(r.Tenants, f.names[i:i+1]) {
				f.t.Fatalf("after a %s: %+v", c.what, r)
			}
		case <-time.After(20 * time.Second):
		}
		atMost(f.t, "From a tenant's first "+c.what+" until it is back at verify", time.Since(began), 5*time.Second)
		measured(f.t, "Kilobytes that the guard reads meanwhile", (f.guardRead.Load()-read)/1000)
	}
	f.fleet.Break(nil)
}

func (f *evidenceFleet) measureDeparted() {
	f.fleet.Stop()
	time.Sleep(2 * f.Config.Timing.Lease)
	totals, err := evidence.Load(f.Ctx, f.Control(), f.State(), nil)
	f.Must(err)
	var compared, mismatched int64
	for _, name := range f.names {
		compared += totals.Of(name).Compared() - 1000
		mismatched += totals.Of(name).Mismatched()
	}
	if stats := f.fleet.Stats(); compared != stats.Shadowed || mismatched != stats.Mismatches {
		f.t.Errorf("the sums have %d compared and %d mismatched, and the pods %+v", compared, mismatched, stats)
	}
	atMost(f.t, "Kilobytes of a look once the pods have left", f.largestLook(2*time.Second), 1)

	cfg, read := pods.Metered(f.Bed, "status")
	driver, err := cutover.Open(f.Ctx, cfg)
	f.Must(err)
	defer driver.Close()
	before := read.Load()
	_, err = driver.Status(f.Ctx)
	f.Must(err)
	atMost(f.t, "Bytes that a status reads for each tenant", (read.Load()-before)/int64(len(f.names)), 2000)
}

// A wave's first reads are the most that pods ever have to say, and an outage is the most that the guard has to hear.
func TestEvidenceAtItsWorst(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		f := &evidenceFleet{Bed: b, t: t, pods: size(10, 100)}
		for i := range size(40, 1000) {
			f.names = append(f.names, fmt.Sprintf("tenant-%05d", i))
		}
		f.fleet = pods.Start(b, pods.Options{Pods: f.pods, Tenants: f.names, Rate: podRate})
		f.Force(tenants.RungSwitchRead, f.names...)
		time.Sleep(10 * time.Second)
		const period = 20 * time.Second
		counted := f.fleet.CountWrites()
		time.Sleep(period)
		writes := counted()
		atMost(t, "Rows that a pod writes a second, in a wave's first reads",
			float64(writes.Rows)/period.Seconds()/float64(f.pods), 2)
		atMost(t, "Bytes of the largest", writes.Largest, 10_000)
		for last := (pods.Stats{}); ; {
			stats := f.fleet.Stats()
			if stats.Shadowed-last.Shadowed < (stats.Requests-last.Requests)/20 {
				break
			}
			last = stats
			time.Sleep(10 * time.Second)
		}
		perTenant := f.fleet.Stats().Shadowed / int64(len(f.names))
		atLeast(t, "Reads of a tenant that are shadowed before the sample takes over", perTenant, 1000)
		atMost(t, "Reads of a tenant that are shadowed, as the counts are late", perTenant, 3000)

		f.fleet.Break(func(string) pods.Fault { return pods.Fault{Fail: true, Mismatch: true} })
		time.Sleep(30 * time.Second) // the pods spend the writes that they have saved up
		counted = f.fleet.CountWrites()
		time.Sleep(period)
		atMost(t, "Rows that a pod writes a second, while everything fails",
			float64(counted().Rows)/period.Seconds()/float64(f.pods), 2)
		cfg, read := pods.Metered(b, "feed")
		c, err := control.Open(b.Ctx, cfg)
		b.Must(err)
		defer c.Close()
		b.Must(evidence.NewFeed(c).Read(b.Ctx, b.State(), f.names))
		atMost(t, "Bytes of the guard's look then, for each pod and ten tenants",
			read.Load()/int64(max(f.pods, len(f.names)/10)), 1000)
	})
}
