package sim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// patience is how long a run may take: far more than its faults and every wait of the protocol.
func (w *world) patience() time.Duration {
	var retiming time.Duration
	if w.retiming.other.Lease > 0 {
		retiming = 400 * w.retiming.other.Settle()
	}
	return retiming + w.stormy + 200*w.timing.Settle() + 4*min(w.timing.MaxStale, time.Minute)
}

func (w *world) overdue() bool { return w.now() > w.patience() }

// desk is what the two operators share.
type desk struct {
	ctx       context.Context
	finish    context.CancelCauseFunc
	rollbacks atomic.Int64
	lastError atomic.Pointer[string]
	// startOver is set from when a refusal says that the target was emptied, until init has made another.
	startOver atomic.Bool
	unskipped atomic.Bool
}

var errDone = errors.New("finished, or stopped with the cause")

// operate runs two operators, who do not talk to each other, until one has finished the migration.
func (w *world) operate() {
	ctx, cancel := context.WithTimeout(context.Background(), w.patience())
	defer cancel()
	shared := &desk{}
	shared.ctx, shared.finish = context.WithCancelCause(ctx)
	shared.rollbacks.Store(int64(w.rollbacks))
	shared.lastError.Store(new("none"))
	var running sync.WaitGroup
	for i, idle := range []time.Duration{w.timing.Poll / 4, 4 * w.timing.Settle()} {
		o := &operator{w: w, desk: shared, seat: &seat{name: fmt.Sprint("op", i)}}
		running.Go(func() { o.work(idle) })
	}
	running.Wait()
	if !errors.Is(context.Cause(shared.ctx), errDone) {
		w.fail("the migration did not finish; the last error was: %s", *shared.lastError.Load())
	}
	time.Sleep(w.timing.Poll) // for some traffic to a target that stands alone
}

// operator runs one command after another, each as a process of its own.
type operator struct {
	*desk
	w    *world
	seat *seat
	// advice is the command that the last refusal asked for.
	advice            *command
	sweptForMatchRate bool
}

type command struct {
	verb      string
	to        tenants.Stage
	tenants   []string
	overrides []string
}

func (o *operator) work(idle time.Duration) {
	for n := 0; ; n++ {
		d := roll(o.w.seed, o.seat.name, n)
		if bt.Sleep(o.ctx, d.upTo(idle)) != nil {
			return
		}
		if o.w.retimed.holdsOperators.Load() {
			continue
		}
		cmd := o.choose(d)
		err := o.run(d, cmd)
		o.w.note(o.seat.name, "%v: %v", cmd, err)
		if err != nil && o.ctx.Err() == nil {
			o.lastError.Store(new(fmt.Sprintf("%v: %v", cmd, err)))
			o.heed(cmd, err)
			_ = bt.Sleep(o.ctx, o.w.timing.Poll) // the loop checks ctx
		}
	}
}

// next returns the step that a tenant needs, or no verb if it is ready to finish.
func next(s log.Standing) (verb string, to tenants.Stage) {
	switch {
	case s.Rung == tenants.RungPending:
		return "advance", tenants.Replicate
	case s.Rung == tenants.RungReplicate && !s.Backfilled:
		return "backfill", ""
	case s.Rung == tenants.RungReplicate:
		return "advance", tenants.Verify
	case s.Rung >= tenants.RungStopWrite:
		return "", ""
	case s.Rung == tenants.RungHandover || s.SweptAtSwitch:
		return "advance", tenants.StopWrite
	case s.Rung == tenants.RungSwitchRead || !s.Swept:
		return "verify", ""
	}
	return "advance", tenants.SwitchRead
}

func (o *operator) choose(d dice) (cmd command) {
	if advice := o.advice; advice != nil {
		o.advice = nil
		return *advice
	}
	state := o.w.log.Load()
	if o.startOver.Load() {
		return o.afterEmptying(state)
	}
	left := named(state, tenants.RungPending, tenants.RungHandover)
	if cmd, needed := o.skipping(state, len(left) == 0); needed {
		return cmd
	}
	if cmd, due := o.endingEarly(d, state); due {
		return cmd
	}
	if len(left) == 0 {
		return command{verb: "finish"}
	}
	first := pick(d, left...)
	rung := state.Rung(first)
	cmd.verb, cmd.to = next(state.Of(first))
	for _, name := range left {
		if verb, to := next(state.Of(name)); name == first || (verb == cmd.verb && to == cmd.to && d.chance(o.w.together)) {
			cmd.tenants = append(cmd.tenants, name)
		}
	}
	if rung <= tenants.RungSwitchRead && d.chance(0.1*float64(rung)) && o.rollbacks.Add(-1) >= 0 {
		cmd.verb, cmd.to = "rollback", tenants.Rung(d.IntN(int(rung))).Stage()
	}
	return cmd
}

