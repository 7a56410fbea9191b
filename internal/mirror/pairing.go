package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// The target remembers an entry of the log, and a snapshot as of that entry. A control table that was
// restored from a backup lacks that entry, which is how a process that starts from it finds out.

// ErrUnpaired means that the target is not the table that the log's tenants were copied to.
var ErrUnpaired = errors.New("the target does not belong to this migration's log")

// CheckMarker returns the log as it now stands, or an error if the target, whose marker was just read,
// does not belong to it or knows of entries that it lacks. The log must have been read before.
func (m *Mirror) CheckMarker(ctx context.Context, marker *Marker) (*log.State, error) {
	if marker == nil {
		return nil, fmt.Errorf("%w: %s has no marker, so it was emptied, deleted or replaced", ErrUnpaired, m.Target.Name)
	}
	if marker.Identity.ID == m.Control.ID() {
		m.Control.Expect(marker.Log)
	}
	state, err := m.Control.State(ctx)
	switch {
	case err != nil:
		return nil, err
	case marker.Identity.ID != state.Identity.ID:
		return nil, fmt.Errorf("%w: %s belongs to migration %q (id %s), not to this one (id %s)",
			ErrUnpaired, m.Target.Name, marker.Identity.Name, marker.Identity.ID, state.Identity.ID)
	case marker.Finished() && !state.Finished():
		return nil, fmt.Errorf("%w: the migration to %s has finished, so proxies need `finished: true`", control.ErrOldLog, m.Target.Name)
	}
	m.unasked.Store(false)
	return state, nil
}

// Record checks the target's marker, and brings it up to the log's last entry.
func (m *Mirror) Record(ctx context.Context) error {
	for {
		marker, err := m.ReadMarker(ctx, m.Target)
		if err != nil {
			return err
		}
		state, err := m.CheckMarker(ctx, marker)
		if err != nil {
			return err
		}
		done := marker.Log.Seq >= state.Seq
		if !done {
			done, err = m.SwapMarker(ctx, marker, m.MarkerOf(state), state.Snapshot())
		}
		if done {
			m.recorded.Store(state.Seq)
		}
		if done || err != nil {
			return err
		}
	}
}

// KeepRecord does what a member still owes the target. A rollback does not wait for the target, so the
// members tell it afterwards; and one that could not ask it about the log asks again.
func (m *Mirror) KeepRecord(ctx context.Context) error {
	view := m.Member.View()
	if view.Finished() || (view.RollbackSeq <= m.recorded.Load() && !m.unasked.Load()) {
		return nil
	}
	return m.Record(ctx)
}

// promptly is how long a member waits for the target's word on the log before it does without.
func (m *Mirror) promptly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(2*m.Config.Timing.Poll+time.Second, m.Config.Timing.Lease/6))
}

// askTarget precedes the renewal of a lease that was lost: the table may have been restored meanwhile.
func (m *Mirror) askTarget(ctx context.Context) {
	ctx, cancel := m.promptly(ctx)
	defer cancel()
	marker, err := peekMarker(ctx, m.Target)
	m.unasked.Store(err != nil)
	if marker != nil && marker.Identity.ID == m.Control.ID() {
		m.Control.Expect(marker.Log)
	}
}

// confirmLog returns an error unless a process that is starting may trust the log. While the target is
// down, the word of other members will do.
func (m *Mirror) confirmLog(ctx context.Context) error {
	state, err := m.Control.State(ctx)
	if err != nil || state.Finished() {
		return err
	}
	prompt, cancel := m.promptly(ctx)
	marker, err := peekMarker(prompt, m.Target)
	cancel()
	if err != nil && status.Code(err) != codes.NotFound {
		m.unasked.Store(true)
		if vouched, err := m.Control.Vouched(ctx); err != nil || vouched {
			return err
		}
		marker, err = m.ReadMarker(ctx, m.Target)
	}
	switch {
	case status.Code(err) == codes.NotFound:
		return m.doWithoutMarker(ctx, false)
	case err != nil:
		return fmt.Errorf("neither the target nor another member confirms that the control table is up to date: %w", err)
	case marker == nil:
		return m.doWithoutMarker(ctx, true)
	}
	if _, err := m.CheckMarker(ctx, marker); err != nil {
		return err
	}
	m.recorded.Store(marker.Log.Seq)
	return nil
}

// doWithoutMarker lets a process start beside a target that was emptied or deleted, as long as no tenant
// is read from it. One that lacks the meta family has been finished, whatever the log says.
func (m *Mirror) doWithoutMarker(ctx context.Context, exists bool) error {
	var probe error
	if exists {
		probe = bt.Do(ctx, m.Config.Timing.WriteTimeout, func(ctx context.Context) error {
			return m.Target.Mutate(ctx, markerKey, bt.DeleteColumn(MetaFamily, nil, 0, 0))
		})
	}
	state, err := m.Control.State(ctx)
	switch {
	case err != nil || state.Finished():
		return err
	case status.Code(probe) == codes.NotFound:
		return fmt.Errorf("%w: the migration to %s has finished, so use that table, or give proxies `finished: true`",
			control.ErrOldLog, m.Target.Name)
	case probe != nil:
		return fmt.Errorf("write to %s: %w", m.Target.Name, probe)
	}
	for tenant, standing := range state.All() {
		if standing.Rung >= tenants.RungSwitchRead {
			return fmt.Errorf("%w: %s was emptied, deleted or replaced, and tenant %s is read from it; roll back what is at switch-read",
				ErrUnpaired, m.Target.Name, text.Show(tenant))
		}
	}
	return nil
}
