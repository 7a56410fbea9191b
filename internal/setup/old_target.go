package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// oldTarget is one reading of the target that an amendment or an abort gives up, which the configuration need not
// name any more. Its families have the names that Bigtable has.
type oldTarget struct {
	log.Leftover
	place config.Table
	// schema is nil if the table is gone.
	schema    *row.Schema
	protected bool
	marker    *marks.Marker
	// hasRows leaves the marks out.
	hasRows bool
	// foreign means that the table of this name is not the one that the log's tenants were copied to.
	foreign bool
}

// placeOf returns the table of a full name, reached as the configuration reaches its instance.
func (mgr *Manager) placeOf(name, profile string) (config.Table, error) {
	if name == mgr.cfg.Target.Name() {
		return mgr.cfg.Target, nil
	}
	parts := strings.Split(name, "/")
	if len(parts) != 6 {
		return config.Table{}, fmt.Errorf("the log names the target %q, which is no table", name)
	}
	t := config.Table{Project: parts[1], Instance: parts[3], Table: parts[5], Endpoint: mgr.cfg.Source.Endpoint}
	for _, known := range []config.Table{mgr.cfg.Source, mgr.cfg.Target} {
		if known.InstanceName() == t.InstanceName() {
			t.Endpoint = known.Endpoint
			t.AppProfile = known.AppProfile
		}
	}
	t.AppProfile = cmp.Or(profile, t.AppProfile)
	t.BatchAppProfile = t.AppProfile
	return t, nil
}

// withTarget calls do with a manager that differs from mgr only in its target, and in renaming no family.
func (mgr *Manager) withTarget(ctx context.Context, target config.Table, do func(*Manager) error) error {
	if target == mgr.cfg.Target && mgr.m.Mapper.Names == nil {
		return do(mgr)
	}
	cfg := mgr.cfg
	cfg.Target = target
	cfg.Rename = config.Rename{}
	m, err := protocol.Open(ctx, cfg, tables.Serving)
	if err != nil {
		return err
	}
	m.Tables.Control.Accept(control.AnyDefinition)
	other := NewManager(m.Config, m)
	return errors.Join(do(other), other.Close(), m.Close(ctx))
}

// readOldTarget reads the target that has yet to be cleared, or else the one in use. It fails if that shows the log
// to be out of date.
func (mgr *Manager) readOldTarget(ctx context.Context, state *log.State) (*oldTarget, error) {
	left := log.Leftover{Table: state.Identity.Target, Profile: state.Routes[tenants.TargetTable].Profile}
	if state.Leftover != nil {
		left = *state.Leftover
	}
	old, err := mgr.readLeftover(ctx, left)
	if err == nil {
		err = mgr.checkClaimedTarget(ctx, old, state)
	}
	if err != nil {
		return nil, err
	}
	if state.Leftover == nil {
		old.plan(state.Footprint, state)
	}
	if old.marker == nil {
		return old, nil
	}
	old.foreign = old.marker.Identity.ID != state.Identity.ID
	if old.foreign {
		return old, nil
	}
	mgr.control.Expect(old.marker.Log)
	if state, err = mgr.control.State(ctx); err == nil && old.marker.Finished() && !state.Finished() {
		err = fmt.Errorf("%w: the migration to %s has finished", control.ErrOldLog, old.Table)
	}
	return old, err
}

func (mgr *Manager) readLeftover(ctx context.Context, left log.Leftover) (old *oldTarget, err error) {
	old = &oldTarget{Leftover: left}
	if old.place, err = mgr.placeOf(left.Table, left.Profile); err != nil {
		return nil, err
	}
	table, err := mgr.describeStored(ctx, old.place)
	if err != nil || table == nil {
		return old, err
	}
	old.protected = table.DeletionProtection
	if old.schema, err = schemaOf(table); err != nil {
		return nil, err
	}
	err = mgr.withTarget(ctx, old.place, func(at *Manager) (err error) {
		if old.marker, err = at.m.Pairing.ReadMarker(ctx, at.m.Tables.Target); err != nil {
			return err
		}
		first, err := at.m.Pairing.FirstFamily(ctx)
		old.hasRows = first != ""
		return err
	})
	if grpcstatus.Code(err) == codes.NotFound { // another process has just deleted it
		old.schema = nil
		return old, nil
	}
	old.foreign = old.marker != nil || (old.hasRows && old.schema.Family(meta.Family) == nil)
	return old, err
}

