// Package pick lists tenants by where the log says they stand.
package pick

import (
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// All returns the tenants that the log names, and [tenants.Everyone] for the others.
func All(state *log.State) []string { return append(state.Named(), tenants.Everyone) }

// Where returns the names whose standing passes test.
func Where(state *log.State, names []string, test func(log.Standing) bool) (out []string) {
	for _, name := range names {
		if test(state.Of(name)) {
			out = append(out, name)
		}
	}
	return out
}

// Between returns the tenants whose rung lies between two, inclusive.
func Between(state *log.State, low, high tenants.Rung) []string {
	return Where(state, All(state), func(s log.Standing) bool { return s.Rung >= low && s.Rung <= high })
}
