// Package schedule says which tenants a rollout moves together, and when. Package rollout acts on it, and a
// status forecasts from it. Nothing here does any I/O.
//
// A wave shares its scans, as each may read the whole table. Its tenants move in slices between those.
package schedule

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

// Wave is a declared wave with the tenants that fall to it.
type Wave struct {
	Name string
	// Members are in the order of their [roster.Place], whatever their stage.
	Members []string
	Bytes   int64
	// Rest means that [tenants.Everyone] follows them.
	Rest bool
	// Slice is the most tenants that move together.
	Slice int
	// InFlight is the most that may be between pending and switch-read, or zero for any number.
	InFlight int
}

// Declared returns the waves of cfg, after the checks that need its key template.
func Declared(cfg config.Config) ([]config.Wave, error) {
	resolver, err := tenants.ResolverOf(cfg)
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

// NeedRoster reports whether any wave picks its tenants from the stored list.
func NeedRoster(specs []config.Wave) bool {
	return slices.ContainsFunc(specs, func(w config.Wave) bool { return len(w.Tenants) == 0 })
}

// Assign gives each tenant to the wave that lists it, or else to the first that it fits. It also
// returns the known tenants that fall to none.
func Assign(
	cfg config.Config, specs []config.Wave, known *roster.Roster, state *log.State,
) (waves []Wave, left []string) {
	waves = make([]Wave, len(specs))
	places := map[string]float64{}
	add := func(w *Wave, name string) {
		size, _ := known.Size(name)
		w.Members = append(w.Members, name)
		w.Bytes += size
		places[name] = roster.Place(cfg.Name, name)
	}
	for i, spec := range specs {
		waves[i] = Wave{Name: spec.Name, Rest: spec.Rest, InFlight: cmp.Or(spec.MaxInFlight, cfg.Rollout.MaxInFlight)}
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
		slices.SortStableFunc(w.Members, func(a, b string) int { return cmp.Compare(places[a], places[b]) })
		w.Slice = sliceSize(specs[i], len(w.Members), cfg.Rollout.MaxInFlight)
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
