package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/outlast"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Hooks tie a member to its owner. They are optional, and run on the member's own goroutine.
type Hooks struct {
	// OnState runs with each new state, before any request is routed by it.
	OnState func(*log.State) error
	// BeforeRenew runs before a member that has lost its lease reads the log again.
	BeforeRenew func(context.Context)
	// BeforeAck runs before a later entry is acknowledged. If it fails, the entry is not.
	BeforeAck func(context.Context) error
	// Unreported says whether the owner has evidence that it has failed to publish.
	Unreported func() bool
	// Profiles gives the app profiles to publish with each heartbeat.
	Profiles func() []tenants.ProfileUse
	// SyncLag gives the figure to publish with each heartbeat.
	SyncLag func() time.Duration
}

// Member is this process's registration: it follows the log, renews its lease and acknowledges.
type Member struct {
	control *Control
	hooks   Hooks
	id      string
	role    tenants.Role
	view    atomic.Pointer[View]
	keeps   func() bool // see [Member.KeepsExpired]
	running context.Context
	stop    context.CancelFunc
	done    chan struct{}
	wake    chan struct{} // asks for a poll now

	// The rest belongs to the member's goroutine, and to Leave after it has ended.
	info       tenants.Member
	registered time.Time  // when the last heartbeat that was accepted began
	limit      log.Timing // of the last state that was read
	promised   log.Timing // no heartbeat that may stand names shorter timings than these
	retired    []*View    // earlier views under which a write may be in flight
}

// NewMemberID returns an id that no other process has.
func NewMemberID() string { return strings.ToLower(rand.Text()[:12]) }

// Join registers this process under id and then reads the log. It fails if there is no log or the
// configuration disagrees with it. The caller must call [Member.Leave].
func (c *Control) Join(ctx context.Context, id string, role tenants.Role, hooks Hooks) (*Member, error) {
	// A first look keeps a process that is going to be refused from leaving a registration behind.
	state, err := c.State(ctx)
	if err == nil {
		err = c.mayJoin(state)
	}
	if err != nil {
		return nil, err
	}
	m := &Member{
		control: c, hooks: hooks, id: id, role: role, limit: state.Timings.Limit,
		done: make(chan struct{}), wake: make(chan struct{}, 1),
	}
	m.info = tenants.Member{
		ID: id, Role: role, Service: c.cfg.Service, Version: c.cfg.Version, Host: hostname(),
		Protocol: log.Protocol, Started: c.cfg.Now().UTC(), Read: state.Seq, Ack: c.firstAck(state),
	}
	if err = c.retry(ctx, m.poll); err == nil {
		err = c.mayJoin(m.View().State)
	}
	if err != nil {
		ctx, cancel := outlast.Until(ctx, interval.RequestsEnd, time.Now().Add(c.Timing().WriteTimeout))
		defer cancel()
		_ = m.deregister(ctx) // best effort: the first error is the one to report
		return nil, fmt.Errorf("join the migration: %w", err)
	}
	m.running, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	go m.run(m.running)
	return m, nil
}

// Alone returns a member that stays at state and never touches a control table.
func Alone(state *log.State, timing config.Timing) *Member {
	m := &Member{running: context.Background()}
	m.view.Store(&View{State: state, Renewed: time.Now(), timing: timing})
	return m
}

// ID returns the id that the member is registered under.
func (m *Member) ID() string { return m.id }

// Role returns what the member joined as.
func (m *Member) Role() tenants.Role { return m.role }

func (m *Member) run(ctx context.Context) {
	defer close(m.done)
	log, failing := m.control.cfg.Logger, false
	for next := time.Now().Add(m.View().timing.Poll); ; {
		timing := m.View().timing
		wait := time.Until(next)
		if v := m.View(); m.info.Ack < v.Seq && !v.Outdated && !failing { // look again soon: writes drain in milliseconds
			wait = min(wait, interval.DrainCheck(timing))
		}
		select {
		case <-ctx.Done():
			return
		case <-m.wake:
			next = time.Now()
		case <-time.After(wait):
		}
		step := m.acknowledge
		if !time.Now().Before(next) {
			step = m.poll
			next = time.Now().Add(timing.Poll)
		}
		stepCtx, cancel := context.WithTimeout(ctx, interval.PollTimeout(timing))
		err := step(stepCtx)
		cancel()
		switch {
		case err != nil && !failing && ctx.Err() == nil && !m.View().Finished():
			log.WarnContext(ctx, "cannot reach the control table", "member", m.id, "error", err)
		case err == nil && failing:
			log.InfoContext(ctx, "the control table is back", "member", m.id)
		}
		failing = err != nil
	}
}

