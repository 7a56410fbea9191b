package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/tenants"
)

// An outdated proxy has another definition or layout version than the log. It serves every request from the source,
// with no intent, and acknowledges nothing, which keeps every tenant below verify for as long as it is listed.

// mayJoin returns an error unless a process can serve under state.
func (c *Control) mayJoin(state *log.State) error {
	switch {
	case state.Dismantling:
		return fmt.Errorf("%w: migration %q was aborted, and its control table is being removed: use %s directly",
			config.ErrInvalid, c.cfg.Name, c.cfg.Source.Name())
	case c.isFormer(state) && len(pick.Between(state, tenants.RungVerify, tenants.RungFinished)) == 0:
		return c.admit(state)
	}
	return c.CheckLayout(state)
}

// firstAck returns what a process acknowledges by joining under state.
func (c *Control) firstAck(state *log.State) int64 {
	if c.Redefines(state) {
		return 0
	}
	return state.Seq
}

// enter precedes a member's use of state, and returns the log as it then stands. It matters only for a proxy that
// a list of the members may just have left out: one that is starting, or has been silent.
func (m *Member) enter(ctx context.Context, state *log.State) (*log.State, error) {
	v, now := m.View(), time.Now()
	switch {
	case m.role != tenants.Proxy || (v != nil && !v.Lapsed(now)):
		return state, nil
	case v != nil && past(now, v.staleAt) && state.Dismantling:
		return nil, m.control.mayJoin(state)
	}
	return m.control.announce(ctx, state, m.id)
}

// announce makes sure that no driver overlooks an outdated proxy that has just registered, and returns the log as
// it then stands. A driver may have listed the members a moment before, and be about to take a tenant to verify.
// Any entry after state makes it look again, whether it is this one or one that got there first.
func (c *Control) announce(ctx context.Context, state *log.State, id string) (*log.State, error) {
	if c.CheckLayout(state) == nil || state.Protocol < log.Protocol3 {
		return state, nil
	}
	if len(pick.Between(state, tenants.RungReplicate, tenants.RungReplicate)) == 0 {
		return state, nil
	}
	next, err := c.write(ctx, state, log.Entry{Seq: state.Seq + 1, Kind: log.KindOutdated, Reason: "member " + id})
	if errors.Is(err, ErrConflict) {
		return c.refresh(ctx, false)
	}
	return next, err
}
