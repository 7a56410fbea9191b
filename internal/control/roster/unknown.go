package roster

import (
	"context"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	// askTime bounds each question to the source about names, since a rollback may be waiting.
	askTime = 2 * time.Second
	// maxSuggested is how many names get a suggestion. Each is compared with every known name.
	maxSuggested = 20
)

// Lookup is what is known about some names.
type Lookup struct {
	// Unknown is in the order in which the names were given, and has no suggestions yet.
	Unknown []tenants.UnknownTenant

	cfg   config.Config
	asked []string
	known []string
}

// LookUp asks the log, then the roster, then the source about names, each only for those that are
// still unknown. It never fails, and gives the source two seconds: a name that could not be looked up
// comes back as unchecked.
func LookUp(ctx context.Context, c *control.Control, state *log.State, names []string) *Lookup {
	l := &Lookup{cfg: c.Config(), asked: names}
	left := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return state.LoggedAs(name) == name })
	if len(left) == 0 {
		return l
	}
	stored, rosterErr := Load(ctx, c)
	if rosterErr != nil {
		stored = &Roster{}
	}
	left = stored.lacks(left)
	if len(left) == 0 {
		return l
	}
	l.known = stored.Known(state)
	found, sourceErr := askSource(ctx, l.cfg, left)
	for _, name := range found.lacks(left) {
		l.Unknown = append(l.Unknown, tenants.UnknownTenant{Name: name, Unchecked: rosterErr != nil || sourceErr != nil})
	}
	return l
}

// Absent returns the names that are surely no tenant's.
func (l *Lookup) Absent() (names []string) {
	for _, u := range l.Unknown {
		if !u.Unchecked {
			names = append(names, u.Name)
		}
	}
	return names
}

// WithSuggestions returns the unknown names with their near ones. It may take two seconds more, so
// call it when the urgent work is done.
func (l *Lookup) WithSuggestions(ctx context.Context) []tenants.UnknownTenant {
	unknown := slices.Clone(l.Unknown)
	first := unknown[:min(len(unknown), maxSuggested)]
	l.suggest(first, l.known)
	if slices.ContainsFunc(first, func(u tenants.UnknownTenant) bool { return u.Near == "" && !u.Unchecked }) {
		all, _ := askSource(ctx, l.cfg, nil) // without an answer there is just no suggestion
		l.suggest(first, all.Names())
	}
	return unknown
}

// suggest leaves out the names that were asked for, since nobody means one tenant twice.
func (l *Lookup) suggest(unknown []tenants.UnknownTenant, candidates []string) {
	asked := make(map[string]bool, len(l.asked))
	for _, name := range l.asked {
		asked[name] = true
	}
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return asked[name] })
	for i, u := range unknown {
		if u.Near == "" {
			unknown[i].Near = text.Nearest(u.Name, candidates)
		}
	}
}

// lacks returns those of names that the roster does not have.
func (r *Roster) lacks(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, listed := r.Size(name)
		return listed
	})
}

// askSource finds those of names that have a row, or all tenants if names is empty. Beside an error
// it returns an empty roster.
func askSource(ctx context.Context, cfg config.Config, names []string) (*Roster, error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil {
		return &Roster{}, err
	}
	only := make([]*Tenant, len(names))
	for i, name := range names {
		only[i] = &Tenant{Name: name}
	}
	found, err := search(ctx, cfg, resolver, Options{quick: true}, only)
	if err != nil {
		return &Roster{}, err
	}
	return found, nil
}