// CatchUp returns when the member has read the log afresh, or ctx has ended.
func (m *Member) CatchUp(ctx context.Context) {
	for asked := time.Now(); m.control != nil && !m.View().Renewed.After(asked); {
		select {
		case m.wake <- struct{}{}:
		default:
		}
		if bt.Sleep(ctx, interval.DrainCheck(m.View().timing)) != nil {
			return
		}
	}
}

// poll registers if the lease is due for renewal, reads the log, and acknowledges what it can.
func (m *Member) poll(ctx context.Context) error {
	began := time.Now()
	var beat error
	renewing := m.renewalDue(began)
	if renewing {
		beat = m.heartbeat(ctx, m.info.Ack)
		if v := m.View(); beat == nil && v != nil && v.Lapsed(time.Now()) && m.hooks.BeforeRenew != nil {
			m.hooks.BeforeRenew(ctx)
		}
	}
	if m.registered.IsZero() {
		return beat
	}
	state, err := m.control.refresh(ctx, false)
	if err == nil && !renewing && m.renewalDue(began) { // the lease has just been shortened
		return m.poll(ctx)
	}
	if err == nil {
		state, err = m.enter(ctx, state)
	}
	if errors.Is(err, ErrOldLog) || errors.Is(err, ErrNoLog) {
		m.info.Astray = true
	}
	if err == nil {
		m.info.Astray = false
		err = m.install(state, began)
	}
	if err == nil {
		err = beat
	}
	if err != nil {
		return err
	}
	return m.acknowledge(ctx)
}

// install makes state current, with a lease counted from the heartbeat that preceded its read.
func (m *Member) install(state *log.State, began time.Time) error {
	old := m.view.Load()
	if m.hooks.OnState != nil && (old == nil || old.Seq != state.Seq) {
		if err := m.hooks.OnState(state); err != nil {
			return err
		}
	}
	m.limit = state.Timings.Limit
	timing := m.within(state.Timings.Own())
	v := &View{State: state, Renewed: began, timing: timing, Outdated: m.control.CheckLayout(state) != nil}
	if !state.Finished() {
		v.leaseEnd = m.registered.Add(timing.Lease)
		v.staleAt = m.registered.Add(timing.MaxStale)
	}
	m.info.Outdated = v.Outdated
	m.replace(v)
	return nil
}

// replace makes v the view by which requests are routed.
func (m *Member) replace(v *View) {
	old := m.view.Swap(v)
	if old != nil {
		m.retired = append(m.retired, old)
		m.noteLapse(old)
	}
}

// noteLapse records, for the next heartbeat, that a view which is no longer in use outlived its lease.
func (m *Member) noteLapse(v *View) {
	if v.Lapsed(time.Now()) {
		m.info.Lapsed = m.control.cfg.Now().UTC()
	}
}

// acknowledge publishes the latest entry before which, and in cautious mode, nothing is in flight.
func (m *Member) acknowledge(ctx context.Context) error {
	now, current := time.Now(), m.View()
	m.retired = slices.DeleteFunc(m.retired, func(v *View) bool { return v.drained(now) })
	ack := current.Seq
	for _, v := range m.retired {
		ack = min(ack, v.Seq)
	}
	for _, v := range append(m.retired, current) {
		if v.cautious.Load() && !v.drained(now) {
			ack = min(ack, v.Seq-1)
		}
	}
	ack = max(ack, m.info.Ack)
	if current.Outdated {
		ack = m.info.Ack
	}
	if ack == m.info.Ack && current.Seq == m.info.Read {
		return nil
	}
	var withheld error
	if ack > m.info.Ack && m.hooks.BeforeAck != nil {
		withheld = m.hooks.BeforeAck(ctx)
	}
	if withheld != nil { // it still says how far it has read, which is all that a rollback waits for
		ack = m.info.Ack
	}
	return errors.Join(withheld, m.heartbeat(ctx, ack))
}
