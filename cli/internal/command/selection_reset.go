package command

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// resolveForReset picks the tenants to clear. Those that were rolled back are the very ones that have
// rows to clear, so selectors include them. It says whose rows stay in the target.
func (s *selection) resolveForReset(ctx context.Context, d *cutover.Driver, args []string) (selected, error) {
	cameBack := func(everyone log.Standing) bool { return everyone.MoveSeq > 0 }
	picked, err := s.resolve(ctx, d, args, selectOptions{IncludeParked: true, Everyone: cameBack})
	if err != nil {
		return picked, err
	}
	state, err := d.State(ctx)
	if err != nil {
		return picked, err
	}
	if picked.Listed {
		s.noteLeftByEveryone(state, picked.Names)
		return picked, nil
	}
	var pending, moving []string
	for _, name := range picked.Names {
		if underWay(state.Of(name)) {
			moving = append(moving, name)
		} else {
			pending = append(pending, name)
		}
	}
	if len(pending) == 0 {
		return picked, nil // the job refuses them, and says how to roll them back
	}
	if len(moving) > 0 {
		s.a.notef("Not pending, so their rows stay in the target: %s", text.Some(moving))
	}
	picked.Names = pending
	return picked, nil
}

// noteLeftByEveryone warns that '*' does not stand for the tenants that were rolled back by name.
func (s *selection) noteLeftByEveryone(state *log.State, names []string) {
	if !slices.Contains(names, tenants.Everyone) {
		return
	}
	left := slices.DeleteFunc(state.Named(), func(name string) bool {
		_, picked := slices.BinarySearch(names, name)
		return picked || underWay(state.Of(name)) || state.Of(name).MoveSeq == 0
	})
	if len(left) > 0 {
		s.a.notef("'*' does not include %s, which the log names. To clear every pending tenant: %s",
			text.Some(left), s.a.suggest("migratectl reset --all"))
	}
}
