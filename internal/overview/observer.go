// Package overview reads where a migration stands: its status, its history, its members and single rows.
// It changes nothing. The gates are package observe's, which passes them in as [Gates].
package overview

import (
	"context"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/setup"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Observer reads one migration. It is safe for concurrent use.
type Observer struct {
	cfg     config.Config
	m       *protocol.Migration
	control *control.Control
	setup   *setup.Manager
}

// New returns an observer of m, which asks tables about drift.
func New(cfg config.Config, m *protocol.Migration, tables *setup.Manager) *Observer {
	return &Observer{cfg: cfg, m: m, control: m.Tables.Control, setup: tables}
}

// Readings are what has been read of a migration. A status and the gates both go by them.
type Readings struct {
	fleet.Fleet
	Evidence *evidence.Totals
	// Journal counts the journal's rows by the name under which the log knows their tenant.
	Journal map[string]int
	// Drift is how the live tables differ from the log. It is nil if they do not, or if nobody has looked.
	Drift *tenants.Refusal
	// Unguarded lists the tenants at switch-read that no guard watches. Only a status reads it.
	Unguarded []string
}

// Tenant is what the readings say of one tenant.
type Tenant struct {
	log.Standing
	// Names is what a suggested command should name: the tenant, or all that are moving with it.
	Names       []string
	JournalRows int
	Evidence    evidence.Tally
	Latency     evidence.Latency
}

// Tenant returns what was read of one tenant.
func (r *Readings) Tenant(name string) Tenant {
	return Tenant{
		Standing: r.State.Of(name), Names: []string{name},
		JournalRows: r.Journal[r.State.LoggedAs(name)], Evidence: r.Evidence.Of(name),
		Latency: r.Evidence.Latency(name, r.Config.Gates.MaxLatencyRatio),
	}
}

// Read reads the members, and the evidence about names or, if there are none, about all tenants.
func (o *Observer) Read(ctx context.Context, state *log.State, names []string) (r Readings, err error) {
	r.Fleet = fleet.Fleet{Config: o.cfg, Now: o.cfg.Now(), State: state}
	if r.Members, err = o.control.Members(ctx); err != nil {
		return r, err
	}
	r.Evidence, err = evidence.Load(ctx, o.control, state, names)
	return r, err
}

// JournalOwner returns the name under which the log knows the tenant that a journalled key holds up.
func (o *Observer) JournalOwner(state *log.State, key string) string {
	tenant, fits := o.m.Mapper.Tenants.Of(key)
	if !fits {
		tenant, _ = o.m.Mapper.Tenants.OfPrefix(key)
	}
	return state.LoggedAs(tenant)
}

// CountJournal counts the journal's rows by tenant. If limit is set it stops after that many.
func (o *Observer) CountJournal(ctx context.Context, state *log.State, limit int) (map[string]int, error) {
	counts, total := map[string]int{}, 0
	if state.Aborted { // the journal goes with the target
		return counts, nil
	}
	err := o.m.Journal.Each(ctx, []row.Range{{}}, func(key string, _ []meta.Intent) error {
		counts[o.JournalOwner(state, key)]++
		total++
		if total == limit {
			return bt.ErrStop
		}
		return nil
	})
	return counts, err
}
