package setup

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// maxSplits is the most split points that the service takes for a new table.
const maxSplits = 100

// tableActions returns what would make a table, which has the schema have, into want.
func (lt *liveTables) tableActions(t config.Table, have *row.Schema, want row.Schema) (actions []action, err error) {
	isTarget := t == lt.cfg.Target
	if t == lt.cfg.Control && lt.needsSums() {
		want.Families = append(want.Families, control.SumFamily())
	}
	change := func(what string, do func(context.Context, *bt.TableAdmin) error) {
		actions = append(actions, action{what: what, do: func(ctx context.Context) error {
			return lt.admin(ctx, t, func(a *bt.TableAdmin) error { return do(ctx, a) })
		}})
	}
	if have == nil {
		what, settings := lt.settingsFor(t)
		change("create table "+t.Name()+what, func(ctx context.Context, a *bt.TableAdmin) error {
			return lt.create(ctx, a, t, want, settings)
		})
		return actions, nil
	}
	unfit := func(format string, args ...any) error {
		return &tenants.Refusal{
			Gate: "schema", Reason: "table " + t.Name() + " " + fmt.Sprintf(format, args...),
			Next: "name a table that does not exist yet, and init creates it",
		}
	}
	if want.Micros && !have.Micros {
		return nil, unfit("keeps timestamps in milliseconds, and the source in microseconds")
	}
	for _, f := range have.Families {
		// Changing the GC rules of a table that is somebody else's could destroy its data.
		if !isTarget && want.Family(f.Name) == nil {
			return nil, unfit("has a family %q, so it is used for something else", f.Name)
		}
	}
	for _, f := range want.Families {
		name := lt.storedName(t, f.Name)
		switch old := have.Family(f.Name); {
		case old == nil:
			change(fmt.Sprintf("add family %s to %s", name, t.Table), func(ctx context.Context, a *bt.TableAdmin) error {
				return a.AddFamily(ctx, f)
			})
		// Bigtable fills in parts of a type, so only one that was read from it can be compared with another.
		case old.Aggregate != f.Aggregate || (isTarget && !slices.Equal(old.ValueType, f.ValueType)):
			return nil, unfit("has another value type for family %q", name)
		case reflect.DeepEqual(old.GC, f.GC):
		case !isTarget && lt.state == nil && lt.marker == nil:
			return nil, unfit("has its own GC rule for family %q, so it is used for something else", f.Name)
		default:
			what := fmt.Sprintf("set the GC rule of family %s in %s", name, t.Table)
			change(what, func(ctx context.Context, a *bt.TableAdmin) error { return a.SetGC(ctx, f) })
			actions[len(actions)-1].removes = isTarget && eval.KeepsMore(old.GC, f.GC)
		}
	}
	return actions, nil
}

// create creates a table, with its load spread from the start.
func (lt *liveTables) create(
	ctx context.Context, a *bt.TableAdmin, t config.Table, schema row.Schema, settings *adminpb.Table,
) error {
	if t == lt.cfg.Control {
		return a.CreateWith(ctx, schema, nil, settings)
	}
	splits, err := lt.splits(ctx, t == lt.cfg.Target)
	if err != nil {
		return err
	}
	if t != lt.cfg.Target || !lt.m.Mapper.Layout.AnyNative() {
		return a.CreateWith(ctx, schema, splits, settings)
	}
	// A table returns its families in the order of their creation, and a copy's must be the source's.
	seen, err := lt.m.Tables.SampleOrder(ctx, false)
	if err != nil {
		return err
	}
	first := row.Schema{Micros: schema.Micros}
	for _, f := range schema.Families { // other shapes may have families of their own, which need no order
		if f.Name != meta.Family && lt.shape.Source.Family(f.Name) == nil {
			first.Families = append(first.Families, f)
		}
	}
	if err := a.CreateWith(ctx, withMeta(first), splits, settings); err != nil {
		return err
	}
	for _, name := range lt.knownOrder().With(*seen).Families() {
		if f := schema.Family(name); f != nil {
			if err := a.AddFamily(ctx, *f); err != nil {
				return err
			}
		}
	}
	return nil
}

func (lt *liveTables) knownOrder() log.FamilyOrder {
	if lt.state != nil {
		return lt.state.Order
	}
	return log.FamilyOrder{Created: absent(lt.shape.Source, row.Schema{})}
}

// splits returns where the source's split points fall in the target, or else in the journal, so that
// neither a backfill nor an outage of the target begins on a single tablet.
func (lt *liveTables) splits(ctx context.Context, inTarget bool) ([]string, error) {
	samples, err := bt.Retry(ctx, 6*lt.cfg.LiveTiming().WriteTimeout, lt.m.Tables.Source.Samples)
	if err != nil {
		return nil, fmt.Errorf("sample %s: %w", lt.m.Tables.Source.Name, err)
	}
	var keys []string
	for _, sample := range samples {
		switch slot, err := lt.m.Mapper.Layout.Locate(sample.Key); {
		case sample.Key == "":
		case !inTarget || lt.m.Mapper.Layout.Identity(): // a split point need not be a whole key
			keys = append(keys, sample.Key)
		case err == nil:
			keys = append(keys, slot.Row)
		}
	}
	slices.Sort(keys)
	return tables.Spread(slices.Compact(keys), maxSplits), nil
}

func withMeta(target row.Schema) row.Schema {
	target.Families = append(slices.Clone(target.Families), row.Family{Name: meta.Family})
	return target
}
