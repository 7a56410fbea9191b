package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/tenants"
)

// sliceAbove is the largest wave that moves as one unless it says otherwise.
const sliceAbove = 100

// wave is a declared wave with the tenants that fall to it.
type wave struct {
	config.Wave
	// members are in the order of their [roster.Place], whatever their stage.
	members []string
	bytes   int64
	// slice is the most tenants that move together.
	slice int
}

// declared returns the waves of cfg, after the checks that need its key template.
func declared(cfg config.Config) ([]config.Wave, error) {
	resolver, err := tenants.NewResolver(cfg.Key)
	if err != nil {
		return nil, err
	}
	waves := cfg.Rollout.Waves
	switch {
	case len(waves) == 0 && resolver.Whole():
		return []config.Wave{{Name: "table", Rest: true}}, nil
	case len(waves) == 0:
		return nil, fmt.Errorf("%w: rollout.waves declares no wave; "+
			"for instance: rollout: {waves: [{percent: 5}, {rest: true}]}", config.ErrInvalid)
	}
	for _, w := range waves {
		for _, name := range w.Tenants {
			if name == tenants.Everyone {
				return nil, fmt.Errorf("%w: wave %q lists '*', which only a last wave with `rest: true` moves",
					config.ErrInvalid, w.Name)
			}
			if err := resolver.Check(name); err != nil {
				return nil, fmt.Errorf("%w: wave %q: %w", config.ErrInvalid, w.Name, err)
			}
		}
	}
	return waves, nil
}

// assign gives each tenant to the wave that lists it, or else to the first that it fits. It also
// returns the known tenants that fall to none.
func assign(
	cfg config.Config, specs []config.Wave, known *roster.Roster, state *log.State,
) (waves []wave, left []string) {
	waves = make([]wave, len(specs))
	places := map[string]float64{}
	add := func(w *wave, name string) {
		size, _ := known.Size(name)
		w.members = append(w.members, name)
		w.bytes += size
		places[name] = roster.Place(cfg.Name, name)
	}
	for i, spec := range specs {
		waves[i].Wave = spec
		for _, name := range slices.Compact(slices.Sorted(slices.Values(spec.Tenants))) {
			add(&waves[i], name)
		}
	}
	for _, name := range known.Known(state) {
		if _, listed := places[name]; listed {
			continue
		}
		if i := slices.IndexFunc(specs, func(w config.Wave) bool { return fits(w, cfg.Name, name, known) }); i >= 0 {
			add(&waves[i], name)
		} else {
			left = append(left, name)
		}
	}
	for i := range waves {
		w := &waves[i]
		slices.SortStableFunc(w.members, func(a, b string) int { return cmp.Compare(places[a], places[b]) })
		w.slice = sliceSize(w.Wave, len(w.members), cfg.Rollout.MaxInFlight)
	}
	return waves, left
}

// fits reports whether a wave's bounds take in a tenant. One of unknown size fits no bound on size.
func fits(w config.Wave, migration, name string, known *roster.Roster) bool {
	if len(w.Tenants) > 0 || (w.Percent > 0 && roster.Place(migration, name) >= w.Percent) {
		return false
	}
	if w.MinSize == 0 && w.MaxSize == 0 {
		return true
	}
	size, sized := known.Size(name)
	return sized && size >= int64(w.MinSize) && (w.MaxSize == 0 || size <= int64(w.MaxSize))
}

func sliceSize(w config.Wave, members, maxInFlight int) int {
	size := members
	if w.Slice > 0 {
		size = w.Slice
	} else if members > sliceAbove {
		size = (members + 9) / 10
	}
	return max(1, min(size, members, cmp.Or(w.MaxInFlight, maxInFlight, size)))
}

// sort splits the wave's members into those that have yet to reach goal and those that are parked
// short of it. The others are there.
func (w *wave) sort(state *log.State, goal tenants.Rung) (todo, parked []string) {
	for _, name := range w.members {
		switch s := state.Of(name); {
		case s.Rung >= goal:
		case s.Parked():
			parked = append(parked, name)
		default:
			todo = append(todo, name)
		}
	}
	return todo, parked
}

// takesEveryone reports whether the wave has yet to take "*" to goal.
func (w *wave) takesEveryone(state *log.State, goal tenants.Rung) bool {
	s := state.Of(tenants.Everyone)
	return w.Rest && s.Rung < goal && !s.Parked()
}

// nextSlice returns the tenants that move next, sorted. Those that are already under way come
// first and alone, in the order in which they set out, so a rerun finds the slice that it left, and
// that slice's job. Everyone comes last and alone.
func (w *wave) nextSlice(state *log.State, goal tenants.Rung) []string {
	todo, _ := w.sort(state, goal)
	if len(todo) == 0 && w.takesEveryone(state, goal) {
		return []string{tenants.Everyone}
	}
	setOut := func(name string) int64 {
		if goal == tenants.RungStopWrite {
			return state.Of(name).SwitchSeq
		}
		return state.Of(name).ReplicateSeq
	}
	begun := slices.DeleteFunc(slices.Clone(todo), func(name string) bool { return setOut(name) == 0 })
	if len(begun) > 0 {
		slices.SortStableFunc(begun, func(a, b string) int { return cmp.Compare(setOut(a), setOut(b)) })
		todo = begun
	}
	return slices.Sorted(slices.Values(todo[:min(len(todo), w.slice)]))
}
