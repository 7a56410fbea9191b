package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/tenants"
)

// Selector says which tenants are meant. Names and FromFile give the tenants to start from, or else
// those are all the known ones. Stages, Percent and Except narrow them down.
type Selector struct {
	// Names are taken even if they are held, rolled back or skipped. Those in FromFile are not special.
	Names, FromFile []string
	// All asks for every known tenant, so that a list that is empty by mistake does not.
	All bool
	// Stages keeps the tenants that are in one of them.
	Stages []tenants.Stage
	// Percent keeps a stable share of the tenants. A larger one includes a smaller.
	Percent float64
	// Except leaves tenants out. A value that is no tenant's name is split at its commas.
	Except []string
	// WholeExcept keeps each value of Except whole, as a binary name may hold a comma's byte.
	WholeExcept bool
	For         Purpose
	// OnNote is given a sentence for the operator about whatever is left out that they may not expect.
	OnNote func(string)
}

// Selection is the tenants that a [Selector] picks.
type Selection struct {
	// Tenants is sorted by name, with no repeats.
	Tenants []Tenant
	// Finished means that the migration has finished, so that none of them can change any more.
	Finished bool
}

// Names returns the tenants' names, sorted.
func (s Selection) Names() (names []string) {
	for _, t := range s.Tenants {
		names = append(names, t.Name)
	}
	return names
}

// Select returns the tenants that sel picks, which may be none. It reads the source only if it needs
// all tenants and no list is stored, and then for a few seconds at most. It returns a
// [*tenants.Refusal] if a tenant in sel.Except would go along with [tenants.Everyone] all the same.
func Select(ctx context.Context, cfg config.Config, sel Selector) (Selection, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return Selection{}, err
	}
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil {
		return Selection{}, err
	}
	given, err := checked(resolver, slices.Concat(sel.Names, sel.FromFile))
	if err != nil {
		return Selection{}, err
	}
	if err := sel.check(given); err != nil {
		return Selection{}, err
	}
	c, state, err := open(ctx, cfg)
	if err != nil {
		return Selection{}, err
	}
	defer c.Close()
	s := &selecting{Selector: sel, control: c, state: state, wholeTable: resolver.Whole()}
	names, err := s.pick(ctx, given)
	if err != nil {
		return Selection{}, err
	}
	picked := Selection{Finished: state.Finished()}
	for _, name := range names {
		picked.Tenants = append(picked.Tenants, tenantIn(state, name))
	}
	return picked, nil
}

func (sel Selector) check(given []string) error {
	for _, stage := range sel.Stages {
		if _, err := tenants.ParseStage(string(stage)); err != nil {
			return badRequest{err}
		}
	}
	switch {
	case !(sel.Percent >= 0 && sel.Percent <= 100):
		return badRequestf("a percentage is between 0 and 100, not %v", sel.Percent)
	case sel.Percent > 0 && has(given, tenants.Everyone):
		return badRequestf("'*' moves as one, so --percent cannot take a part of it: leave '*' out")
	case sel.All && len(given) > 0:
		return badRequestf("a selector of all tenants does not go with names")
	case !sel.All && len(given) == 0 && len(sel.Stages) == 0 && sel.Percent == 0:
		return badRequestf("name at least one tenant, or select all, a stage or a percentage")
	}
	return nil
}

// admits reports whether tenants at a stage can be selected.
func (sel Selector) admits(stage tenants.Stage) bool {
	return len(sel.Stages) == 0 || slices.Contains(sel.Stages, stage)
}

func (sel Selector) notef(format string, args ...any) {
	if sel.OnNote != nil {
		sel.OnNote(fmt.Sprintf(format, args...))
	}
}

// selecting is one call of [Select]. All its lists of names are sorted.
type selecting struct {
	Selector
	control    *control.Control
	state      *log.State
	wholeTable bool // the keys hold no tenant
}

func (s *selecting) pick(ctx context.Context, names []string) (_ []string, err error) {
	given := len(names) > 0
	if !given {
		names, err = s.known(ctx)
		if err != nil {
			return nil, err
		}
	}
	except := s.exceptions(names)
	names = slices.DeleteFunc(names, func(name string) bool {
		beyond := s.Percent > 0 && roster.Place(s.state.Identity.Name, name) >= s.Percent
		return beyond || except[name] || !s.admits(s.state.Rung(name).Stage())
	})
	if s.For == ForAdvance {
		names = s.passParked(names)
	}
	if s.wholeTable && len(names) == 0 {
		s.notef("The keys hold no tenant, so the table moves as a whole: name '*'.")
	}
	if err := s.checkFollowers(names, except); err != nil {
		return nil, err
	}
	switch {
	case s.For == ForReset && given:
		s.noteLeftByEveryone(names)
	case s.For == ForReset:
		names = s.keepPending(names)
	}
	return names, nil
}

