package rollout

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// GuardOptions configure [Guard]. All are optional.
type GuardOptions struct {
	// Tenants limits the guard to these. By default it watches all, [tenants.Everyone] included, and
	// takes up each as it reaches switch-read. A name that nothing knows raises an alert, or is a
	// [tenants.UnknownError] if there is no other. Everyone includes the tenants that part from it later.
	Tenants []string
	// DryRun reports to OnRollback what it would do, and neither rolls back nor alerts.
	DryRun bool
	// OnRollback is called after each rollback, never concurrently.
	OnRollback func(Rollback)
	// Alert is told of each rollback, and when the guard cannot do its work. It may be called concurrently.
	Alert func(context.Context, Alert) error
	// Resolve is given an alert's key once its problem is over, as when the tenants that were rolled back have been
	// released. It may be given a key that another process raised, or that nobody did.
	Resolve func(ctx context.Context, key string) error
}

// Rollback is the guard taking tenants from switch-read to verify.
type Rollback struct {
	Time    time.Time
	Tenants []string
	Cause   Cause
	// Reason gives the figure beside its bound, for the first of Tenants.
	Reason string
}

// Guard watches the tenants at switch-read, and rolls back to verify each one whose errors, mismatches
// or latency pass the bounds of cfg.Guard. Rollouts and selectors then pass it by until it is released.
//
// It runs until ctx ends, when it returns ctx's error, or until the migration has finished. It
// outlasts an outage of the control table, and any number may run at once.
func Guard(ctx context.Context, cfg config.Config, opts GuardOptions) error {
	cfg, err := cfg.Resolved()
	if err != nil {
		return err
	}
	s, err := open(ctx, cfg, opts)
	if err != nil {
		return err
	}
	defer s.close()
	g := newGuard(s, opts)
	if err := g.checkNames(ctx); err != nil {
		return err
	}
	defer g.incidents.end(ctx, topicOf("unknown-tenants", opts.Tenants))
	return g.run(ctx)
}

// checkNames fails if not one of the guard's tenants exists. While some do it only raises the alarm,
// since a slip in one name must not leave the others unguarded.
func (g *guard) checkNames(ctx context.Context) error {
	if len(g.opts.Tenants) == 0 {
		return nil
	}
	unknown, err := g.driver.Unknown(ctx, g.opts.Tenants)
	if err != nil {
		return err
	}
	unknown = slices.DeleteFunc(unknown, tenants.UnknownTenant.Plausible)
	if len(unknown) == 0 {
		return nil
	}
	slip := &tenants.UnknownError{Unknown: unknown}
	given := slices.Compact(slices.Sorted(slices.Values(g.opts.Tenants)))
	unchecked := slices.ContainsFunc(unknown, func(u tenants.UnknownTenant) bool { return u.Unchecked })
	if len(unknown) == len(given) && !unchecked {
		return slip
	}
	g.warn(ctx, problem{topic: topicOf("unknown-tenants", g.opts.Tenants)}, "the guard was given an "+slip.Error(), nil)
	return nil
}

type guard struct {
	*session
	opts     GuardOptions
	id       string
	onState  func(*log.State)
	probe    *probe
	feed     *evidence.Feed    // belongs to run's goroutine
	tracks   map[string]*track // belongs to run's goroutine
	began    int64             // the log's last entry at the first look; belongs to run's goroutine
	failover int64             // the last that it has raised the alarm for; belongs to run's goroutine
	adopted  int64             // the last rollback that it has taken on; belongs to run's goroutine
	beatAt   time.Time         // of its last heartbeat; belongs to run's goroutine
	running  sync.WaitGroup

	mu       sync.Mutex
	busy     map[string]bool // tenants with a rollback under way
	lastBusy time.Time

	reporting chan struct{} // held while calling OnRollback
}

func newGuard(s *session, opts GuardOptions) *guard {
	return &guard{
		session: s, opts: opts, id: control.NewMemberID(),
		onState: func(*log.State) {}, feed: evidence.NewFeed(s.control),
		busy: map[string]bool{}, reporting: make(chan struct{}, 1),
	}
}

