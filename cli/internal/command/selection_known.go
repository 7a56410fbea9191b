package command

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/tenants"
)

// known returns, sorted, the tenants that selectors start from when no list is given.
func (s *selection) known(
	ctx context.Context, state *log.State, filter roster.Filter, opts selectOptions,
) ([]string, error) {
	// Tenants that the log does not name stand where '*' does. Where that rules them out, or '*' stands
	// in for them, the log is enough; above all, a rollback should not wait for a scan.
	everyone := state.Of(tenants.Everyone)
	if !filter.Admits(everyone.Stage()) || (opts.Everyone != nil && !opts.Everyone(everyone)) {
		return state.Named(), nil
	}
	if opts.Everyone != nil && s.canTakeEveryone(state, opts) {
		return withEveryone(state.Named()), nil
	}
	if !opts.Optional && everyone.Rung > tenants.RungPending && !state.Finished() {
		s.a.notef("'*' is at %s and is not selected: name it to include the tenants that are not known.",
			everyone.Stage())
	}
	c, err := s.a.openControl(ctx)
	if err != nil {
		return nil, err
	}
	list, _, err := roster.LoadOrDiscover(ctx, c)
	if (errors.Is(err, roster.ErrCostly) && opts.Optional) || (err != nil && opts.Urgent) {
		s.a.notef("Only tenants that the log names are selected. To know them all, run %s.",
			s.a.suggest("migratectl tenants"))
		return state.Named(), nil
	}
	if err != nil {
		return nil, err
	}
	return list.Known(state), nil
}

// canTakeEveryone is false if the selectors want only some of the tenants that follow '*'. An urgent
// command that leaves one of those out takes '*' all the same, and is then refused with the way out.
func (s *selection) canTakeEveryone(state *log.State, opts selectOptions) bool {
	if s.percent > 0 {
		return false
	}
	for _, value := range s.except {
		if value != tenants.Everyone && state.Subject(value) == value {
			continue
		}
		for name := range strings.SplitSeq(value, ",") {
			if name == tenants.Everyone || (state.Subject(name) != name && !opts.Urgent) {
				return false
			}
		}
	}
	return true
}

// withEveryone returns names and '*', sorted.
func withEveryone(names []string) []string {
	names = append(names, tenants.Everyone)
	slices.Sort(names)
	return slices.Compact(names)
}

// addAllowUnknown gives the command the flag --allow-unknown.
func (s *selection) addAllowUnknown(allow *bool) {
	s.cmd.Flags().BoolVar(allow, "allow-unknown", false,
		"take a name that nothing knows as it is, such as a tenant with no rows yet")
}
