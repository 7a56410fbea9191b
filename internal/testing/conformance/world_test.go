package conformance

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// world is one run: a migration, its proxies and the oracle. The source, the target and the oracle
// have an emulator each, so that one of them can be collected or broken alone.
type world struct {
	*testbed.Bed
	scenario scenario
	g        *generator
	seed     uint64
	target   *emulator.Server
	oracle   *table
	proxies  []*table
	control  *control.Control
	layout   *layout.Mapping
	tenants  *tenants.Resolver
	counts   *counts
	tally    *tally

	// state is the log before the move that is under way, and reach the highest rung in it or after it.
	state *log.State
	reach tenants.Rung
	// cut is the proxy that cannot reach the control table, if any.
	cut *table
	// slowSyncs is set while syncs are held back, so that rows stay dirty.
	slowSyncs atomic.Bool
	// closed is set once keys that fit no tenant may no longer be written.
	closed bool
	// full is set while the oracle still holds excluded data, which is then all that it is sent.
	full bool
}

// counts is a metrics sink that adds up what the test asks about.
type counts struct {
	metrics.Discard
	dirtyReads atomic.Int64
	mismatched sync.Map // tenants for whom a shadow read differed
}

func (c *counts) Count(name string, n int64, tags ...metrics.Tag) {
	switch name {
	case metrics.ShadowMismatched:
		c.mismatched.Store(tags[slices.IndexFunc(tags, func(t metrics.Tag) bool { return t.Key == metrics.TagTenant })].Value,
			true)
	case metrics.DirtyReads:
		c.dirtyReads.Add(n)
	}
}

func (s scenario) families() map[string]bigtable.Family {
	all := map[string]bigtable.Family{}
	for _, name := range PlainFamilies() {
		all[name] = bigtable.Family{}
	}
	if s.aggregates {
		all["sum"] = bigtable.Family{
			ValueType: bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}},
		}
		all["max"] = bigtable.Family{
			ValueType: bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.MaxAggregator{}},
		}
	}
	//nolint:staticcheck // Family takes its rules in no other form.
	if s.gc {
		all["d"] = bigtable.Family{GCPolicy: bigtable.MaxVersionsPolicy(2)}
		all["e"] = bigtable.Family{GCPolicy: bigtable.MaxAgePolicy(30 * 24 * time.Hour)}
	}
	if s.excludes {
		all["old"] = bigtable.Family{}
	}
	return all
}

// run sets a world up on virtual time, with no proxy yet.
func run(t *testing.T, s scenario, seed uint64, test func(*world)) {
	if s.fields[0] == nil {
		s.fields = nasty
	}
	w := &world{scenario: s, seed: seed, counts: &counts{}, tally: &tally{}, full: s.excludes}
	w.g = newGenerator(seed, s.name, traits{
		fields: s.fields, tenantAt: s.tenantAt, aggregates: s.aggregates, gc: s.gc, excludes: s.excludes,
	})
	opts := testbed.Options{Layout: s.layout, Families: s.families(), NoInit: true, Configure: func(cfg *config.Config) {
		cfg.Key, cfg.Metrics, cfg.Shadow.Sample = cmp.Or(s.key, cfg.Key), w.counts, 1
		cfg.Timing = config.Timing{Poll: 500 * time.Millisecond, Lease: 6 *
			time.Second, WriteTimeout: 3 * time.Second, Grace: time.Second, MaxStale: time.Hour}
		cfg.Rename.Families = s.rename
		cfg.Tenant = s.tenant
		if s.shapes != nil {
			cfg.Key = ""
			cfg.Shapes = s.shapes
		}
		if s.excludes {
			cfg.Exclude = exclusions
		}
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		w.Bed = b
		w.target = w.emulator()
		w.target.Intercept(w.holdSyncs)
		b.Config = w.as("test")
		_, err := cutover.Init(b.Ctx, b.Config)
		b.Must(err)
		w.layout, err = b.Config.Mapping()
		b.Must(err)
		w.tenants, err = tenants.ResolverOf(b.Config)
		b.Must(err)
		w.control, w.state, w.oracle = b.Control(), b.State(), w.newOracle()
		test(w)
	})
}

func (w *world) emulator() *emulator.Server {
	server, err := emulator.Start(emulator.Options{InMemory: true})
	w.Must(err)
	w.T.Cleanup(server.Close)
	return server
}

func (w *world) newOracle() *table {
	s, err := stand.Start(w.Ctx, emulator.Options{InMemory: true}, testbed.Place(testbed.Source), w.scenario.families())
	w.Must(err)
	w.T.Cleanup(s.Server.Close)
	return newTable("the oracle", s.Client, s.Server.Conn(""))
}

func (w *world) as(caller string) config.Config {
	cfg := w.As(caller)
	cfg.Dial = func(_ context.Context, t config.Table) (grpc.ClientConnInterface, error) {
		if t.Table == testbed.Target {
			return w.target.Conn(caller), nil
		}
		return w.Server.Conn(caller), nil
	}
	return cfg
}

func (w *world) startProxy(cfg config.Config) *table {
	app := w.AppWith(cfg)
	conn, err := app.Proxy.Conn()
	w.Must(err)
	return newTable(cfg.Service, app.Client, conn)
}

// holdSyncs delays the read of the meta family with which a sync begins.
func (w *world) holdSyncs(call emulator.Call) (f emulator.Fault) {
	req, _ := call.Request.(*pb.ReadRowsRequest)
	r := req.GetFilter().GetColumnRangeFilter()
	if w.slowSyncs.Load() && r.GetFamilyName() == hiddenFamily && r.GetEndQualifier() == nil {
		f.Latency = 200 * time.Millisecond
	}
	return f
}
