package marks

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// The target remembers an entry of the log, and a snapshot as of that entry. A control table that was
// restored from a backup lacks that entry, which is how a process that starts from it finds out.

// Pairing keeps the target's marker and the log in step. It is safe for concurrent use.
type Pairing struct {
	cfg    *config.Config
	tables *tables.Tables
	// recorded is the last entry that the target is known to know of, and unasked is set while a
	// question to it about the log has had no answer.
	recorded atomic.Int64
	unasked  atomic.Bool
}

// NewPairing returns the pairing of a migration's target.
func NewPairing(t *tables.Tables) *Pairing { return &Pairing{cfg: &t.Config, tables: t} }

// ErrUnpaired means that the target is not the table that the log's tenants were copied to.
var ErrUnpaired = errors.New("the target does not belong to this migration's log")

// Check returns the log as it now stands, or an error if the target, whose marker was just read,
// does not belong to it or knows of entries that it lacks. The log must have been read before.
func (p *Pairing) Check(ctx context.Context, marker *Marker) (*log.State, error) {
	if marker == nil {
		return nil, fmt.Errorf("%w: %s has no marker, so it was emptied, deleted or replaced",
			ErrUnpaired, p.tables.Target.Name)
	}
	if marker.Identity.ID == p.tables.Control.ID() {
		p.tables.Control.Expect(marker.Log)
	}
	state, err := p.tables.Control.State(ctx)
	switch {
	case err != nil:
		return nil, err
	case marker.Identity.ID != state.Identity.ID:
		return nil, fmt.Errorf("%w: %s belongs to migration %q (id %s), not to this one (id %s)",
			ErrUnpaired, p.tables.Target.Name, marker.Identity.Name, marker.Identity.ID, state.Identity.ID)
	case marker.Finished() && !state.Finished():
		return nil, fmt.Errorf("%w: the migration to %s has finished, so proxies need `finished: true`",
			control.ErrOldLog, p.tables.Target.Name)
	}
	p.unasked.Store(false)
	return state, nil
}

// Record checks the target's marker, and brings it up to the log's last entry.
func (p *Pairing) Record(ctx context.Context) error {
	for {
		marker, err := p.ReadMarker(ctx, p.tables.Target)
		if err != nil {
			return err
		}
		state, err := p.Check(ctx, marker)
		if err != nil {
			return err
		}
		done := marker.Log.Seq >= state.Seq
		if !done {
			done, err = p.SwapMarker(ctx, marker, p.MarkerOf(state), state.Snapshot())
		}
		if done {
			p.recorded.Store(state.Seq)
		}
		if done || err != nil {
			return err
		}
	}
}

// KeepRecord does what a member still owes the target. A rollback does not wait for the target, so the
// members tell it afterwards; and one that could not ask it about the log asks again.
func (p *Pairing) KeepRecord(ctx context.Context, view *log.State) error {
	if view.Finished() || p.unused(view) || (view.RollbackSeq <= p.recorded.Load() && !p.unasked.Load()) {
		return nil
	}
	return p.Record(ctx)
}

// unused reports whether the migration makes no use of this process's target, which may be gone or cleared.
func (p *Pairing) unused(state *log.State) bool {
	return state.Stopped() || p.tables.Control.Redefines(state)
}

// FirstFamily returns the family of the first cell that the target holds beside its marks, or "" if there is none.
func (p *Pairing) FirstFamily(ctx context.Context) (string, error) {
	marks := row.Prefix(meta.MarkerKey)
	for _, keys := range []row.Range{{End: marks.Start}, {Start: marks.End}} {
		if family, err := p.tables.Target.FirstFamily(ctx, keys, p.tables.Patient()); family != "" || err != nil {
			return family, err
		}
	}
	return "", nil
}

// AskTarget precedes the renewal of a lease that was lost: the table may have been restored meanwhile.
func (p *Pairing) AskTarget(ctx context.Context) {
	ctx, cancel := p.tables.Promptly(ctx)
	defer cancel()
	marker, err := peekMarker(ctx, p.tables.Target)
	p.unasked.Store(err != nil)
	if marker != nil && marker.Identity.ID == p.tables.Control.ID() {
		p.tables.Control.Expect(marker.Log)
	}
}

// ConfirmLog returns an error unless a process that is starting may trust the log. While the target is
// down, the word of other members will do.
func (p *Pairing) ConfirmLog(ctx context.Context) error {
	state, err := p.tables.Control.State(ctx)
	if err != nil || state.Finished() {
		return err
	}
	prompt, cancel := p.tables.Promptly(ctx)
	marker, err := peekMarker(prompt, p.tables.Target)
	cancel()
	if err != nil && status.Code(err) != codes.NotFound {
		p.unasked.Store(true)
		if vouched, err := p.tables.Control.Vouched(ctx); err != nil || vouched {
			return err
		}
		marker, err = p.ReadMarker(ctx, p.tables.Target)
	}
	switch {
	case status.Code(err) == codes.NotFound:
		return p.doWithoutMarker(ctx, false)
	case err != nil:
		return fmt.Errorf("neither the target nor another member confirms that the control table is up to date: %w", err)
	case marker == nil:
		return p.doWithoutMarker(ctx, true)
	}
	if _, err := p.Check(ctx, marker); err != nil {
		return err
	}
	p.recorded.Store(marker.Log.Seq)
	return nil
}

func (p *Pairing) errFinished() error {
	return fmt.Errorf("%w: the migration to %s has finished, so use that table, or give proxies `finished: true`",
		control.ErrOldLog, p.tables.Target.Name)
}

// confirmCleared tells a target that was cleared from a finished copy, as neither has the meta family.
func (p *Pairing) confirmCleared(ctx context.Context, state *log.State) error {
	first, err := p.FirstFamily(ctx)
	switch {
	case status.Code(err) == codes.NotFound:
		return nil
	case err == nil && state.Schema.Family(first) != nil:
		return p.errFinished()
	}
	return err
}

// doWithoutMarker lets a process start beside a target that was emptied or deleted, as long as no tenant
// is read from it. One that lacks the meta family has been finished, whatever the log says.
func (p *Pairing) doWithoutMarker(ctx context.Context, exists bool) error {
	var probe error
	if exists {
		probe = bt.Do(ctx, p.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) error {
			return p.tables.Target.Mutate(ctx, meta.MarkerKey, bt.DeleteColumn(meta.Family, nil, 0, 0))
		})
	}
	state, err := p.tables.Control.State(ctx)
	switch {
	case err != nil || state.Finished():
		return err
	case status.Code(probe) == codes.NotFound && p.unused(state):
		return p.confirmCleared(ctx, state)
	case status.Code(probe) == codes.NotFound:
		return p.errFinished()
	case probe != nil:
		return fmt.Errorf("write to %s: %w", p.tables.Target.Name, probe)
	}
	for tenant, standing := range state.All() {
		if standing.Rung >= tenants.RungSwitchRead {
			return fmt.Errorf(
				"%w: %s was emptied, deleted or replaced, and tenant %s is read from it; roll back what is at switch-read",
				ErrUnpaired, p.tables.Target.Name, text.Show(tenant))
		}
	}
	return nil
}
