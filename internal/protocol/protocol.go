// Package protocol puts together the parts that keep the target equal to the source, and that move each
// row's home from one to the other.
//
// Before a source row changes, an intent on its target row says so (writer), and readers of the target
// leave such a row to the source (reader). A sync then copies the row and clears the intent (rowsync), so
// a row without intents equals its source. A seal closes a row to new intents; once the last has cleared,
// the two sides are equal and the target is its home.
package protocol

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/protocol/translator"
	"github.com/btmigrate/btmigrate/tenants"
)

// Migration holds the parts that any process may use. It is safe for concurrent use.
type Migration struct {
	Config   config.Config
	Tables   *tables.Tables
	Mapper   *mapper.Mapper
	Reader   *reader.Reader
	Comparer *compare.Comparer
	Journal  *journal.Journal
	Pairing  *marks.Pairing
	Marks    *marks.Store
	Follower *follow.Follower

	lease *control.Member // to give up on closing

	// See source.go. source is nil for a plain table.
	adopting       sync.Once
	source         *translator.Conn
	formerly       []string
	forApplication bool
}

// Member holds the parts that only a registered process has: nobody else may sync.
type Member struct {
	Lease  *control.Member
	Syncer *rowsync.Syncer
}

// Open dials the tables of cfg, which must be resolved. It reads nothing, so rows can be mapped only after
// [Migration.Load], [Migration.Join] or [Migration.Translate]. The caller must close the migration.
func Open(ctx context.Context, cfg config.Config, traffic tables.Traffic) (*Migration, error) {
	var t *tables.Tables
	asked := cfg.Timing
	cfg = cfg.WithLiveTiming(func() config.Timing {
		if t == nil || t.Control == nil {
			return asked
		}
		return t.Control.Timing()
	})
	m, err := mapper.New(cfg)
	if err != nil {
		return nil, err
	}
	t, err = tables.Open(ctx, cfg, traffic)
	if err != nil {
		return nil, err
	}
	return assemble(t, m), nil
}

func assemble(t *tables.Tables, m *mapper.Mapper) *Migration {
	return &Migration{
		Config: t.Config, Tables: t, Mapper: m, Reader: reader.New(t, m), Comparer: compare.New(t, m),
		Journal: journal.New(t), Pairing: marks.NewPairing(t), Marks: marks.NewStore(t, m.Tenants),
		Follower: follow.New(t, m),
	}
}

// ErrTranslator is the error for what needs a migration under way, and is given a translator's configuration.
var ErrTranslator = fmt.Errorf("%w: the configuration says `finished: true`, which only a proxy can run with, "+
	"and the commands schema, status, inspect, doctor and init", config.ErrInvalid)

// Load reads the log, for a process that is not a member.
func (m *Migration) Load(ctx context.Context) (*log.State, error) {
	if m.Tables.Control == nil {
		return nil, ErrTranslator
	}
	state, err := m.Tables.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	m.adoptSource(state.Identity)
	if !state.Finished() || m.Mapper.Layout.Native() {
		return state, m.Mapper.Follow(state)
	}
	// The log has no word of what became of the families since. Nothing but a row is read amiss without that.
	prompt, cancel := m.Tables.Promptly(ctx)
	defer cancel()
	revised := *state
	if definition, _ := marks.ReadDefinition(prompt, m.Tables.Target, nil); definition.Finished() {
		revised.Families = definition.Revision.Families
	}
	return state, m.Mapper.Follow(&revised)
}

// Join makes this process a member under id, until m is closed. It fails if the target shows
// that the log is out of date, or if a table answers from another cluster than the migration's.
func (m *Migration) Join(ctx context.Context, id string, role tenants.Role, hooks control.Hooks) (*Member, error) {
	if m.Tables.Control == nil {
		return nil, ErrTranslator
	}
	if err := m.Pairing.ConfirmLog(ctx); err != nil {
		return nil, err
	}
	state, err := m.Tables.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.Tables.ConfirmClusters(ctx, m.ownRoutes(state)); err != nil {
		return nil, err
	}
	m.adoptSource(state.Identity)
	hooks.OnState = func(state *log.State) error {
		m.Tables.ExpectClusters(m.ownRoutes(state))
		m.Marks.Follow(state)
		if m.Tables.Control.Redefines(state) { // it maps no row, and its layout may not take the log's families
			return nil
		}
		if state.Finished() && role == tenants.Proxy { // from now on it is a translator like any other
			return m.Follower.Begin(ctx, state, follow.ForApplication)
		}
		return m.Mapper.Follow(state)
	}
	hooks.BeforeRenew = m.Pairing.AskTarget
	callers := hooks.Profiles
	hooks.Profiles = func() []tenants.ProfileUse {
		if callers == nil {
			return m.Tables.PinnedProfiles()
		}
		return append(m.Tables.PinnedProfiles(), callers()...)
	}
	lease, err := m.Tables.Control.Join(ctx, id, role, hooks)
	if err != nil {
		return nil, err
	}
	m.lease = lease
	m.Tables.WatchClusters(ctx)
	return m.member(lease), nil
}

// ownRoutes returns state without its routes if those are of another definition: a process with an earlier target
// would take that one's cluster for a failover.
func (m *Migration) ownRoutes(state *log.State) *log.State {
	if !m.Tables.Control.Redefines(state) {
		return state
	}
	unrouted := *state
	unrouted.Routes = nil
	return &unrouted
}

// Alone returns a member that nobody else knows of, and for which the log stays at state.
func (m *Migration) Alone(state *log.State) *Member {
	return m.member(control.Alone(state, m.Config.LiveTiming()))
}

func (m *Migration) member(lease *control.Member) *Member {
	lease.KeepExpiredWhile(m.Follower.KeepsExpired)
	return &Member{Lease: lease, Syncer: rowsync.New(m.Tables, m.Mapper, m.Marks, lease)}
}

// Close leaves the migration, waiting for writes in flight as long as ctx allows, and hangs up.
func (m *Migration) Close(ctx context.Context) error {
	var err error
	m.Tables.StopWatching()
	if m.lease != nil {
		err = m.lease.Leave(ctx)
	}
	m.Follower.Close(ctx)
	if m.source != nil {
		m.source.Close(ctx)
	}
	return errors.Join(err, m.Tables.Close())
}
