package control

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// A heartbeat is a promise: until the next, the member keeps to the timings that it names. So others can tell when a
// silent member stops mattering, whatever it has or has not read of a change.

func (m *Member) renewalDue(now time.Time) bool {
	return m.registered.IsZero() || past(now, m.registered.Add(interval.Renewal(m.within(m.control.Timing()))))
}

// promise returns the timings for the next heartbeat. They cover the writes that are still in flight.
func (m *Member) promise() log.Timing {
	promise := m.limit
	now := time.Now()
	for _, v := range m.retired {
		if !v.drained(now) {
			promise.WriteTimeout = max(promise.WriteTimeout, v.timing.WriteTimeout)
		}
	}
	return promise
}

// within cuts timing down to what the member has promised.
func (m *Member) within(timing config.Timing) config.Timing {
	timing.Lease = min(timing.Lease, m.promised.Lease)
	timing.WriteTimeout = min(timing.WriteTimeout, m.promised.WriteTimeout)
	timing.MaxStale = min(timing.MaxStale, m.promised.MaxStale)
	return timing
}

func (m *Member) heartbeat(ctx context.Context, ack int64) error {
	began, info := time.Now(), m.info
	info.Ack = ack
	info.Seen = m.stamp()
	if v := m.View(); v != nil {
		info.Read = v.Seq
	}
	if m.hooks.SyncLag != nil {
		info.SyncLag = m.hooks.SyncLag()
	}
	if m.hooks.Profiles != nil {
		info.Profiles = m.hooks.Profiles()
	}
	if m.hooks.Unreported != nil {
		info.Unreported = m.hooks.Unreported()
	}
	promise := m.promise()
	info.Lease = promise.Lease
	info.WriteTimeout = promise.WriteTimeout
	info.MaxStale = promise.MaxStale
	m.promised = log.Timing(m.within(config.Timing(promise))) // it may land even if it fails
	if err := m.control.publishMember(ctx, info); err != nil {
		return err
	}
	m.info = info
	m.registered = began
	m.promised = promise
	return nil
}

// stamp returns a time later than that of any earlier heartbeat or eviction.
func (m *Member) stamp() time.Time {
	now := m.control.cfg.Now().UTC()
	if least := m.info.Seen.Add(2 * time.Millisecond); now.Before(least) {
		now = least
	}
	m.info.Seen = now
	return now
}
