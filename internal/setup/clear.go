package setup

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// A target is cleared by dropping the families that the migration writes, which takes no scan and leaves all
// others alone. The meta family goes last: until then the table shows whose it is.

// clearer takes the migration out of tables.
type clearer struct {
	*Manager
	// still precedes each change, and returns an error if the tables may be in use again.
	still func(context.Context) error
}

// change makes one change to a table.
func (c clearer) change(ctx context.Context, t config.Table, do func(*bt.TableAdmin, context.Context) error) error {
	if t.Name() == c.cfg.Source.Name() {
		return fmt.Errorf("%s is the source, which is never cleared", t.Name())
	}
	if err := c.still(ctx); err != nil {
		return err
	}
	return c.storedAdmin(ctx, t, func(a *bt.TableAdmin) error { return do(a, ctx) })
}

// protect changes a table's deletion protection from is to want.
func (c clearer) protect(ctx context.Context, t config.Table, is, want bool) error {
	if is == want {
		return nil
	}
	return c.change(ctx, t, func(a *bt.TableAdmin, ctx context.Context) error { return a.Protect(ctx, want) })
}

func (c clearer) dropFamily(ctx context.Context, t config.Table, name string) error {
	return c.change(ctx, t, func(a *bt.TableAdmin, ctx context.Context) error { return a.DropFamily(ctx, name) })
}

// clearTarget deletes the table if that is the migration's and not reused, and otherwise leaves it as init found it.
// order lists families as they are to be created.
func (c clearer) clearTarget(ctx context.Context, old *oldTarget, reused bool, order []string) error {
	switch {
	case old.schema == nil, old.foreign && old.marker != nil:
		return nil
	case old.foreign: // it may be cleared of all but the rows of others, and lack only its protection
		return c.protect(ctx, old.place, old.protected, old.protected || old.Protected)
	}
	if err := c.protect(ctx, old.place, old.protected, false); err != nil {
		return err
	}
	if old.deletable() && !reused {
		return c.change(ctx, old.place, (*bt.TableAdmin).Delete)
	}
	for _, name := range presentIn(old.schema, old.Written) {
		if name == meta.Family {
			continue
		}
		if err := c.dropFamily(ctx, old.place, name); err != nil {
			return err
		}
	}
	for _, f := range inOrder(old.Origin.Families, storedNames(c.m.Mapper.Names, order)) {
		if !slices.Contains(old.Written, f.Name) || f.Name == meta.Family || (reused && !old.Origin.Known()) {
			continue
		}
		add := func(a *bt.TableAdmin, ctx context.Context) error { return a.AddFamily(ctx, f) }
		if err := c.change(ctx, old.place, add); err != nil {
			return err
		}
	}
	if err := c.dropFamily(ctx, old.place, meta.Family); err != nil {
		return err
	}
	return c.protect(ctx, old.place, false, old.Protected)
}

// inOrder returns families sorted by their place in order. Those that have none come first.
func inOrder(families []row.Family, order []string) []row.Family {
	return slices.SortedStableFunc(slices.Values(families), func(a, b row.Family) int {
		return slices.Index(order, a.Name) - slices.Index(order, b.Name)
	})
}

// overtakenAt is the outcome of a command whose amendment or abort another has taken further.
func (mgr *Manager) overtakenAt(verb suggest.Verb) error {
	return &tenants.Refusal{
		Gate: tenants.GateStopped, Reason: "another init or abort is changing the migration",
		Next: verb.Line(mgr.cfg) + ", once that has ended",
	}
}
