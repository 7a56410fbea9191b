package setup

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// A change of the source's families takes two entries. After the first, members clear new families with
// their row, hide dropped ones and apply the new GC rules. The second follows when all have done so and
// their older syncs have landed: only then is anything copied into a new family, which a member that did
// not know it would leave behind, and only a sweep that begins after it proves anything.

// schemaActions returns what would make the log and the target agree with the source's families.
func (lt *liveTables) schemaActions() ([]action, error) {
	logged, err := lt.m.Mapper.NewShape(lt.state.Schema)
	if err != nil {
		return nil, err
	}
	revived := presentIn(&lt.shape.Kept, lt.state.Dropped)
	if err := lt.mayRevive(revived); err != nil {
		return nil, err
	}
	if stale := lt.leftovers(lt.state.Families); len(revived) > 0 && len(stale) > 0 {
		end := lt.endChange(stale) // their old cells must go before the name is used again
		end.partial = true
		return []action{end}, nil
	}
	fresh, repairs, err := lt.familyActions(logged)
	if err != nil {
		return nil, err
	}
	changes := compareSchemas(lt.state.Schema, lt.shape.Source)
	after := lt.state.Families
	after.Schema = lt.shape.Source
	after.Dropped = slices.DeleteFunc(slices.Clone(after.Dropped), func(name string) bool {
		return after.Schema.Family(name) != nil
	})
	after.Dropped = append(after.Dropped, absent(lt.state.Schema, lt.shape.Source)...)
	stale := lt.leftovers(after)
	if len(changes)+len(repairs)+len(stale) == 0 && !lt.state.Changing {
		return fresh, nil
	}
	begin := lt.beginChange(changes, lt.lostCells(logged) || len(revived) > 0)
	begin.removes = len(absent(logged.Kept, lt.shape.Kept))+len(eval.FamiliesKeepingMore(logged.Kept, lt.shape.Kept)) > 0
	end := lt.endChange(stale)
	// What becomes of an excluded family is nothing to the target.
	begin.optional = len(compareSchemas(logged.Kept, lt.shape.Kept))+len(repairs)+len(stale) == 0 && !lt.state.Changing
	end.optional = begin.optional
	return slices.Concat(fresh, []action{begin}, repairs, []action{end}), nil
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

// presentIn returns those of names that are families of schema.
func presentIn(schema *row.Schema, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return schema.Family(name) == nil })
}

// compareSchemas says in words how the source's families have changed.
func compareSchemas(was, is row.Schema) (changes []string) {
	for _, f := range is.Families {
		switch old := was.Family(f.Name); {
		case old == nil:
			changes = append(changes, f.Name+" is new")
		case !reflect.DeepEqual(old.GC, f.GC):
			changes = append(changes, f.Name+" has another GC rule")
		case !reflect.DeepEqual(*old, f):
			changes = append(changes, f.Name+" has another type")
		}
	}
	for _, name := range absent(was, is) {
		changes = append(changes, name+" was dropped")
	}
	if was.Micros != is.Micros {
		changes = append(changes, "the timestamps have another granularity")
	}
	return changes
}

// mayRevive refuses to take a dropped family back where its old cells lie inside others, and would be read.
func (lt *liveTables) mayRevive(names []string) error {
	reading := pick.Between(lt.state, tenants.RungSwitchRead, tenants.RungFinished)
	if len(names) == 0 || len(reading) == 0 || lt.m.Mapper.Layout.Native() || lt.shape.ByFamily {
		return nil
	}
	return &tenants.Refusal{
		Gate: "schema", Tenants: reading,
		Reason: fmt.Sprintf("family %s was dropped and created again, "+
			"and the cells that it once had would come back from the target", names[0]),
		Next: "give the new family another name; if no tenant is at stop-write, you can instead roll back to verify",
	}
}

// leftovers lists the target's families that held nothing but dropped ones.
func (lt *liveTables) leftovers(families log.Families) []string {
	once := row.Schema{Families: slices.Clone(families.Schema.Families)}
	for _, name := range families.Dropped {
		once.Families = append(once.Families, row.Family{Name: name})
	}
	slices.SortFunc(once.Families, func(a, b row.Family) int { return strings.Compare(a.Name, b.Name) })
	before, errBefore := lt.m.Mapper.NewShape(once)
	now, errNow := lt.m.Mapper.NewShape(families.Schema)
	if errBefore != nil || errNow != nil { // a layout that cannot say keeps its families
		return nil
	}
	return presentIn(lt.target, absent(before.Target, now.Target))
}

