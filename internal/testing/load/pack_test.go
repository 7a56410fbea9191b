package load

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/demo"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// hotEntity is traffic from many proxies to some rows of one packed entity.
type hotEntity struct {
	layout          config.Layout
	rows, perSecond int
}

// hotResult is what came of a hot entity's writes.
type hotResult struct {
	// failedPercent is the share that were not done within a second.
	failedPercent, callsEach float64
	warned                   bool
}

func (h hotEntity) run(t *testing.T, rung tenants.Rung) (res hotResult) {
	testbed.Run(t, testbed.Options{Layout: h.layout}, func(t *testing.T, b *testbed.Bed) {
		apps := make([]*testbed.App, size(8, 100))
		for i := range apps {
			apps[i] = b.App(fmt.Sprint("proxy", i))
		}
		b.Force(rung, "acme")
		upTo := sharedDice()
		b.Server.Intercept(func(emulator.Call) emulator.Fault { // or every race would be a tie
			return emulator.Fault{Latency: callTime + time.Duration(upTo(2000)-1000)*time.Microsecond}
		})
		before := calls(b, testbed.Target)
		writes := h.perSecond * size(2, 6)
		var failed atomic.Int64
		var all sync.WaitGroup
		for i := range writes {
			app, key := apps[upTo(len(apps))], fmt.Sprint("acme#hot#", upTo(h.rows))
			all.Go(func() {
				ctx, cancel := context.WithTimeout(b.Ctx, time.Second)
				defer cancel()
				if app.Apply(ctx, key, testbed.SetValue(fmt.Sprint(i))) != nil {
					failed.Add(1)
				}
			})
			time.Sleep(time.Second / time.Duration(h.perSecond))
		}
		all.Wait()
		res.failedPercent = 100 * float64(failed.Load()) / float64(writes)
		res.callsEach = float64(calls(b, testbed.Target)-before) / float64(writes)
		if rung < tenants.RungStopWrite {
			for _, app := range apps { // which reports its evidence
				b.Must(app.Proxy.Close(b.Ctx))
			}
			res.warned = warnsOf(b, "acme#hot#")
		}
	})
	return res
}

func sharedDice() (upTo func(n int) int) {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(1, 2))
	return func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return dice.IntN(n)
	}
}

// warnsOf reports whether the status has a warning that holds some text.
func warnsOf(b *testbed.Bed, text string) bool {
	s, err := b.Driver().Status(b.Ctx)
	b.Must(err)
	return strings.Contains(strings.Join(s.Warnings, "\n"), text)
}

func (h hotEntity) String() string {
	return fmt.Sprintf("pack version %s, %d writes a second to %d rows of one entity",
		cmp.Or(h.layout.Options["version"], "2"), h.perSecond, h.rows)
}

func TestHotPack(t *testing.T) {
	spread := hotEntity{testbed.Pack, 12, 500}
	res := spread.run(t, tenants.RungStopWrite)
	atMost(t, spread.String()+": percent failed", res.failedPercent, 0)
	atMost(t, "the same: calls for a write", res.callsEach, 3)
	if !*full {
		return
	}
	for _, h := range []hotEntity{
		{testbed.PackV1, 12, 500}, {testbed.Pack, 1, 100}, {testbed.Pack, 1, 200}, {testbed.Pack, 1, 500},
	} {
		res := h.run(t, tenants.RungStopWrite)
		measured(t, h.String()+": percent failed", res.failedPercent)
		measured(t, "the same: calls for a write", res.callsEach)
	}
}

func TestStatusWarnsOfAHotPackedRow(t *testing.T) {
	for _, c := range []struct {
		hotEntity
		warns bool
	}{
		{hotEntity{testbed.Pack, 1, 200}, true},
		{hotEntity{testbed.Pack, 12, 200}, false},
		{hotEntity{testbed.PackV1, 12, 200}, true},
	} {
		if got := c.run(t, tenants.RungVerify).warned; got != c.warns {
			t.Errorf("%v: warned is %v", c.hotEntity, got)
		}
	}
}

func TestBulkOneEntity(t *testing.T) {
	n := size(600, 50_000)
	for name, layout := range map[string]config.Layout{"pack": testbed.Pack, "pack version 1": testbed.PackV1} {
		testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Force(tenants.RungStopWrite, "acme")
			defer slowCalls(b)()
			for _, c := range []struct {
				what string
				rows int
			}{{"new rows", n}, {"existing rows", n}, {"one row", 1}} {
				keys, muts := make([]string, n), make([]*bigtable.Mutation, n)
				for i := range n {
					keys[i] = fmt.Sprintf("acme#u#%07d", i%c.rows)
					muts[i] = bigtable.NewMutation()
					muts[i].Set("d", fmt.Sprint(c.what, i), 1000, []byte("v"))
				}
				began := time.Now()
				errs, err := app.ApplyBulk(b.Ctx, keys, muts)
				if err != nil || errs != nil {
					t.Fatalf("%s: %v, %.300v", c.what, err, fmt.Sprint(errs))
				}
				atMost(t, fmt.Sprintf("%s, %d entries for %s of one entity", name, n, c.what), time.Since(began), 10*time.Second)
			}
			cells := 0
			b.Must(app.ReadRows(b.Ctx, bigtable.PrefixRange("acme#"), func(r bigtable.Row) bool {
				cells += len(r["d"])
				return true
			}))
			if cells != 3*n {
				t.Errorf("%s: the entity has %d cells, want %d", name, cells, 3*n)
			}
		})
	}
}

func TestPackedSize(t *testing.T) {
	for _, c := range []struct {
		name   string
		layout config.Layout
		most   float64
	}{{"pack", testbed.Pack, 37}, {"pack version 1", testbed.PackV1, 37}} {
		testbed.Run(t, testbed.Options{Layout: c.layout, Families: demo.Families()}, func(t *testing.T, b *testbed.Bed) {
			b.Must(demo.Data{Seed: 1, Tenants: []string{"acme"}, Users: size(40, 500)}.Fill(b.Ctx, b.Table(testbed.Source)))
			b.Migrate(tenants.Replicate, "acme")
			b.Backfill("acme")
			source, err := demo.Measure(b.Ctx, b.Table(testbed.Source))
			b.Must(err)
			target, err := demo.Measure(b.Ctx, b.Table(testbed.Target))
			b.Must(err)
			atMost(t, c.name+", the demo's rows: percent stored", 100*float64(target.Bytes)/float64(source.Bytes), c.most)
		})
	}
}
