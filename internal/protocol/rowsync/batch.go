package rowsync

import (
	"cmp"
	"context"
	"time"
)

// part is one target row's part in [Syncer.syncTogether].
type part struct {
	ctx     context.Context // of the calls that it does not share
	changes []Change
	ended   func(error)
}

// syncTogether makes one round for several target rows. Each is told as soon as its own round is over, so that a row
// which hangs holds up no other. For the same reason the calls that they share get only patience. Any error but
// [ErrContended] may thus be another row's doing.
func (s *Syncer) syncTogether(ctx context.Context, parts []part, patience time.Duration) {
	// The deadline is fixed before the view is checked, so no sync outlives a close by more.
	deadline := time.Now().Add(s.cfg.LiveTiming().WriteTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	refusal := s.maySync()
	rows := make([]*rowSync, 0, len(parts))
	for _, p := range parts {
		r, err := s.oneRow(p.changes)
		if err := cmp.Or(refusal, err); err != nil {
			p.ended(err)
			continue
		}
		own, cancel := context.WithDeadline(p.ctx, deadline)
		defer cancel()
		r.own = own
		r.onEnd = p.ended
		rows = append(rows, r)
	}
	_ = s.syncRound(ctx, rows, patience) // each row has been told
}

// oneRow returns the sync of changes that share a target row.
func (s *Syncer) oneRow(changes []Change) (*rowSync, error) {
	r := &rowSync{}
	for _, c := range changes {
		slot, err := s.mapper.Layout.Locate(c.Key)
		if err != nil {
			return nil, err
		}
		r.key = slot.Row
		r.add(c, slot)
	}
	return r, nil
}

// end reports the outcome of a row's round to whoever waits for that row alone. readErr is the error of a read that it
// needed.
func (r *rowSync) end(readErr error) {
	switch {
	case r.onEnd == nil:
	case r.settled:
		r.onEnd(r.err)
	case readErr != nil:
		r.onEnd(readErr)
	default:
		r.onEnd(ErrContended)
	}
}

// context returns the context for a call of this row alone, in a round that has ctx.
func (r *rowSync) context(ctx context.Context) context.Context {
	if r.own != nil {
		return r.own
	}
	return ctx
}

// within limits a call to patience, unless that is zero.
func within(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	if patience == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, patience)
}