// known returns the tenants to start from when none is given.
func (s *selecting) known(ctx context.Context) ([]string, error) {
	// Tenants that the log does not name stand where '*' does. Where that rules them out, or '*' stands
	// in for them, the log is enough; above all, a rollback should not wait for a scan.
	everyone := s.state.Of(tenants.Everyone)
	standsIn, wanted := s.For.everyone(everyone)
	if !s.admits(everyone.Stage()) || (standsIn && !wanted) {
		return s.state.Named(), nil
	}
	if standsIn && s.canTakeEveryone() {
		names := append(s.state.Named(), tenants.Everyone)
		slices.Sort(names)
		return slices.Compact(names), nil
	}
	if !s.For.onlyLooks() && underWay(everyone) && !s.state.Finished() {
		s.notef("'*' is at %s and is not selected: name it to include the tenants that are not known.",
			everyone.Stage())
	}
	list, _, err := roster.LoadOrDiscover(ctx, s.control, protocol.OpenSource)
	if (errors.Is(err, roster.ErrCostly) && s.For.onlyLooks()) || (err != nil && s.For == ForRollback) {
		s.notef("Only tenants that the log names are selected. To know them all, run %s.",
			suggest.Tenants.Line(s.control.Config()))
		return s.state.Named(), nil
	}
	if err != nil {
		return nil, err
	}
	return list.Known(s.state), nil
}

// follows reports whether the log has yet to name a tenant, which so goes wherever '*' does.
func (s *selecting) follows(name string) bool { return s.state.LoggedAs(name) != name }

// canTakeEveryone is false if the selector wants only some of the tenants that follow '*'. A rollback
// that leaves one of those out takes '*' all the same, and is then refused with the way out.
func (s *selecting) canTakeEveryone() bool {
	if s.Percent > 0 {
		return false
	}
	for _, value := range s.Except {
		if value != tenants.Everyone && !s.follows(value) {
			continue
		}
		for _, name := range s.split(value) {
			if name == tenants.Everyone || (s.follows(name) && s.For != ForRollback) {
				return false
			}
		}
	}
	return true
}

// split returns the names in a value of Except that is no known tenant's name.
func (sel Selector) split(value string) []string {
	if sel.WholeExcept {
		return []string{value}
	}
	return strings.Split(value, ",")
}

// exceptions returns the names that Except gives.
func (s *selecting) exceptions(candidates []string) map[string]bool {
	known := func(name string) bool { return has(candidates, name) || !s.follows(name) }
	except := map[string]bool{}
	for _, value := range s.Except {
		names := []string{value}
		if !known(value) {
			names = s.split(value)
		}
		for _, name := range names {
			except[name] = true
			if !known(name) && !has(candidates, tenants.Everyone) {
				s.notef("--except %s leaves nobody out: no such tenant is among those selected.", text.Show(name))
			}
		}
	}
	return except
}

// passParked drops the tenants that are held, rolled back or skipped, unless they are in Names.
func (s *selecting) passParked(names []string) []string {
	var passed []string
	names = slices.DeleteFunc(names, func(name string) bool {
		parked := s.state.Of(name).Parked() && !slices.Contains(s.Names, name)
		if parked {
			passed = append(passed, name)
		}
		return parked
	})
	if len(passed) > 0 {
		s.notef("Passing by %s held, rolled back or skipped: %s", text.Count(len(passed), "tenant"), text.Some(passed))
	}
	return names
}

// checkFollowers refuses to leave out a tenant that would go along with '*' all the same.
func (s *selecting) checkFollowers(names []string, except map[string]bool) error {
	var followers []string
	for name := range except {
		if s.follows(name) {
			followers = append(followers, name)
		}
	}
	if len(followers) == 0 || !has(names, tenants.Everyone) {
		return nil
	}
	slices.Sort(followers)
	return &tenants.Refusal{
		Gate: "except", Tenants: followers, Reason: "it follows '*', and so cannot be left out of it",
		Next: suggest.Hold.For(s.control.Config(), followers) + ", which parts it from '*'",
	}
}