func (g *guard) run(ctx context.Context) (err error) {
	g.probe, err = openProbe(ctx, g.cfg)
	if err != nil {
		g.running.Wait()
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer g.probe.close()
	defer g.running.Wait()
	defer cancel()
	g.running.Go(func() { g.probe.run(ctx) })
	g.running.Go(func() { g.carryOver(ctx) })

	saw, blind := time.Now(), false
	for {
		began := time.Now()
		finished, err := g.look(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil && finished:
			return nil
		case err == nil:
			saw = time.Now()
			if blind {
				g.cfg.Logger.InfoContext(ctx, "the guard can see again")
			}
			blind = false
		case !bt.Transient(err):
			g.warn(ctx, problem{topic: topicStopped}, "the guard has stopped: "+err.Error(), nil)
			return err
		case !blind && time.Since(saw) >= g.cfg.LiveTiming().Lease:
			blind = true
			const summary = "the guard cannot read the control table, and guards nobody until it can: "
			g.warn(ctx, problem{topic: topicBlind}, summary+err.Error(), nil)
		}
		// A slow read is followed by as long a rest, so that the guard never crowds out the proxies' polls.
		took, timing := time.Since(began), g.cfg.LiveTiming()
		if err := bt.Sleep(ctx, max(timing.Poll-took, min(took, interval.Look(timing)))); err != nil {
			return err
		}
	}
}

// look reads the log and the evidence once, and starts the rollbacks that they call for.
func (g *guard) look(ctx context.Context) (finished bool, err error) {
	// Retries that back off for long would keep the guard blind after the control table is back.
	reading, cancel := context.WithTimeout(ctx, max(g.cfg.LiveTiming().WriteTimeout, 5*time.Second))
	state, err := g.control.State(reading)
	cancel()
	if err != nil {
		return false, err
	}
	g.began = cmp.Or(g.began, state.Seq)
	g.onState(state)
	if state.FailoverSeq > max(g.failover, g.began) {
		g.failover = state.FailoverSeq
		details := map[string]string{"next": suggest.Status.Line(g.cfg)}
		g.warn(ctx, failedOver(state.FailoverSeq), "a table was reached in another cluster, so every sweep is void", details)
	}
	switched, halfway := g.watched(state)
	g.probe.wanted.Store(len(switched) > 0)
	due := map[batch][]string{}
	for _, name := range halfway {
		key := batch{cause: Unfinished, moveSeq: state.Of(name).MoveSeq}
		due[key] = append(due[key], name)
	}
	err = g.judge(ctx, state, switched)
	if err == nil {
		for _, name := range switched {
			if cause := g.tracks[name].verdict.cause; cause != "" {
				key := batch{cause: cause}
				if s := state.Of(name); g.cfg.Now().Sub(s.MovedAt) < g.cfg.LiveTiming().Lease {
					key.moveSeq = s.MoveSeq
				}
				due[key] = append(due[key], name)
			}
		}
	}
	for key, names := range due {
		g.start(ctx, state, key.cause, names)
	}
	if err == nil {
		g.sawAll(ctx, state, len(switched))
	}
	return state.Finished(), err
}

// batch is tenants that go back in one entry of the log. A rollback first waits until the members have
// read its tenants' last move, so those with a recent one do not go with the others.
type batch struct {
	cause   Cause
	moveSeq int64
}

// watched returns the tenants at switch-read, and those whose rollback somebody left one rung short
// of verify, where writes still need the target.
func (g *guard) watched(state *log.State) (switched, halfway []string) {
	watches := control.GuardBeat{Tenants: g.opts.Tenants, Began: g.began}.Watches(state)
	for name, s := range state.All() {
		abandoned := s.RolledBack && g.cfg.Now().Sub(s.MovedAt) > interval.Abandoned(g.cfg.LiveTiming())
		switch {
		case !watches(name, s):
		case s.Rung == tenants.RungSwitchRead:
			switched = append(switched, name)
		case s.Rung == tenants.RungStrict && abandoned && !g.opts.DryRun:
			halfway = append(halfway, name)
		}
	}
	return switched, halfway
}
