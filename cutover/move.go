package cutover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// Move asks for tenants to be taken to a stage.
type Move struct {
	Tenants []string
	To      tenants.Stage
	// Reason is recorded in the log. Overrides need one.
	Reason string
	// Overrides names gates to pass though they are shut: [GateSoak], [GateMatchRate], [GateLatency].
	Overrides []string
	// Confirm must be the migration's name for a move to stop-write, which cannot be undone.
	Confirm string
	// Unattended refuses tenants that were rolled back and have not been released, which only a move
	// that names them may take up again. Set it in anything that runs or retries by itself.
	Unattended bool
	// Wait makes Advance wait for gates that may open by themselves, such as the soak, until its context ends.
	// It implies Unattended.
	Wait bool
	// AllowUnknown takes names that nothing knows as they are. Without it they are a warning on the
	// way up, and an [tenants.UnknownError] on the way down.
	AllowUnknown bool
	// DryRun checks the gates and changes nothing.
	DryRun bool
}

// Moved is one rung that tenants took.
type Moved struct {
	Tenants []string
	To      tenants.Rung
}

// mover is one call of Advance or Rollback.
type mover struct {
	*Driver
	Move
	moved []Moved
	began int64 // the log's last entry when the move first read it
	// doctor's findings are kept across conflicts, as they do not depend on the log.
	doctor     []status.Check
	checked    bool
	sampled    sampled
	replicated bool
}

