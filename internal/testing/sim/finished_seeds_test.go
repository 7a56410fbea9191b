package sim

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

var finishedSeeds = flag.Uint64("finished-seeds", 2, "how many seeds of TestFinishedSeeds to run")

// TestFinishedSeeds changes a finished table's families and then moves it on, under checked traffic from a proxy that
// outlived finish and from translators. Calls are delayed, lost and applied late, one translator keeps losing the
// marker, and each command is run twice at once, and killed until it gets through.
func TestFinishedSeeds(t *testing.T) {
	layouts := []config.Layout{testbed.PackV1, testbed.Pack}
	for seed := range *finishedSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			testbed.Run(t, finishedOptions(layouts[seed%2]), func(_ *testing.T, b *testbed.Bed) {
				(&afterlife{Bed: b, seed: seed, rng: rand.New(rand.NewPCG(seed, 14))}).run()
			})
		})
	}
}

// afterlife is one run.
type afterlife struct {
	*testbed.Bed
	seed uint64
	mu   sync.Mutex
	rng  *rand.Rand
}

func (a *afterlife) upTo(d time.Duration) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Duration(a.rng.Int64N(int64(d)))
}

// fault keeps within the protocol's assumptions. The caller "test" is spared.
func (a *afterlife) fault(c emulator.Call) emulator.Fault {
	period := time.Duration(time.Now().UnixNano()) / (3 * finishedTiming.Lease)
	switch roll := a.upTo(40); {
	case c.Caller == "" || c.Caller == "test" || c.Caller == "check":
		return emulator.Fault{}
	case c.Caller == "cut" && testbed.ReadsMarker(c.Request) && (uint64(period)+a.seed/2)%3 > 0:
		return emulator.Fault{Err: errNoMarker}
	case roll == 0:
		return emulator.Fault{LoseReply: true}
	case roll == 1:
		return emulator.Fault{Late: 1 + a.upTo(finishedTiming.Grace)}
	}
	return emulator.Fault{Latency: a.upTo(finishedTiming.WriteTimeout / 20)}
}

// insist has two operators run a command, each of whom is killed at random until it returns.
func (a *afterlife) insist(command func(context.Context, *finished.Table) error) {
	table := a.Finished()
	var operators sync.WaitGroup
	for range 2 {
		operators.Go(func() {
			err := context.Canceled
			for try := 1; err != nil && try <= 30; try++ {
				ctx, kill := context.WithTimeout(a.Ctx, a.upTo(time.Duration(try)*finishedTiming.Lease))
				err = command(ctx, table)
				kill()
			}
			if err != nil {
				a.T.Errorf("the command never got through: %v", err)
			}
		})
	}
	operators.Wait()
}

// persist repeats a write that is safe to repeat.
func (a *afterlife) persist(write func() error) {
	for try := 0; write() != nil; try++ {
		if try == 20 {
			a.T.Fatalf("a write keeps failing: %v", write())
		}
		time.Sleep(finishedTiming.Settle())
	}
	time.Sleep(finishedTiming.Settle())
}

func (a *afterlife) run() {
	keys := []string{finishedKey, "acme#u0#p1"}
	early := a.App("early")
	a.Migrate(tenants.Finished, tenants.Everyone)
	cut, check := a.Translator("cut"), a.Translator("check")
	a.Must(setAged(a.Ctx, check, "acme#idle#p0", "t", "expired", shortTTL-time.Second))
	time.Sleep(finishedTiming.Settle())
	calm := a.Server.Intercept(a.fault)
	traffic := testbed.StartWorkload(a.seed, keys, finishedTiming.Lease, early, cut)
	defer traffic.Stop()
	confirmed := finished.Options{Confirm: "users"}

	a.insist(func(ctx context.Context, table *finished.Table) error {
		_, err := table.SetGC(ctx, "t", row.GCRule{MaxAge: 100 * shortTTL}, confirmed)
		return err
	})
	const kept = "acme#u0#kept" // it shares its target row with the traffic
	a.Must(setAged(a.Ctx, check, kept, "t", "old", 2*shortTTL))
	add := func(ctx context.Context, table *finished.Table) error {
		_, err := table.AddFamily(ctx, "x", row.GCRule{}, confirmed)
		return err
	}
	touch := func() {
		for _, app := range []*testbed.App{cut, early} {
			a.persist(func() error { return setAged(a.Ctx, app, kept, "t", "new", 0) })
		}
		a.Server.Collect()
	}
	touch()
	a.insist(add)
	a.Must(setAged(a.Ctx, check, kept, "x", "dropped", 0))
	a.insist(func(ctx context.Context, table *finished.Table) error {
		_, err := table.DropFamily(ctx, "x", confirmed)
		return err
	})
	a.insist(add)
	a.Must(setAged(a.Ctx, check, kept, "x", "added", 0))
	touch()
	traffic.Stop()
	calm()
	time.Sleep(finishedTiming.Settle())
	a.Must(traffic.Check(check))
	for _, app := range []*testbed.App{early, cut, check} {
		a.Must(app.Proxy.Close(a.Ctx))
	}

	moved := a.moveOn()
	for _, want := range []struct {
		key, column string
		there       bool
	}{{kept, "t:old", true}, {kept, "x:added", true}, {kept, "x:dropped", false}, {"acme#idle#p0", "t:expired", false}} {
		r, err := moved.ReadRow(a.Ctx, want.key)
		if err != nil || hasColumn(r, want.column) != want.there {
			a.T.Errorf("should %s have %s? %v. It is %s, %v", want.key, want.column, want.there, testbed.Format(r), err)
		}
	}
}

// moveOn unpacks or repacks the table while its source misbehaves.
func (a *afterlife) moveOn() bigtable.TableAPI {
	next := a.Successor("users_v3", []config.Layout{testbed.Copy, testbed.Pack}[a.seed/2%2]).Init()
	one, two := next.App("one").AsBefore(), next.App("two").AsBefore()
	calm := a.Server.Intercept(func(c emulator.Call) emulator.Fault {
		if c.Table != testbed.Target {
			return emulator.Fault{}
		}
		return a.fault(c)
	})
	traffic := testbed.StartWorkload(a.seed, []string{"acme#u0#q0", "acme#u0#q1"}, finishedTiming.Lease/8, one, two)
	defer traffic.Stop()
	for _, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead, tenants.StopWrite} {
		next.Migrate(stage, tenants.Everyone)
		time.Sleep(finishedTiming.Lease / 2)
	}
	calm()
	next.Migrate(tenants.Finished, tenants.Everyone)
	traffic.Stop()
	check := next.Translator("check").AsBefore()
	a.Must(traffic.Check(check))
	return check
}
