package sim

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// world is one run.
type world struct {
	scenario
	*record
	server *emulator.Server
	direct grpc.ClientConnInterface // no faults, and no time passes
	admin  *bigtable.AdminClient    // the same
	cfg    config.Config
	fleet  []*seat
	storm  storm

	progress upsetState
	schema   schemaState
	retimed  retimingState
	upgrade  upgradeState
	backup   *backup
	// stopped is set if the operators have given up, for a cause that the product named.
	stopped atomic.Bool
	// startError is why a proxy last failed to start, for an operator to look up.
	startError atomic.Pointer[string]

	// ending is cancelled when the operators are done. actors then counts the traffic and faults that
	// are still going on, and calls the requests that may still land.
	ending        context.Context
	end           context.CancelFunc
	actors, calls sync.WaitGroup

	// tables is held while a call is applied and what it did is checked.
	tables  sync.Mutex
	partial emulator.Fault // for the call that is being applied
	watch   watch
	writes  []write
	swaps   []swap
	// landing feeds the one goroutine that applies calls, which spares each its own deep stack.
	landing chan *call
	log     atomic.Pointer[log.State] // as the control table has it
}

func newWorld(t *testing.T, s scenario, r *record) *world {
	must := func(err error) {
		if err != nil {
			t.Fatalf("seed %d: %v", s.seed, err)
		}
	}
	ctx := context.Background()
	r.began = time.Now()
	w := &world{scenario: s, record: r, cfg: config.Default(), landing: make(chan *call)}
	w.ending, w.end = context.WithCancel(ctx)
	bench, err := stand.Start(ctx, emulator.Options{InMemory: true}, testbed.Place(testbed.Source), s.firstFamilies())
	must(err)
	w.server = bench.Server
	w.admin = bench.Admin
	t.Cleanup(w.server.Close)
	w.direct = w.server.Conn("")
	w.server.Intercept(func(c emulator.Call) emulator.Fault {
		if c.Caller == "" {
			return emulator.Fault{}
		}
		w.watch.request = c.Request
		return w.refuse(c, w.partial)
	})
	t.Cleanup(mapper.NarrowParts(s.partSize))

	s.configure(&w.cfg)
	w.cfg.Dial = func(context.Context, config.Table) (grpc.ClientConnInterface, error) { return w.direct, nil }
	w.cfg, err = w.cfg.Resolved()
	must(err)
	must(w.fill(w.table(testbed.Source)))
	_, err = cutover.Init(ctx, w.cfg)
	must(err)
	must(w.beginEarlier())
	m, err := protocol.Open(ctx, w.cfg, tables.Serving)
	must(err)
	state, err := m.Load(ctx)
	must(err)
	w.log.Store(state)
	w.schema.before = state.Schema
	w.watch = newWatch(m)
	return w
}

// table reaches a table directly.
func (w *world) table(id string) *bt.Table {
	t := w.cfg.Source
	t.Table = id
	return bt.NewTable(w.direct, t.Name(), "")
}

func (w *world) schemaOf(t config.Table) row.Schema {
	ctx := context.Background()
	admin, err := bt.OpenAdmin(ctx, w.cfg, t)
	if err != nil {
		w.must(err)
		return row.Schema{}
	}
	defer admin.Close()
	schema, err := admin.Schema(ctx)
	w.must(err)
	return schema
}

func (w *world) run() {
	go func() {
		for c := range w.landing {
			w.land(c)
			c.landed()
		}
	}()
	defer close(w.landing)
	for i := range w.proxies {
		s := &seat{name: "proxy" + string(rune('0'+i))}
		w.fleet = append(w.fleet, s)
		w.startProxy(s)
	}
	w.actors.Go(w.hum)
	w.operate()
	w.end()
	w.actors.Wait()
	w.readBack()
	for _, s := range w.fleet {
		w.stopProxy(s.current.Load())
	}
	w.calls.Wait()
	w.readSource()
	if !w.stopped.Load() {
		w.checkNoStrayIsLeft()
	}
	w.recordWrites()
	w.count("virtual seconds", int(time.Since(w.began).Seconds()))
}

// after runs do later, unless the run has ended by then.
func (w *world) after(wait time.Duration, do func()) {
	w.actors.Go(func() {
		if bt.Sleep(w.ending, wait) == nil {
			do()
		}
	})
}

// appended draws traffic and faults to each entry that changes what members do.
func (w *world) appended(e log.Entry) {
	d := roll(w.seed, "entry", int(e.Seq))
	w.note("log", "entry %d: %s %q to %d under %d", e.Seq, e.Kind, e.Tenants, e.To, e.Under)
	w.count("entries: "+string(e.Kind), 1)
	aside := roll(w.seed, "aside", int(e.Seq))
	w.maybeBackUp(aside)
	w.planUpset(e)
	w.planRetiming(e)
	w.planUpgrade(e)
	if aside.chance(0.3) {
		w.after(aside.upTo(w.timing.Poll), w.collect)
	}
	if e.Kind == log.KindJob || e.Kind == log.KindClose || e.Kind == log.KindCloseTenants {
		w.aimAtFinish(aside)
	}
	switch e.Kind {
	case log.KindSchema, log.KindRebuild:
		hot := pick(d, w.keys()...)
		w.flurry(d, d.upTo(w.timing.Poll*5/4), hot)
		w.maybeEpisode(d, hot)
	case log.KindMove, log.KindClose, log.KindFinish, log.KindCloseTenants, log.KindFinishTenants:
		if e.Rollback {
			w.count("steps down", 1)
		}
		if e.To >= w.focus {
			w.storm.begin(w.stormy)
		}
		keys := w.rowsOf(e.Tenants)
		hot := pick(d, keys...)
		for range 2 {
			w.flurry(d, d.upTo(w.timing.Poll*5/4), pick(d, hot, hot, pick(d, keys...)))
		}
		w.maybeEpisode(d, hot)
	case log.KindJob:
		// A first sweep waits for older syncs to settle, and other jobs start at once.
		hot, wait := pick(d, w.rowsOf(e.Tenants)...), time.Duration(0)
		if s := w.log.Load().Of(hot[:1]); s.Rung == tenants.RungVerify && !s.Swept {
			wait = w.timing.Settle()
		}
		w.flurry(d, wait+50*time.Millisecond+d.upTo(60*time.Millisecond), hot)
		w.maybeEpisode(d, hot)
	}
}

// rowsOf returns the keys of the tenants that an entry names.
func (w *world) rowsOf(names []string) (keys []string) {
	for _, name := range names {
		for _, key := range w.keys() {
			if w.log.Load().LoggedAs(key[:1]) == name {
				keys = append(keys, key)
			}
		}
	}
	if len(keys) == 0 {
		return w.keys()
	}
	return keys
}