func (d *Driver) start(move Move) (r *mover, err error) {
	r = &mover{Driver: d, Move: move}
	if r.Tenants, err = d.check(move.Tenants); err != nil {
		return nil, err
	}
	if _, err := tenants.ParseStage(string(move.To)); err != nil {
		return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	if move.To == tenants.Finished {
		return nil, fmt.Errorf("%w: finishing checks the rows first, so use `%s`",
			config.ErrInvalid, suggest.Finish.For(d.cfg, slices.DeleteFunc(r.Tenants, isEveryone)))
	}
	for _, name := range move.Overrides {
		if !slices.Contains(overridable, name) {
			return nil, fmt.Errorf("%w: gate %q cannot be overridden; only %s can",
				config.ErrInvalid, name, strings.Join(overridable, ", "))
		}
		if strings.TrimSpace(move.Reason) == "" {
			return nil, fmt.Errorf("%w: an override needs a reason", config.ErrInvalid)
		}
	}
	return r, nil
}

func isEveryone(name string) bool { return name == tenants.Everyone }

// Advance moves tenants up through the gates, and returns when the members have acknowledged. A
// tenant that is already there, or past it, stays. It returns the rungs taken, also beside an error.
func (d *Driver) Advance(ctx context.Context, move Move) ([]Moved, error) {
	if move.Wait && !move.DryRun {
		return d.advanceWhenOpen(ctx, move)
	}
	if err := d.mayStepUp(ctx); err != nil {
		return nil, err
	}
	r, err := d.start(move)
	if err != nil {
		return nil, err
	}
	if !r.AllowUnknown {
		if err := d.WarnOfUnknown(ctx, r.Tenants); err != nil {
			return nil, err
		}
	}
	if !r.DryRun {
		d.prune(ctx)
	}
	err = r.walk(ctx, true)
	if err != nil && !r.DryRun && r.To.Rung() > tenants.RungVerify {
		if backErr := d.stepBackAfter(ctx, r.Tenants); backErr != nil {
			const format = "tenants may be left short of switch-read, where their writes need the target " +
				"(run this again, or %s): %s"
			err = errors.Join(err, fmt.Errorf(format,
				suggest.Rollback.For(d.cfg, r.Tenants, "--to verify"), backErr.Error()))
		}
	}
	return r.moved, err
}

// Rollback moves tenants down, and returns when every member has seen that. It is refused once any
// of them has begun to stop writing to the source. It returns the rungs taken, also beside an error.
func (d *Driver) Rollback(ctx context.Context, move Move) ([]Moved, error) {
	r, err := d.start(move)
	if err != nil {
		return nil, err
	}
	if r.AllowUnknown {
		err = r.walk(ctx, false)
		return r.moved, err
	}
	err = d.forKnown(ctx, r.Tenants, func(known []string) (changed []string, err error) {
		r.Tenants = known
		err = r.walk(ctx, false)
		for _, step := range r.moved {
			changed = append(changed, step.Tenants...)
		}
		return changed, err
	})
	return r.moved, err
}

func (r *mover) walk(ctx context.Context, up bool) error {
	wait := r.control.AwaitRead
	if up {
		wait = r.control.Await
	}
	state, err := r.control.State(ctx)
	for {
		if err == nil {
			r.began = cmp.Or(r.began, state.Seq)
			err = r.forbidden(state, up)
		}
		if err != nil {
			return err
		}
		next := nextStep(state, r.Tenants, r.To.Rung(), up)
		if seq, at := lastMove(state, r.Tenants); seq > 0 && !r.DryRun {
			if err := wait(ctx, seq, at); err != nil {
				return err
			}
		}
		if len(next.tenants) == 0 {
			r.leaveRecord(ctx, up)
			return nil
		}
		state, err = r.take(ctx, state, next, up)
		if errors.Is(err, control.ErrConflict) {
			state, err = r.control.State(ctx)
		}
	}
}

func (r *mover) take(ctx context.Context, state *log.State, next step, up bool) (_ *log.State, err error) {
	entry := log.Entry{Kind: log.KindMove, Tenants: next.tenants, To: next.to, Reason: r.Reason, Rollback: !up}
	if up {
		if entry.Overrides, err = r.pass(ctx, state, next); err != nil {
			return nil, err
		}
	}
	return r.append(ctx, state, entry)
}

// leaveRecord tells the target of a move's last step up. It knows of the one before, and a log that
// lacks only one step does no harm, so a failure is no error. Members tell it of rollbacks.
func (r *mover) leaveRecord(ctx context.Context, up bool) {
	if !up || r.DryRun || len(r.moved) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, r.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	if err := r.m.Pairing.Record(ctx); err != nil {
		r.cfg.Logger.WarnContext(ctx, "cannot tell the target where the log stands", "error", err)
	}
}

// noReturn refuses to roll back tenants that have begun stop-write.
func (r *mover) noReturn(state *log.State, past []string) error {
	next := "finish this migration, and migrate back with another that has its target as the source"
	midway := pick.Where(state, past, func(s log.Standing) bool { return s.Rung < tenants.RungStopWrite })
	if len(midway) > 0 {
		next = "migrate back with a new migration; to complete this one, " +
			suggest.Advance.For(r.cfg, midway, "--to stop-write")
	}
	return &tenants.Refusal{
		Gate: "no-return", Tenants: past, Next: next,
		Reason: "writes have begun to go to the target alone, so the source is out of date",
	}
}

// forbidden applies the rules that refuse a move before it takes any step.
func (r *mover) forbidden(state *log.State, up bool) error {
	goal := r.To.Rung()
	if !up {
		past := pick.Where(state, r.Tenants, func(s log.Standing) bool { return s.Rung > max(goal, tenants.RungSwitchRead) })
		if len(past) > 0 {
			return r.noReturn(state, past)
		}
		return nil
	}
	// Naming a tenant overrules only a rollback that came before this move began.
	parked := pick.Where(state, r.Tenants, func(s log.Standing) bool {
		return s.RolledBack && s.Rung < goal && (r.Unattended || s.MoveSeq > r.began)
	})
	if len(parked) > 0 {
		return &tenants.Refusal{
			Gate: tenants.GateHold, Tenants: parked, Reason: "rolled back", Next: suggest.Release.For(r.cfg, parked),
		}
	}
	short := pick.Where(state, r.Tenants, func(s log.Standing) bool { return s.Rung < tenants.RungHandover })
	if goal == tenants.RungStopWrite && len(short) > 0 && r.Confirm != r.cfg.Name && !r.DryRun {
		return &tenants.Refusal{
			Gate: tenants.GateConfirm, Tenants: short,
			Reason: "stop-write cannot be undone, and needs the migration's name as confirmation",
			Next:   suggest.Advance.For(r.cfg, short, "--to stop-write", "--confirm "+text.Arg(r.cfg.Name)),
		}
	}
	return nil
}

// append records a move. A dry run only works out where it would lead.
func (r *mover) append(ctx context.Context, state *log.State, entry log.Entry) (next *log.State, err error) {
	if r.DryRun {
		entry.Seq = state.Seq + 1
		entry.Time = r.cfg.Now()
		next, err = state.Apply(entry)
	} else if next, err = r.control.Append(ctx, state, entry); err == nil {
		r.announce(ctx, entry)
	}
	if err == nil {
		r.moved = append(r.moved, Moved{Tenants: entry.Tenants, To: entry.To})
	}
	return next, err
}

func (r *mover) announce(ctx context.Context, entry log.Entry) {
	if entry.To.Transient() {
		return
	}
	stage := string(entry.To.Stage())
	verb := either(entry.Rollback, "rolled back", "moved")
	r.cfg.Logger.InfoContext(ctx, verb, "tenants", text.Some(entry.Tenants), "to", stage)
	tags := []metrics.Tag{{Key: metrics.TagMigration, Value: r.cfg.Name}, {Key: metrics.TagStage, Value: stage}}
	if len(entry.Tenants) == 1 {
		tags = append(tags, metrics.Tag{Key: metrics.TagTenant, Value: entry.Tenants[0]})
	}
	title := fmt.Sprintf("btmigrate %s: %s %s to %s", r.cfg.Name, text.Some(entry.Tenants), verb, stage)
	r.cfg.Metrics.Event(title, entry.Reason, tags...)
}

// StepBack returns to verify those of names that an unfinished move left on the rung above it, where
// writes need the target although reads do not use it. It does not count as a rollback. Advance does
// this itself when it fails, so it is needed only after a driver was killed.
func (d *Driver) StepBack(ctx context.Context, names []string) error {
	_, err := d.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		stuck := pick.Where(state, names, func(s log.Standing) bool { return s.Rung == tenants.RungStrict })
		if len(stuck) == 0 {
			return nil, nil
		}
		seq, at := lastMove(state, stuck)
		entry := &log.Entry{
			Kind: log.KindMove, Tenants: stuck, To: tenants.RungVerify, Reason: "the move stopped short of switch-read",
		}
		return entry, d.control.AwaitRead(ctx, seq, at)
	})
	return err
}

// stepBackAfter takes a few polls to step back even if it was ctx's end that cut the move short.
func (d *Driver) stepBackAfter(ctx context.Context, names []string) error {
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), interval.StepBackTimeout(d.cfg.LiveTiming()))
		defer cancel()
	}
	return d.StepBack(ctx, names)
}