func (o *operator) run(d dice, cmd command) error {
	w := o.w
	p := w.newProcess(o.seat)
	defer w.storm.bury(p)
	defer context.AfterFunc(o.ctx, p.kill)()
	if w.storm.raging() {
		switch d.IntN(10) {
		case 0, 1:
			p.callsLeft.Store(1 + d.Int64N(pick[int64](d, 12, 60)))
		case 2:
			length := d.upTo(w.timing.Lease + 2*w.timing.Settle())
			w.count("faults: command frozen", 1)
			w.after(d.upTo(pick(d, 300*time.Millisecond, w.timing.Settle())), func() {
				p.frozenUntil.Store(int64(w.now() + length))
			})
		}
	}
	w.count("commands", 1)
	w.note(p.name, "runs %v", cmd)
	workers, batch := 1+d.IntN(2), pick(d, 0, 0, 2)
	switch cmd.verb {
	case "backfill":
		res, err := backfill.Run(p.alive, p.cfg, backfill.Options{Tenants: cmd.tenants, Workers: workers, BatchRows: batch})
		o.heedFailedKeys(d, res.FailedKeys)
		return err
	case "verify":
		res, err := verify.Sweep(p.alive, p.cfg, verify.Options{Tenants: cmd.tenants, Workers: workers, BatchRows: batch})
		w.count("rows repaired by sweeps", int(res.Repaired))
		o.heedFailedKeys(d, res.FailedKeys)
		return err
	case "init":
		err := w.runInit(p)
		if err == nil {
			o.startOver.Store(false)
		}
		return err
	case "give up":
		w.stopped.Store(true)
		w.count("runs stopped with the cause", 1)
		o.finish(errDone)
		return nil
	}
	return o.drive(p.alive, d, p.cfg, cmd)
}

func (w *world) runInit(p *process) error {
	w.count("inits", 1)
	cfg := p.cfg
	if edited := w.retimed.wanted.Load(); edited != nil {
		cfg.Timing = *edited
	}
	_, err := cutover.InitWith(p.alive, cfg, cutover.InitOptions{Confirm: p.cfg.Name})
	return err
}

// runInitAside has somebody other than the operators run init once, and perhaps be killed at it.
func (w *world) runInitAside(d dice, n int) {
	w.after(d.upTo(pick(d, 50*time.Millisecond, w.timing.Settle())), func() {
		p := w.newProcess(&seat{name: fmt.Sprint("admin", n)})
		defer w.storm.bury(p)
		defer context.AfterFunc(w.ending, p.kill)()
		if d.chance(0.4) {
			p.callsLeft.Store(8 + d.Int64N(30))
		}
		err := w.runInit(p)
		w.note(p.name, "init: %v", err)
		if p.alive.Err() != nil {
			w.count("inits killed", 1)
		}
	})
}

func (o *operator) drive(ctx context.Context, d dice, cfg config.Config, cmd command) error {
	driver, err := cutover.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer driver.Close()
	move := cutover.Move{Tenants: cmd.tenants, To: cmd.to, Confirm: cfg.Name, AllowUnknown: true}
	if len(cmd.overrides) > 0 {
		o.w.count("overrides of the match rate", 1)
		move.Overrides = cmd.overrides
		move.Reason = "the cause is known"
	}
	switch cmd.verb {
	case "advance":
		_, err = driver.Advance(ctx, move)
	case "rollback":
		_, err = driver.Rollback(ctx, move)
	case "evict":
		err = o.evictTheDead(ctx, driver)
	case "skip":
		_, err = driver.Skip(ctx, cutover.Mark{Tenants: cmd.tenants, Confirm: cfg.Name, AllowUnknown: true})
	case "unskip":
		o.unskipped.Store(true)
		_, err = driver.Unskip(ctx, cutover.Mark{Tenants: cmd.tenants})
	case "finish":
		if len(cmd.tenants) > 0 {
			return o.finishTenants(ctx, d, driver, cmd.tenants)
		}
		err = o.finishUp(ctx, d, driver, cutover.FinishOptions{Workers: 2})
	case "finish, accepting changes":
		err = o.finishUp(ctx, d, driver, cutover.FinishOptions{Workers: 2, AcceptChanges: true, Reason: "beyond saving"})
	}
	return err
}

func (o *operator) evictTheDead(ctx context.Context, driver *cutover.Driver) error {
	members, err := driver.Members(ctx)
	for _, m := range members {
		eviction := cutover.Eviction{IDs: []string{m.ID}, Confirm: o.w.cfg.Name}
		if o.w.storm.isDead(m.Service) && driver.EvictMembers(ctx, eviction) == nil {
			o.w.count("evictions", 1)
		}
	}
	return err
}

func (o *operator) deleteStray() {
	w := o.w
	if w.stray && w.log.Load().CloseSeq == 0 {
		c, cancel := w.connect(w.fleet[0], w.timing.Settle())
		_ = c.write(strayKey, deleteRow) // if it is still there, finish says so
		cancel()
	}
}

func (o *operator) finishUp(ctx context.Context, d dice, driver *cutover.Driver, opts cutover.FinishOptions) error {
	w := o.w
	o.deleteStray()
	res, err := driver.Finish(ctx, opts)
	o.heedAudit(res.Audit.Changed)
	o.heedFailedKeys(d, res.Audit.FailedKeys)
	if err == nil {
		w.count("runs finished", 1)
		o.finish(errDone)
	}
	return err
}
