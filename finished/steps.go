package finished

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/row"
)

// A change takes three steps, and translators that are one step apart are correct beside each other.
//
//  1. Prepare. Bigtable is made to keep whatever the old or the new families do. Cells that are hidden now, and would
//     not be afterwards, are removed.
//  2. Hold. Translators stop removing expired cells, and learn of new families, to which they take no writes yet.
//  3. Switch. Translators go by the new families. Then Bigtable does, and a dropped family's cells are removed.

// errMovedOn means that the step has been ended by another process.
var errMovedOn = errors.New("the step has ended")

// complete takes a recorded change to its end. Any number of processes may do so at once.
func (c *changer) complete(ctx context.Context, change *marks.Change) error {
	for !c.opts.DryRun {
		r, err := c.read(ctx)
		if err != nil {
			return err
		}
		pending := r.revision().Change
		if pending == nil || pending.ID != change.ID {
			if !same(r.state.Schema, change.To) {
				return c.overtaken()
			}
			break
		}
		s := &step{changer: c, reading: r, change: pending}
		if err := s.take(ctx); err != nil && !errors.Is(err, errMovedOn) {
			return err
		}
	}
	c.result.Done = append(c.result.Done, change.What)
	return nil
}

// step is one step of a change, as it was read.
type step struct {
	*changer
	reading
	change *marks.Change
}

func (s *step) take(ctx context.Context) error {
	switch s.change.Step {
	case marks.StepPrepare:
		return s.prepare(ctx)
	case marks.StepHold:
		return s.hold(ctx)
	}
	return s.conclude(ctx)
}

func (s *step) prepare(ctx context.Context) error {
	from, to := s.change.From, s.change.To
	if err := s.widen(ctx); err != nil {
		return err
	}
	relaxed := eval.FamiliesKeepingMore(to, from)
	added := absent(to, from)
	hidden := s.inside(slices.DeleteFunc(slices.Clone(added), func(name string) bool {
		return !slices.Contains(s.state.Dropped, name)
	}))
	if !s.change.Revive {
		hidden = append(hidden, relaxed...)
	}
	if err := s.purge(ctx, hidden); err != nil {
		return err
	}
	if len(added) > 0 {
		return s.advance(ctx, marks.StepHold, to)
	}
	// Even a change that needs no hold takes it, as it is the pause in which a late call to Bigtable lands.
	return s.advance(ctx, marks.StepHold, from)
}

func (s *step) hold(ctx context.Context) error {
	// Cells have gone on expiring since the purge, and none has been removed.
	relaxes := len(eval.FamiliesKeepingMore(s.change.To, s.change.From)) > 0 && !s.change.Revive
	if relaxes && s.cfg.Now().Sub(s.change.PurgedAt) > checkpointLife+interval.Followed(s.definition.Timing()) {
		return s.advance(ctx, marks.StepPrepare, s.change.From)
	}
	followed := time.Now().Add(interval.Followed(s.definition.Timing()))
	if s.revision().Earlier { // one may have started between the first look and the change of the marker
		if err := s.lookAgain(ctx); err != nil {
			return err
		}
	}
	if err := s.await(ctx, time.Until(followed)); err != nil {
		return err
	}
	// A process that was still busy with the change before may have undone this. It no longer can.
	if err := s.widen(ctx); err != nil {
		return err
	}
	return s.advance(ctx, marks.StepSwitch, s.change.To)
}

func (s *step) conclude(ctx context.Context) error {
	if err := s.await(ctx, interval.Followed(s.definition.Timing())); err != nil {
		return err
	}
	if err := s.narrow(ctx); err != nil {
		return err
	}
	if err := s.purge(ctx, s.inside(absent(s.change.From, s.change.To))); err != nil {
		return err
	}
	return s.record(ctx, func(revision *marks.Revision) { revision.Change = nil })
}

// inside returns those of some families whose cells may outlive the drop of a family in Bigtable.
func (s *step) inside(families []string) []string {
	if s.m.Mapper.Shape().ByFamily {
		return nil
	}
	return families
}

func (s *step) lookAgain(ctx context.Context) error {
	watch, err := follow.NewWatch(ctx, s.m.Tables, s.m.Tables.Target)
	if err != nil {
		return err
	}
	return watch.For(ctx, s.definition.Timing())
}

// await waits by this process's own clock, as the step had been recorded before it was read.
func (s *step) await(ctx context.Context, wait time.Duration) error {
	s.cfg.Logger.InfoContext(ctx, "waiting for translators to follow",
		"change", s.change.What, "step", s.change.Step, "for", wait.Round(time.Millisecond))
	return bt.Sleep(ctx, wait)
}

// current reports whether a revision is still at this step.
func (s *step) current(revision *marks.Revision) bool {
	return revision.Change != nil && revision.Change.ID == s.change.ID && revision.Change.Step == s.change.Step
}

// record edits the revision, on condition that it is still at this step.
func (s *step) record(ctx context.Context, edit func(*marks.Revision)) error {
	_, err := s.revise(ctx, func(revision *marks.Revision) (bool, error) {
		if !s.current(revision) {
			return false, errMovedOn
		}
		edit(revision)
		return true, nil
	})
	return err
}

// advance records the next step, and the families that translators are to go by in it.
func (s *step) advance(ctx context.Context, next marks.Step, schema row.Schema) error {
	revised, err := s.state.Apply(log.Entry{Seq: s.state.Seq + 1, Kind: log.KindSchema, Schema: &schema})
	if err != nil {
		return err
	}
	return s.record(ctx, func(revision *marks.Revision) {
		revision.Families = revised.Families
		revision.Change.Step = next
		revision.Change.Purged = ""
		revision.Change.PurgedAt = s.cfg.Now().UTC()
	})
}

func (s *step) widen(ctx context.Context) error {
	drift, err := s.drift(ctx, s.change.To)
	if err != nil {
		return err
	}
	return s.operate(ctx, drift.short)
}

func (s *step) narrow(ctx context.Context) error {
	have, errHave := s.stored(ctx)
	was, errWas := s.storing(s.change.From)
	want, errWant := s.storing(s.change.To)
	if err := errors.Join(errHave, errWas, errWant); err != nil {
		return err
	}
	ops := s.narrowing(have, want, absent(was, want))
	if !s.change.Protected || len(absent(was, want)) == 0 {
		return s.operate(ctx, ops)
	}
	// Deletion protection forbids dropping a family. The change remembers it, so a second run puts it back too.
	err := s.admin.Protect(ctx, false)
	if err == nil {
		err = s.operate(ctx, ops)
	}
	return errors.Join(err, s.admin.Protect(context.WithoutCancel(ctx), true))
}

// operate makes each call within a lease of seeing that the step is still current. So one from a process that has
// been overtaken lands before the next change's hold is over, when nothing rests on it yet.
func (s *step) operate(ctx context.Context, ops []operation) error {
	for _, op := range ops {
		err := bt.Do(ctx, s.definition.Timing().Lease, func(ctx context.Context) error {
			now, err := marks.ReadDefinition(ctx, s.m.Tables.Target, s.definition)
			if err != nil {
				return err
			}
			if !now.Finished() || !s.current(&now.Revision) {
				return errMovedOn
			}
			return op.do(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