// familyActions returns the changes to the target: families that no member knows yet, and all others.
func (lt *liveTables) familyActions(logged *mapper.Shape) (fresh, repairs []action, err error) {
	for _, f := range withMeta(lt.shape.Target).Families {
		want := row.Schema{Families: []row.Family{f}, Micros: lt.shape.Target.Micros}
		actions, err := lt.tableActions(lt.cfg.Target, lt.target, want)
		if err != nil {
			return nil, nil, err
		}
		if lt.target.Family(f.Name) == nil && logged.Target.Family(f.Name) == nil {
			fresh = append(fresh, actions...)
		} else {
			repairs = append(repairs, actions...)
		}
	}
	return fresh, repairs, nil
}

// lostCells reports whether the target may have lost cells, through a change made to it directly.
func (lt *liveTables) lostCells(logged *mapper.Shape) bool {
	gone := len(presentIn(&lt.shape.Target, absent(logged.Target, *lt.target))) > 0
	return gone || len(eval.FamiliesKeepingMore(withMeta(logged.Target), *lt.target)) > 0
}

func (lt *liveTables) beginChange(changes []string, voids bool) action {
	schema := lt.shape.Source
	what := "record a change of the target's families in the log"
	if len(changes) > 0 {
		what = "record the source's changed families in the log (" + strings.Join(changes, ", ") + ")"
	}
	if voids || len(eval.FamiliesKeepingMore(schema, lt.state.Schema)) > 0 {
		what += ", which voids every sweep"
	}
	return action{what: what, do: func(ctx context.Context) error {
		if dropped := absent(lt.m.Mapper.Rules.Schema(lt.state.Schema), schema); len(dropped) > 0 {
			if err := lt.Upgrade(ctx, log.Protocol2, "hiding the dropped family "+dropped[0]); err != nil {
				return err
			}
		}
		_, err := lt.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			unknown := presentIn(&schema, state.NewFamilies)
			return &log.Entry{
				Kind: log.KindSchema, Schema: &schema, NewFamilies: append(unknown, absent(schema, state.Schema)...),
				Changing: true, Voids: voids,
			}, nil
		})
		if err != nil {
			return err
		}
		return lt.m.Pairing.Record(ctx)
	}}
}

// endChange waits for the members, drops the target's stale families, and appends the second entry.
func (lt *liveTables) endChange(stale []string) action {
	what := "wait until every member has followed"
	if len(stale) > 0 {
		stored := storedNames(lt.m.Mapper.Names, stale)
		what += fmt.Sprintf(", and drop family %s from %s", strings.Join(stored, ", "), lt.cfg.Target.Table)
	}
	return action{what: what, removes: len(stale) > 0, do: func(ctx context.Context) error {
		begun, err := lt.control.State(ctx)
		if err != nil {
			return err
		}
		if err := fleet.AwaitAll(ctx, lt.cfg, lt.control, begun.SchemaSeq, "the changed families"); err != nil {
			return err
		}
		// Syncs are not in flight for an acknowledgement, but none outlives this.
		if err := lt.control.Settle(ctx); err != nil {
			return err
		}
		if err := lt.dropFamilies(ctx, begun, stale); err != nil {
			return err
		}
		ended, err := lt.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			if state.SchemaSeq != begun.SchemaSeq {
				return nil, lt.overtaken(state)
			}
			return &log.Entry{Kind: log.KindSchema, Schema: &state.Schema, Voids: state.Voiding}, nil
		})
		if err != nil {
			return err
		}
		if err := lt.m.Pairing.Record(ctx); err != nil {
			return err
		}
		return lt.control.Await(ctx, ended.SchemaSeq, lt.cfg.Now())
	}}
}

// overtaken is the outcome of an init that another has passed. That one may have done all of its work.
func (mgr *Manager) overtaken(state *log.State) error {
	if !state.Changing {
		return nil
	}
	return &tenants.Refusal{
		Gate: "schema", Reason: "another init is changing the families",
		Next: suggest.Init.Line(mgr.cfg) + ", once that has ended",
	}
}

func (lt *liveTables) dropFamilies(ctx context.Context, begun *log.State, names []string) error {
	for _, name := range names {
		state, err := lt.control.State(ctx)
		if err != nil || state.SchemaSeq != begun.SchemaSeq { // the name may be in use again
			return err
		}
		drop := func(a *bt.TableAdmin) error { return a.DropProtectedFamily(ctx, name) }
		if err := lt.admin(ctx, lt.cfg.Target, drop); err != nil {
			return err
		}
	}
	return nil
}
