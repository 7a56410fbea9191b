package finished

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// stored returns the families that Bigtable has, without the meta family.
func (t *Table) stored(ctx context.Context) (row.Schema, error) {
	schema, err := t.admin.Schema(ctx)
	schema.Families = slices.DeleteFunc(schema.Families, func(f row.Family) bool { return f.Name == meta.Family })
	return schema, err
}

// storing returns the families that Bigtable needs in order to store the application's.
func (t *Table) storing(schema row.Schema) (row.Schema, error) {
	shape, err := t.m.Mapper.NewShape(schema)
	if err != nil {
		return row.Schema{}, fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	return shape.Target, nil
}

// absent lists the families of from that in lacks.
func absent(from, in row.Schema) (names []string) {
	for _, f := range from.Families {
		if in.Family(f.Name) == nil {
			names = append(names, f.Name)
		}
	}
	return names
}

// operation is one call to the admin API.
type operation struct {
	what string
	do   func(context.Context) error
	// removes means that the table loses data by it.
	removes bool
}

// widening returns what would make a table that has some families keep all that others do as well.
func (t *Table) widening(have, want row.Schema) (ops []operation, err error) {
	for _, f := range want.Families {
		switch old := have.Family(f.Name); {
		case old == nil:
			add := func(ctx context.Context) error { return t.admin.AddFamily(ctx, f) }
			ops = append(ops, operation{what: "lacks family " + f.Name, do: add})
		case old.Aggregate != f.Aggregate || !slices.Equal(old.ValueType, f.ValueType):
			return nil, fmt.Errorf("%w: family %s of %s has another value type than the layout needs",
				config.ErrInvalid, f.Name, t.cfg.Target.Name())
		case eval.KeepsMore(f.GC, old.GC):
			if eval.KeepsMore(old.GC, f.GC) {
				f.GC = row.GCRule{Intersection: []row.GCRule{old.GC, f.GC}}
			}
			set := func(ctx context.Context) error { return t.admin.SetGC(ctx, f) }
			what := fmt.Sprintf("collects cells of family %s too soon, by the rule %s", f.Name, FormatRule(old.GC))
			ops = append(ops, operation{what: what, do: set})
		}
	}
	return ops, nil
}

// narrowing returns what would give a widened table just the rules of want, and drop the named families.
func (t *Table) narrowing(have, want row.Schema, drop []string) (ops []operation) {
	for _, f := range want.Families {
		if old := have.Family(f.Name); old != nil && !reflect.DeepEqual(old.GC, f.GC) {
			set := func(ctx context.Context) error { return t.admin.SetGC(ctx, f) }
			what := fmt.Sprintf("has the rule %s for family %s, not %s", FormatRule(old.GC), f.Name, FormatRule(f.GC))
			ops = append(ops, operation{what: what, do: set, removes: eval.KeepsMore(old.GC, f.GC)})
		}
	}
	for _, name := range drop {
		if have.Family(name) != nil {
			drop := func(ctx context.Context) error { return t.admin.DropFamily(ctx, name) }
			ops = append(ops, operation{what: "still has family " + name, do: drop, removes: true})
		}
	}
	return ops
}

// drift is how the families that Bigtable has differ from those that store the application's.
type drift struct {
	// short loses data or fails requests, and excess only keeps data for too long.
	short, excess []operation
	// foreign lists families that the layout does not use.
	foreign []string
}

func (t *Table) drift(ctx context.Context, schema row.Schema) (d drift, err error) {
	have, err := t.stored(ctx)
	if err != nil {
		return d, err
	}
	want, err := t.storing(schema)
	if err != nil {
		return d, err
	}
	d.excess = slices.DeleteFunc(t.narrowing(have, want, nil), func(op operation) bool { return !op.removes })
	d.foreign = absent(have, want)
	d.short, err = t.widening(have, want)
	return d, err
}
