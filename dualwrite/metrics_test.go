package dualwrite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// billed is the time series of one host, and the sum of each count.
type billed struct {
	metrics.Discard
	mu                  sync.Mutex
	withTenant, members map[string]bool
	sums                map[string]int64
}

func newBilled() *billed {
	return &billed{withTenant: map[string]bool{}, members: map[string]bool{}, sums: map[string]int64{}}
}

func (b *billed) Count(name string, n int64, tags ...metrics.Tag) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sums[name] += n
	if slices.ContainsFunc(tags, func(tag metrics.Tag) bool { return tag.Key == metrics.TagTenant }) {
		b.withTenant[fmt.Sprint(name, tags)] = true
	}
}

func (b *billed) Gauge(name string, _ float64, tags ...metrics.Tag) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if name == metrics.Cautious {
		b.members[fmt.Sprint(tags)] = true
	}
}

func TestProxiesShareTheSeriesThatNameATenant(t *testing.T) {
	const budget, proxies = 24, 3
	opts := testbed.Options{Configure: func(cfg *config.Config) { cfg.Monitoring.TenantSeries = budget }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		var names []string
		for i := range 30 {
			names = append(names, fmt.Sprint("t", i))
		}
		keys := b.Fill(1, 1, names...)
		b.Migrate(tenants.Verify, names...)
		b.Sweep(names...)
		b.Delete(b.Table(testbed.Target), keys[len(keys)-1])
		var hosts []*billed
		var apps []*testbed.App
		for range proxies {
			cfg := b.As("app")
			hosts = append(hosts, newBilled())
			cfg.Metrics = hosts[len(hosts)-1]
			apps = append(apps, b.AppWith(cfg))
		}
		time.Sleep(11 * b.Config.Timing.Lease) // until each has counted the others
		for _, key := range keys {
			for _, app := range apps {
				b.Get(app, key)
			}
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)

		series, members := 0, map[string]bool{}
		for _, host := range hosts {
			host.mu.Lock()
			series += len(host.withTenant)
			for member := range host.members {
				members[member] = true
			}
			named := host.withTenant["btmigrate.shadow.mismatched[{kind missing} {migration users} {tenant t29}]"]
			if compared := host.sums[metrics.ShadowCompared]; compared != int64(len(keys)) || !named {
				t.Errorf("a host counted %d reads, and has the series %v", compared, host.withTenant)
			}
			host.mu.Unlock()
		}
		if series > budget || len(members) != proxies {
			t.Errorf("%d series name a tenant, and the gauges are told apart as %v", series, members)
		}
	})
}

func TestALargeFleetIsCountedFromASample(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		const fleet, digits = 1000, "abcdefghijklmnopqrstuvwxyz234567"
		random := rand.New(rand.NewPCG(1, 1))
		for range fleet {
			id := make([]byte, 12)
			for i := range id {
				id[i] = digits[random.IntN(len(digits))]
			}
			b.Must(b.Control().Publish(b.Ctx, control.Report{Key: "member/" + string(id), Time: time.Now()}))
		}
		before := b.Server.Stats(testbed.Control).RowsRead
		size, err := b.Control().FleetSize(b.Ctx)
		read := b.Server.Stats(testbed.Control).RowsRead - before
		if err != nil || size < fleet*3/4 || size > fleet*5/4 || read > 64 {
			t.Errorf("%d members are taken for %d, from %d rows (%v)", fleet, size, read, err)
		}
	})
}
