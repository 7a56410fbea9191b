package cutover

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// A change of the source's families takes two entries. After the first, members clear new families with
// their row, hide dropped ones and apply the new GC rules. The second follows when all have done so and
// their older syncs have landed: only then is anything copied into a new family, which a member that did
// not know it would leave behind, and only a sweep that begins after it proves anything.

// planSchema returns what would make the log and the target agree with the source's families.
func (s *site) planSchema() ([]action, error) {
	logged, err := s.m.Mapper.NewShape(s.state.Schema)
	if err != nil {
		return nil, err
	}
	revived := slices.DeleteFunc(slices.Clone(s.state.Dropped), func(name string) bool { return s.shape.Kept.Family(name) == nil })
	if err := s.mayRevive(revived); err != nil {
		return nil, err
	}
	if stale := s.leftovers(s.state.Families); len(revived) > 0 && len(stale) > 0 {
		end := s.endChange(stale) // their old cells must go before the name is used again
		end.partial = true
		return []action{end}, nil
	}
	fresh, repairs, err := s.planFamilies(logged)
	if err != nil {
		return nil, err
	}
	changes := compareSchemas(s.state.Schema, s.shape.Source)
	after := s.state.Families
	after.Schema = s.shape.Source
	after.Dropped = slices.DeleteFunc(slices.Clone(after.Dropped), func(name string) bool { return after.Schema.Family(name) != nil })
	after.Dropped = append(after.Dropped, absent(s.state.Schema, s.shape.Source)...)
	stale := s.leftovers(after)
	if len(changes)+len(repairs)+len(stale) == 0 && !s.state.Changing {
		return fresh, nil
	}
	begin := s.beginChange(changes, s.lostCells(logged) || len(revived) > 0)
	begin.removes = len(absent(logged.Kept, s.shape.Kept))+len(eval.FamiliesKeepingMore(logged.Kept, s.shape.Kept)) > 0
	end := s.endChange(stale)
	// What becomes of an excluded family is nothing to the target.
	begin.optional = len(compareSchemas(logged.Kept, s.shape.Kept))+len(repairs)+len(stale) == 0 && !s.state.Changing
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
func (s *site) mayRevive(names []string) error {
	reading := tenantsAt(s.state, tenants.RungSwitchRead, tenants.RungFinished)
	if len(names) == 0 || len(reading) == 0 || s.m.Mapper.Layout.Native() {
		return nil
	}
	return &tenants.Refusal{
		Gate: "schema", Tenants: reading,
		Reason: fmt.Sprintf("family %s was dropped and created again, and the cells that it once had would come back from the target", names[0]),
		Next:   "give the new family another name; if no tenant is at stop-write, you can instead roll back to verify",
	}
}

// leftovers lists the target's families that held nothing but dropped ones.
func (s *site) leftovers(families log.Families) []string {
	once := row.Schema{Families: slices.Clone(families.Schema.Families)}
	for _, name := range families.Dropped {
		once.Families = append(once.Families, row.Family{Name: name})
	}
	slices.SortFunc(once.Families, func(a, b row.Family) int { return strings.Compare(a.Name, b.Name) })
	before, errBefore := s.m.Mapper.NewShape(once)
	now, errNow := s.m.Mapper.NewShape(families.Schema)
	if errBefore != nil || errNow != nil { // a layout that cannot say keeps its families
		return nil
	}
	return slices.DeleteFunc(absent(before.Target, now.Target), func(name string) bool { return s.target.Family(name) == nil })
}

// planFamilies returns the changes to the target: families that no member knows yet, and all others.
func (s *site) planFamilies(logged *mapper.Shape) (fresh, repairs []action, err error) {
	for _, f := range withMeta(s.shape.Target).Families {
		actions, err := s.planTable(s.cfg.Target, s.target, row.Schema{Families: []row.Family{f}, Micros: s.shape.Target.Micros})
		if err != nil {
			return nil, nil, err
		}
		if s.target.Family(f.Name) == nil && logged.Target.Family(f.Name) == nil {
			fresh = append(fresh, actions...)
		} else {
			repairs = append(repairs, actions...)
		}
	}
	return fresh, repairs, nil
}

// lostCells reports whether the target may have lost cells, through a change made to it directly.
func (s *site) lostCells(logged *mapper.Shape) bool {
	gone := slices.ContainsFunc(absent(logged.Target, *s.target), func(name string) bool { return s.shape.Target.Family(name) != nil })
	return gone || len(eval.FamiliesKeepingMore(withMeta(logged.Target), *s.target)) > 0
}

func (s *site) beginChange(changes []string, voids bool) action {
	schema := s.shape.Source
	what := "record a change of the target's families in the log"
	if len(changes) > 0 {
		what = "record the source's changed families in the log (" + strings.Join(changes, ", ") + ")"
	}
	if voids || len(eval.FamiliesKeepingMore(schema, s.state.Schema)) > 0 {
		what += ", which voids every sweep"
	}
	return action{what: what, do: func(ctx context.Context) error {
		if dropped := absent(s.m.Mapper.Rules.Schema(s.state.Schema), schema); len(dropped) > 0 {
			if err := s.upgrade(ctx, "hiding the dropped family "+dropped[0]); err != nil {
				return err
			}
		}
		_, err := s.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			unknown := slices.DeleteFunc(slices.Clone(state.NewFamilies), func(name string) bool { return schema.Family(name) == nil })
			return &log.Entry{
				Kind: log.KindSchema, Schema: &schema, NewFamilies: append(unknown, absent(schema, state.Schema)...),
				Changing: true, Voids: voids,
			}, nil
		})
		if err != nil {
			return err
		}
		return s.m.Pairing.Record(ctx)
	}}
}

