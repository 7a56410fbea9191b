package control

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Stop ends the member's polls, and has it refuse every later request. It may be called again, but not concurrently.
func (m *Member) Stop() {
	if m.control == nil || m.View().stopped {
		return
	}
	m.stop()
	<-m.done
	last := m.View()
	m.replace(&View{
		State: last.State, Outdated: last.Outdated, Renewed: last.Renewed,
		timing: last.timing, leaseEnd: last.leaseEnd, staleAt: last.staleAt, stopped: true,
	})
}

// Running returns a context that ends when the member stops.
func (m *Member) Running() context.Context { return m.running }

// Leave stops the member and deregisters it, without waiting for writes in flight. If there are any, it leaves as of
// the time when the last can land. If that cannot be said before ctx ends, it is waited out like one that crashed.
func (m *Member) Leave(ctx context.Context) error {
	if m.control == nil {
		return nil
	}
	m.Stop()
	if m.View().Finished() { // nothing waits for it any more, and the control table may be gone
		ctx, cancel := context.WithTimeout(ctx, m.control.Timing().WriteTimeout)
		defer cancel()
		_ = m.deregister(ctx)
		return nil
	}
	if m.hooks.Unreported != nil && m.hooks.Unreported() {
		err := m.control.retry(ctx, func(ctx context.Context) error { return m.heartbeat(ctx, m.info.Ack) })
		return errors.Join(fmt.Errorf("member %s stays registered, as it could not report all that it has seen", m.id), err)
	}
	if err := m.control.retry(ctx, m.deregister); err != nil {
		return fmt.Errorf("member %s stays registered: %w", m.id, err)
	}
	return nil
}

// deregister sets Left only if nothing is in flight. An earlier release, which knows nothing of LeavesAt, then
// sees a member that has fallen silent, and waits longer than it need.
func (m *Member) deregister(ctx context.Context) error {
	now := time.Now()
	var inDoubt time.Duration
	for _, v := range m.retired {
		inDoubt = max(inDoubt, v.drainsIn(now))
	}
	info := m.info
	info.Seen = m.stamp()
	if inDoubt > 0 {
		info.LeavesAt = info.Seen.Add(inDoubt)
	} else {
		info.Left = true
	}
	return m.control.publishMember(ctx, info)
}
