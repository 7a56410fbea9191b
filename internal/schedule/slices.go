package schedule

import (
	"cmp"
	"slices"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// All returns the wave's members and then, if it takes that along, [tenants.Everyone].
func (w *Wave) All() []string {
	if w.Rest {
		return append(slices.Clip(w.Members), tenants.Everyone)
	}
	return w.Members
}

// Short returns those of [Wave.All] that have yet to reach goal, and apart from them those that are parked short
// of it.
func (w *Wave) Short(state *log.State, goal tenants.Rung) (todo, parked []string) {
	for _, name := range w.All() {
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

// Batches returns the tenants that have yet to reach switch-read, in the groups that share a backfill and a sweep.
// That is one group, unless a cap on the tenants in flight parts them. Those under way come first, in the order in
// which they set out, so a rerun finds the batch that it left, and that batch's job.
func (w *Wave) Batches(state *log.State) [][]string {
	todo, _ := w.Short(state, tenants.RungSwitchRead)
	if len(todo) == 0 {
		return nil
	}
	if w.InFlight == 0 {
		return [][]string{todo}
	}
	var begun, waiting []string
	copied := false
	for _, name := range todo {
		s := state.Of(name)
		if s.ReplicateSeq == 0 {
			waiting = append(waiting, name)
			continue
		}
		begun = append(begun, name)
		copied = copied || s.Backfilled
	}
	slices.SortStableFunc(begun, func(a, b string) int {
		return cmp.Compare(state.Of(a).ReplicateSeq, state.Of(b).ReplicateSeq)
	})
	if !copied {
		return slices.Collect(slices.Chunk(slices.Concat(begun, waiting), w.InFlight))
	}
	// A tenant that took the room of one which has just switched would need scans of its own.
	return slices.AppendSeq(slices.Collect(slices.Chunk(begun, w.InFlight)), slices.Chunk(waiting, w.InFlight))
}

// Slices cuts names, in their order, into the groups that move together. [tenants.Everyone] goes last and alone,
// as it takes along whoever the log does not name yet.
func (w *Wave) Slices(names []string) [][]string {
	at := slices.Index(names, tenants.Everyone)
	if at < 0 {
		return slices.Collect(slices.Chunk(names, w.Slice))
	}
	named := slices.Concat(names[:at], names[at+1:])
	return append(w.Slices(named), []string{tenants.Everyone})
}