// endChange waits for the members, drops the target's stale families, and appends the second entry.
func (s *site) endChange(stale []string) action {
	what := "wait until every member has followed"
	if len(stale) > 0 {
		what += fmt.Sprintf(", and drop family %s from %s", strings.Join(stale, ", "), s.cfg.Target.Table)
	}
	return action{what: what, removes: len(stale) > 0, do: func(ctx context.Context) error {
		begun, err := s.State(ctx)
		if err != nil {
			return err
		}
		if err := s.strictly(ctx, begun.SchemaSeq, "the changed families"); err != nil {
			return err
		}
		// Syncs are not in flight for an acknowledgement, but none outlives this.
		if err := bt.Sleep(ctx, s.cfg.Timing.Settle()); err != nil {
			return err
		}
		if err := s.dropFamilies(ctx, begun, stale); err != nil {
			return err
		}
		ended, err := s.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			if state.SchemaSeq != begun.SchemaSeq {
				return nil, overtaken(state)
			}
			return &log.Entry{Kind: log.KindSchema, Schema: &state.Schema, Voids: state.Voiding}, nil
		})
		if err != nil {
			return err
		}
		if err := s.m.Pairing.Record(ctx); err != nil {
			return err
		}
		return s.control.Await(ctx, ended.SchemaSeq, s.cfg.Now())
	}}
}

// overtaken is the outcome of an init that another has passed. That one may have done all of its work.
func overtaken(state *log.State) error {
	if !state.Changing {
		return nil
	}
	return &tenants.Refusal{Gate: "schema", Reason: "another init is changing the families", Next: "migratectl init, once that has ended"}
}

func (s *site) dropFamilies(ctx context.Context, begun *log.State, names []string) error {
	for _, name := range names {
		state, err := s.State(ctx)
		if err != nil || state.SchemaSeq != begun.SchemaSeq { // the name may be in use again
			return err
		}
		if err := s.admin(ctx, s.cfg.Target, func(a *bt.TableAdmin) error { return a.DropProtectedFamily(ctx, name) }); err != nil {
			return err
		}
	}
	return nil
}
