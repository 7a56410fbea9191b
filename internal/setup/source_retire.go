package setup

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// A translator with the file of the migration before knows nothing of this one, and writes to the source behind its
// back. That does no harm until a sweep proves anything. So before the first tenant enters verify the source is
// retired: such translators refuse requests from then on. They are asked to say that they exist beforehand, so that
// the step can be refused instead of their requests.

func (mgr *Manager) reviseSource(
	ctx context.Context, edit func(*marks.Revision) (bool, error),
) (*marks.Definition, error) {
	return marks.Revise(ctx, mgr.m.Tables.Stored, mgr.cfg.LiveTiming().WriteTimeout, edit)
}

// succeed names this migration in the source's revision.
func (mgr *Manager) succeed(ctx context.Context) (*marks.Definition, error) {
	return mgr.reviseSource(ctx, func(revision *marks.Revision) (bool, error) {
		if revision.Successor != nil && revision.Successor.Name == mgr.cfg.Name {
			return false, nil
		}
		revision.Successor = &marks.Successor{Name: mgr.cfg.Name, Since: mgr.cfg.Now().UTC()}
		return true, nil
	})
}

// RetireSource returns when no translator of the migration before can write to the source any more. It refuses while
// any is running. A dry run only looks for those.
func (mgr *Manager) RetireSource(ctx context.Context, state *log.State, dryRun bool) error {
	if state.Identity.Through == "" {
		return nil
	}
	if dryRun {
		return mgr.refuseTranslators(ctx)
	}
	d, err := mgr.succeed(ctx)
	if err != nil || d.Revision.Successor.Followed {
		return err
	}
	if !d.Revision.Successor.Retired {
		if err := mgr.refuseIfAborted(ctx); err != nil {
			return err
		}
		if err := mgr.lookForTranslators(ctx, d); err != nil {
			return err
		}
	}
	since := d.Revision.Successor.Since
	advance := func(step func(*marks.Successor)) error {
		_, err := mgr.reviseSource(ctx, func(revision *marks.Revision) (bool, error) {
			if revision.Successor == nil || !revision.Successor.Since.Equal(since) {
				return false, &tenants.Refusal{Gate: gateTranslators, Reason: "the migration has given its source back"}
			}
			before := *revision.Successor
			step(revision.Successor)
			return before != *revision.Successor, nil
		})
		return err
	}
	if err := advance(func(s *marks.Successor) { s.Retired = true }); err != nil {
		return err
	}
	wait := interval.Followed(d.Timing())
	mgr.cfg.Logger.InfoContext(ctx, "waiting until no translator of the source can still write", "for", wait)
	if err := bt.Sleep(ctx, wait); err != nil {
		return err
	}
	return advance(func(s *marks.Successor) { s.Followed = true })
}

// refuseIfAborted follows the naming of the migration in the source's revision, and takes that back if an abort has
// overtaken the caller. An abort appends its entry before it gives the source back, so one of the two does that last.
func (mgr *Manager) refuseIfAborted(ctx context.Context) error {
	state, err := mgr.control.State(ctx)
	if err != nil || !state.Aborted {
		return err
	}
	if err := mgr.releaseSource(ctx); err != nil {
		return err
	}
	return control.Stopped(mgr.cfg, state)
}

const gateTranslators tenants.Gate = "translators"

// lookForTranslators gives them the time to announce themselves, and watches for those that are too old to.
func (mgr *Manager) lookForTranslators(ctx context.Context, d *marks.Definition) error {
	patience := 2 * interval.RevisionPoll(d.Timing())
	waited := max(0, mgr.cfg.Now().Sub(d.Revision.Successor.Since))
	if err := bt.Sleep(ctx, patience-waited); err != nil {
		return err
	}
	if err := mgr.refuseTranslators(ctx); err != nil || !d.Revision.Earlier || d.Marker.Alone {
		return err
	}
	watch, err := follow.NewWatch(ctx, mgr.m.Tables, mgr.m.Tables.Stored)
	if err != nil {
		return err
	}
	return watch.For(ctx, d.Timing())
}

func (mgr *Manager) refuseTranslators(ctx context.Context) error {
	d, err := marks.LoadDefinition(ctx, mgr.m.Tables.Stored, mgr.cfg.LiveTiming().WriteTimeout)
	if err != nil || !d.Finished() {
		return err
	}
	lease := d.Timing().Lease
	running, err := marks.Translators(ctx, mgr.m.Tables.Stored, mgr.cfg.Now().Add(-lease), mgr.m.Tables.Patient())
	if err != nil || len(running) == 0 {
		return err
	}
	names := make([]string, min(len(running), 3))
	for i := range names {
		names[i] = running[i].String()
	}
	return &tenants.Refusal{
		Gate: gateTranslators,
		Reason: fmt.Sprintf("the source is still served with the file of migration %q by %s, such as %s",
			d.Marker.Identity.Name, text.Count(len(running), "translator"), strings.Join(names, ", ")),
		Next: fmt.Sprintf("restart each with this migration's file; one that was killed counts for %v more", lease),
	}
}

// checkOrigin is doctor's word on a source that is a finished table.
func (lt *liveTables) checkOrigin(ctx context.Context) status.Check {
	const name = "source"
	if err := lt.refuseTranslators(ctx); err != nil {
		return warned(name, "no tenant can enter verify yet: %v", err)
	}
	return passed(name, "it is read through the layout of migration %q, none of whose translators has announced itself",
		lt.origin.Config.Name)
}

// releaseSource lets the translators of the migration before serve the source again, and returns when they know.
// No tenant may be past pending.
func (mgr *Manager) releaseSource(ctx context.Context) error {
	d, err := marks.LoadDefinition(ctx, mgr.m.Tables.Stored, mgr.cfg.LiveTiming().WriteTimeout)
	if err != nil || !d.Finished() {
		return err
	}
	var wait time.Duration
	_, err = mgr.reviseSource(ctx, func(revision *marks.Revision) (bool, error) {
		if revision.Successor == nil || revision.Successor.Name != mgr.cfg.Name {
			return false, nil
		}
		if revision.Successor.Retired {
			wait = interval.RevisionPoll(d.Timing())
		}
		revision.Successor = nil
		return true, nil
	})
	if err != nil {
		return err
	}
	return bt.Sleep(ctx, wait)
}