// plan works out what in the table is the migration's.
func (old *oldTarget) plan(footprint log.Footprint, state *log.State) {
	var live row.Schema
	if old.schema != nil {
		live = *old.schema
	}
	written := slices.Concat(absent(state.Schema, row.Schema{}), state.Dropped)
	written = slices.DeleteFunc(written, func(name string) bool { return slices.Contains(footprint.Spared, name) })
	written = slices.Concat(storedNames(loggedNames(state), written), footprint.Written, []string{meta.Family})
	if footprint.Written == nil { // begun by an earlier release, so only the layout's kind tells
		switch kind, _, _ := strings.Cut(state.Identity.Layout, " "); {
		case kind == "copy", kind == "pack" && state.LayoutVersion > 1:
		case kind == "pack":
			written = []string{"p", meta.Family}
		default:
			written = append(absent(live, row.Schema{}), meta.Family)
		}
	}
	slices.Sort(written)
	old.Written = slices.Compact(written)
	old.Protected = old.protected
	old.Origin = footprint.Target
	if !old.Origin.Known() {
		old.Origin.Families = slices.DeleteFunc(slices.Clone(live.Families), func(f row.Family) bool {
			return f.Name == meta.Family
		})
	}
}

// refuseIfFinished refuses a target that may be the only copy of its rows, whatever the log says.
func (old *oldTarget) refuseIfFinished() error {
	if !old.foreign || old.marker != nil {
		return nil
	}
	return refusePairing("if this migration has finished, use that table; if the table is somebody else's, move it away",
		"the target %s holds rows and is part of no migration, so the control table may be out of date", old.Table)
}

// mayClear refuses, before the migration is stopped, a target whose clearing would lose rows that are not its own.
func (mgr *Manager) mayClear(ctx context.Context, old *oldTarget, state *log.State) error {
	if state.Stopped() {
		return nil
	}
	if err := old.refuseIfFinished(); err != nil || old.Origin.Made || old.foreign || !old.hasRows {
		return err
	}
	strangers, err := mgr.sampleStrangers(ctx, old, state.Identity.Layout)
	if err != nil || len(strangers) == 0 {
		return err
	}
	return refusePairing("move those rows to another table or family, or delete them",
		"the families that are to be cleared in %s hold rows that the migration did not write, such as %s",
		old.Table, text.Some(strangers))
}

// sampleStrangers returns sampled keys, in the migration's families, that the layout of that fingerprint cannot
// have made. A layout of the user's own may make any key.
func (mgr *Manager) sampleStrangers(ctx context.Context, old *oldTarget, layout string) (found []string, err error) {
	var kind, sourceKey, targetKey string
	_, _ = fmt.Sscanf(layout, "%s %q -> %q", &kind, &sourceKey, &targetKey) // what it cannot read fails below
	template, unreadable := keys.Parse(targetKey)
	if unreadable != nil || (kind != "copy" && kind != "pack") {
		return nil, nil //nolint:nilerr // there is nothing to judge the keys by
	}
	isStranger := func(r row.Row) (string, bool) {
		cleared := slices.ContainsFunc(r.Cells, func(c row.Cell) bool { return slices.Contains(old.Written, c.Family) })
		return r.Key, cleared && !template.Fits(r.Key)
	}
	err = mgr.withTarget(ctx, old.place, func(at *Manager) (err error) {
		everyFamily := bt.Chain(meta.Data, bt.Latest, bt.StripValue)
		found, err = at.m.Tables.SampleKeys(ctx, at.m.Tables.Target, []row.Range{{}}, everyFamily, isStranger)
		return err
	})
	return found, err
}

// others lists the families that somebody else has given the table.
func (old *oldTarget) others() []string {
	if old.schema == nil {
		return nil
	}
	return slices.DeleteFunc(absent(*old.schema, row.Schema{}), func(name string) bool {
		return slices.Contains(old.Written, name)
	})
}

// deletable reports whether the whole table is the migration's.
func (old *oldTarget) deletable() bool {
	return old.Origin.Made && !old.foreign && len(old.others()) == 0
}

// clearing says in words how the table is cleared, and why it stays if it does. reused means that it is still
// the target.
func (old *oldTarget) clearing(reused bool) (what, stays string) {
	what = "remove the migration's cells from " + old.Table
	switch {
	case old.schema == nil:
		return "find that " + old.Table + " is already gone", ""
	case old.foreign:
		return "leave " + old.Table + " alone", "it is no longer the table that this migration wrote to"
	case reused:
		return what, ""
	case old.deletable():
		return "delete table " + old.Table, ""
	case old.Origin.Made:
		return what, "somebody has given it the family " + strings.Join(old.others(), ", ")
	case old.Origin.Existed:
		return what, "it existed before the migration"
	}
	return what, unrecorded
}

const unrecorded = "an earlier release began the migration, and did not record whether it created the table; " +
	"delete it yourself if it did"
