package control

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	guardPrefix = "guard/"
	guardFormat = 1
)

// GuardBeat is a guard's word that it is running and can see.
type GuardBeat struct {
	ID string `json:"id"`
	// Tenants are those that it was given, or none for all.
	Tenants text.List `json:"tenants,omitempty"`
	// Began is the log's last entry when it started.
	Began int64 `json:"began"`
}

type storedGuardBeat struct {
	Format int `json:"format"`
	GuardBeat
}

// Watches returns a test of whether the guard watches a tenant that the log names, or [tenants.Everyone]. Given
// that, it also watches those that have parted from it since it began.
func (b GuardBeat) Watches(state *log.State) func(logged string, s *log.Standing) bool {
	given := map[string]bool{}
	for _, name := range b.Tenants {
		given[state.LoggedAs(name)] = true
	}
	takesEveryone := slices.Contains(b.Tenants, tenants.Everyone)
	return func(logged string, s *log.Standing) bool {
		return len(given) == 0 || given[logged] || (takesEveryone && s.NamedSeq > b.Began)
	}
}

// PublishGuard makes one attempt to store a guard's heartbeat.
func (c *Control) PublishGuard(ctx context.Context, beat GuardBeat) error {
	value, err := json.Marshal(storedGuardBeat{Format: guardFormat, GuardBeat: beat})
	if err != nil {
		return err
	}
	return c.Publish(ctx, Report{Key: guardPrefix + beat.ID, Time: c.cfg.Now(), Value: value})
}

// Unguarded returns the tenants at switch-read, sorted, that no guard has watched within a lease.
func (c *Control) Unguarded(ctx context.Context, state *log.State) (names []string, err error) {
	for name, s := range state.All() {
		if s.Rung == tenants.RungSwitchRead {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	slices.Sort(names)
	recent := ReportQuery{Keys: row.Prefix(guardPrefix), Since: c.cfg.Now().Add(-c.Timing().Lease)}
	err = c.Reports(ctx, recent, func(r Report) error {
		var stored storedGuardBeat
		if err := versioned.Unmarshal(r.Value, &stored, &stored.Format, guardFormat); err != nil {
			return fmt.Errorf("%s: %w", r.Key, err)
		}
		watches := stored.Watches(state)
		names = slices.DeleteFunc(names, func(name string) bool {
			s := state.Of(name)
			return watches(name, &s)
		})
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the guards: %w", err)
	}
	return names, nil
}
