package finished

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// Status describes the given tenants, or else those that were skipped, and warns of what [Doctor] finds without
// reading rows. There are no members, jobs or gates to report.
func (t *Table) Status(ctx context.Context, names ...string) (*status.Migration, error) {
	for _, name := range names {
		if err := t.m.Mapper.Tenants.Check(name); err != nil {
			return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
	}
	r, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	describe := func(name string) status.Tenant {
		standing := r.state.Of(name)
		return status.Tenant{ID: name, Stage: standing.Stage(), Skipped: standing.Skipped}
	}
	s := &status.Migration{
		Migration: t.cfg.Name, Source: t.cfg.Source.Name(), Target: t.cfg.Target.Name(), Layout: t.cfg.LayoutKind(),
		Time: t.cfg.Now().UTC(), Finished: true, Everyone: describe(tenants.Everyone),
		Warnings: []string{}, Groups: []status.Group{}, Members: []status.Member{}, Jobs: []status.Job{},
	}
	if r.definition != nil {
		s.Seq = r.definition.Marker.Log.Seq
	}
	if len(names) == 0 {
		names = slices.DeleteFunc(r.state.Named(), func(name string) bool { return !r.state.Of(name).Skipped })
		names = append(names, tenants.Everyone)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		s.Tenants = append(s.Tenants, describe(name))
	}
	for _, stage := range tenants.Stages() {
		count := status.StageCount{Stage: stage}
		for _, tenant := range s.Tenants {
			if tenant.Stage == stage {
				count.Tenants++
			}
		}
		s.Stages = append(s.Stages, count)
	}
	for _, c := range t.examine(ctx, r) {
		if c.Status != status.CheckOK {
			s.Warnings = append(s.Warnings, c.Detail)
		}
	}
	return s, ctx.Err()
}

// Inspect reads the row of one of the application's keys. Its cells have only their Target, and the state "stored".
func (t *Table) Inspect(ctx context.Context, key string) (*status.Inspection, error) {
	if key == "" || len(key) > bt.MaxKey {
		return nil, fmt.Errorf("%w: a row key has 1 to %d bytes, not %d", config.ErrInvalid, bt.MaxKey, len(key))
	}
	r, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	in := &status.Inspection{Key: key, Verdict: compare.AtHome.String(), AtHome: true}
	in.Tenant, in.Fits = t.m.Mapper.Tenants.Of(key)
	if in.Fits {
		in.Stage = r.state.Of(in.Tenant).Stage()
	}
	slot, errSlot := t.m.Mapper.Layout.Locate(key)
	switch {
	case t.m.Mapper.Rules.Key(key):
		return &status.Inspection{Key: key, Fits: in.Fits, Tenant: in.Tenant, Stage: in.Stage, Verdict: "excluded"}, nil
	case errSlot != nil:
		in.Problem = errSlot.Error()
	case in.Fits && r.state.Of(in.Tenant).Skipped:
		in.Problem = "its tenant was skipped"
	}
	if in.Problem != "" {
		in.Verdict = "no-slot"
		in.AtHome = false
		return in, nil
	}
	in.Slot = slot
	query := reader.Query{Read: bt.Read{ReadOptions: t.m.Tables.Patient()}, Finished: true}
	found, err := t.m.Reader.Lookup(ctx, []string{key}, query)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", t.cfg.Target.Name(), err)
	}
	if found[0].Err != nil {
		in.Problem = found[0].Err.Error()
	}
	row.Sort(found[0].Cells)
	for i := range found[0].Cells {
		in.Cells = append(in.Cells, status.CellPair{Target: &found[0].Cells[i], State: "stored"})
	}
	return in, nil
}
