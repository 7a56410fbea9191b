package finished

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/setup"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Init is cutover.Init for a finished table, and returns what it did. It mends what the table needs, and refuses
// a change to the file or to any table's families that would have no effect, saying how to make it instead.
func Init(ctx context.Context, cfg config.Config, dryRun bool) (done []string, err error) {
	t, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	r, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	mend, err := t.mending(ctx, r)
	if err != nil {
		return nil, err
	}
	for _, op := range mend {
		if !dryRun {
			if err := op.do(ctx); err != nil {
				return done, err
			}
		}
		done = append(done, op.what)
	}
	return done, t.refuseIgnored(ctx, r)
}

func (t *Table) mending(ctx context.Context, r reading) (ops []operation, err error) {
	if r.definition == nil && !t.m.Mapper.Layout.Identity() {
		return []operation{{what: "mark " + t.cfg.Target.Table + " with its layout", do: t.mark}}, nil
	}
	if ops, err = t.release(ctx, r); err != nil || t.native() || r.revision().Change != nil {
		return ops, err
	}
	drift, err := t.drift(ctx, r.state.Schema)
	for _, op := range drift.short {
		op.what = fmt.Sprintf("mend %s, which %s", t.cfg.Target.Table, op.what)
		ops = append(ops, op)
	}
	return ops, err
}

// mark gives a copy under new keys the marker that the first release did not leave, in that release's format.
func (t *Table) mark(ctx context.Context) error {
	identity, version, err := control.Identify(t.cfg)
	if err != nil {
		return err
	}
	schema, err := t.stored(ctx)
	if err != nil {
		return err
	}
	if err := t.admin.AddFamily(ctx, row.Family{Name: meta.Family}); err != nil {
		return err
	}
	marker := marks.Marker{Format: 1, Identity: identity, LayoutVersion: version, Schema: &schema, Alone: true}
	_, err = t.m.Pairing.SwapMarker(ctx, nil, marker, log.Snapshot{})
	return err
}

// release gives the table back to its translators if its successor's target was deleted, rather than aborted.
func (t *Table) release(ctx context.Context, r reading) ([]operation, error) {
	successor := r.revision().Successor
	if successor == nil {
		return nil, nil
	}
	asSource := t.cfg
	asSource.Source = t.cfg.Target
	_, holder, err := claim.Claims{Config: asSource}.Check(ctx)
	if err != nil {
		return nil, err
	}
	if holder != nil {
		return nil, &tenants.Refusal{
			Gate: "claim", Reason: fmt.Sprintf("%s is the source of migration %q", t.cfg.Target.Name(), holder.Migration),
			Next: "use that migration's file",
		}
	}
	if successor.Retired {
		return nil, &tenants.Refusal{
			Gate: "claim",
			Reason: fmt.Sprintf("migration %q took %s over, and its target is gone, perhaps with writes that this table lacks",
				successor.Name, t.cfg.Target.Name()),
			Next: "restore that target; or, if no tenant reached stop-write, run `migratectl abort` with that migration's file",
		}
	}
	forget := func(ctx context.Context) error {
		_, err := t.revise(ctx, func(revision *marks.Revision) (bool, error) {
			if revision.Successor == nil || revision.Successor.Retired {
				return false, nil
			}
			revision.Successor = nil
			return true, nil
		})
		return err
	}
	return []operation{{what: fmt.Sprintf("forget migration %q, whose target is gone", successor.Name), do: forget}}, nil
}

// refuseIgnored returns a refusal for a change that init cannot make.
func (t *Table) refuseIgnored(ctx context.Context, r reading) error {
	refuse := func(reason, next string) error { return &tenants.Refusal{Gate: "finished", Reason: reason, Next: next} }
	if change := r.revision().Change; change != nil {
		return refuse("a change of families is under way, or was interrupted", suggest.Schema.Line(t.cfg, change.What))
	}
	if r.definition == nil {
		return nil
	}
	if differences := t.differences(r); len(differences) > 0 {
		return refuse("the migration has finished, and the table keeps its "+strings.Join(differences, ", "),
			"put the file back; a further migration, with this table as its source, can have others")
	}
	if !t.native() {
		drift, err := t.drift(ctx, r.state.Schema)
		if err != nil {
			return err
		}
		if len(drift.excess)+len(drift.foreign) > 0 {
			return refuse(t.ignored(drift), suggest.Schema.Line(t.cfg))
		}
	}
	manager := setup.NewManager(t.cfg, t.m)
	defer manager.Close()
	return manager.RefuseChangedSource(ctx, r.definition.Snapshot.Families.Schema)
}

// differences lists the settings in which the file is not the migration's, other than those that it is opened by.
func (t *Table) differences(r reading) (found []string) {
	id := r.definition.Marker.Identity
	if id.Name != t.cfg.Name {
		found = append(found, fmt.Sprintf("name %q", id.Name))
	}
	if names := append(strings.Fields(id.Formerly), id.Source); !slices.Contains(names, t.cfg.Source.Name()) {
		found = append(found, "source "+id.Source)
	}
	if agreed := r.definition.Timing(); agreed != t.cfg.Timing {
		found = append(found, fmt.Sprintf("timings (poll %v, lease %v, write_timeout %v, grace %v, max_stale %v)",
			agreed.Poll, agreed.Lease, agreed.WriteTimeout, agreed.Grace, agreed.MaxStale))
	}
	return found
}
