package rowsync

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// syncRows settles every row.
func (s *Syncer) syncRows(ctx context.Context, rows []*rowSync, rounds int) {
	pause := bt.NewBackoff(interval.ConflictBackoff(s.cfg.LiveTiming()))
	err := ErrContended
	for round := 0; round < rounds && len(rows) > 0; round++ {
		if round > 0 && bt.Sleep(ctx, pause.NextBackOff()) != nil {
			break
		}
		failed := s.syncRound(ctx, rows, 0)
		rows = slices.DeleteFunc(slices.Clone(rows), func(r *rowSync) bool { return r.settled })
		if failed == nil {
			continue
		}
		err = failed
		if len(rows) > 1 && !bt.Transient(err) && ctx.Err() == nil {
			for i := range rows { // one row, perhaps too large to read, must not fail the others
				s.syncRows(ctx, rows[i:i+1], rounds)
			}
			return
		}
		break
	}
	for _, r := range rows {
		r.finish(err)
	}
}

// syncRound makes one attempt at each row. It returns the error of a read that they share. Unless patience is
// zero, it waits no longer for any call that other rows are waiting for too.
func (s *Syncer) syncRound(ctx context.Context, rows []*rowSync, patience time.Duration) error {
	var writers sync.WaitGroup
	defer writers.Wait()
	var blind, copied, unclaimed []*rowSync
	for _, r := range s.leaveClosed(rows) {
		r.shortcut = s.takeShortcut(r)
		r.token = ""
		r.dirty = false
		r.muts = nil
		r.size = 0
		r.writing = false
		switch {
		case r.shortcut.Replay != nil && r.shortcut.Blind:
			blind = append(blind, r)
		case r.shortcut.Replay != nil:
			writers.Go(func() {
				s.replay(r.context(ctx), r)
				r.end(nil)
			})
		case r.shortcut.Claim.IsZero():
			unclaimed = append(unclaimed, r)
			copied = append(copied, r)
		default:
			copied = append(copied, r)
		}
	}
	if len(blind) > 0 {
		writers.Go(func() {
			ctx, cancel := within(ctx, patience)
			defer cancel()
			s.replayBlind(ctx, blind)
			for _, r := range blind {
				r.end(nil)
			}
		})
	}
	err := s.readTokens(ctx, unclaimed, patience)
	if err == nil {
		c := copier{Syncer: s, writers: &writers, patience: patience}
		err = c.copyRows(ctx, copied)
	}
	for _, r := range copied {
		if !r.writing {
			r.end(err)
		}
	}
	return err
}

// readTokens notes each row's token and takes on its expired intents, before the source is read. It
// leaves out slots that are at home in the target.
func (s *Syncer) readTokens(ctx context.Context, rows []*rowSync, patience time.Duration) error {
	if len(rows) == 0 {
		return nil
	}
	keys := make([]string, len(rows))
	byKey := make(map[string]*rowSync, len(rows))
	for i, r := range rows {
		keys[i] = r.key
		byKey[r.key] = r
	}
	ctx, cancel := within(ctx, patience)
	defer cancel()
	return readKeys(ctx, s.tables.Target, keys, bt.Read{Filter: meta.Any}, func(found row.Row) error {
		r := byKey[found.Key]
		if r == nil {
			return nil
		}
		rowMeta, _, err := meta.Split(found.Cells)
		if err == nil {
			err = s.takeOn(r, &rowMeta)
		}
		if err != nil || len(r.slots) == 0 {
			r.finish(err)
		}
		return nil
	})
}

func (s *Syncer) takeOn(r *rowSync, rowMeta *meta.Row) error {
	r.token = rowMeta.Token
	r.dirty = len(rowMeta.Intents) > 0
	r.slots = slices.DeleteFunc(r.slots, func(slot slotSync) bool { return rowMeta.Home(slot.Key) })
	only := ""
	if r.alone && len(r.slots) > 0 {
		only = r.slots[0].Key
	}
	for _, in := range rowMeta.Intents[:min(len(rowMeta.Intents), meta.MaxCleared)] {
		if !in.Expired(&s.cfg) {
			break
		}
		if r.alone && in.Key != only {
			continue
		}
		slot, err := s.mapper.Layout.Locate(in.Key)
		if err != nil || slot.Row != r.key {
			return meta.ErrMalformed
		}
		r.add(Change{Key: in.Key, Intents: []meta.Intent{in}}, slot)
	}
	return nil
}
