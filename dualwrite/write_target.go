package dualwrite

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/mirror"
)

// writeTarget answers writes whose rows are, or are about to be, at home in the target.
func (e *engine) writeTarget(ctx context.Context, writes []*write) {
	if len(writes) > 1 && writes[0].route == writeFinished && e.Layout.Native() {
		e.writeFinishedBulk(ctx, writes)
		return
	}
	// Entries for one target row go together where one compare-and-set can carry them all.
	var groups [][]*mirror.HomeWrite
	var byRow map[string]int
	if len(writes) > 1 && !e.Layout.Native() {
		byRow = map[string]int{}
	}
	for _, w := range writes {
		i, ok := byRow[w.Slot.Row]
		if !ok {
			if i, groups = len(groups), append(groups, nil); byRow != nil {
				byRow[w.Slot.Row] = i
			}
		}
		groups[i] = append(groups[i], &w.HomeWrite)
	}
	eachAtOnce(groups, func(group []*mirror.HomeWrite) {
		if err := e.writeRow(ctx, group); err != nil {
			for _, w := range group {
				w.Result = bt.Result{Err: err}
			}
		}
	})
}

// writeRow tries until the row's intents have cleared and no other writer is in the way. Waiting is
// not a write in flight: each attempt takes its own view and deadline. If it returns an error,
// nothing was applied.
func (e *engine) writeRow(ctx context.Context, writes []*mirror.HomeWrite) error {
	row := writes[0].Slot.Row
	try := func() (mirror.Attempt, error) { return e.attemptHome(ctx, writes) }
	if !e.Layout.Native() {
		t := &turn{ctx: ctx, writes: writes}
		if lead, err := e.rowQueues.wait(row, t); !lead {
			return bt.Status(err)
		}
		defer e.rowQueues.leave(row)
		try = func() (mirror.Attempt, error) { return e.attemptShared(row, t) }
	}
	err := e.persist(ctx, try, func() error { return e.settle(ctx, row) })
	if mirror.Stuck(err) {
		return e.writeStuck(ctx, writes, err)
	}
	return err
}

// persist repeats try until it is done. It calls unblock while the row stays blocked.
func (e *engine) persist(ctx context.Context, try func() (mirror.Attempt, error), unblock func() error) error {
	timing := e.Config.Timing
	// Long enough to wait out the intent of a proxy that crashed, and then to write.
	limit := time.Now().Add(2*timing.Settle() + timing.WriteTimeout)
	var pause interface{ NextBackOff() time.Duration }
	for attempts := 0; ; attempts++ {
		attempt, err := try()
		if err != nil || attempt == mirror.Done {
			return err
		}
		if pause == nil {
			pause = bt.NewBackoff(timing.Poll/500, timing.Poll/10)
		}
		if attempt == mirror.Blocked && attempts >= 3 { // by now its own proxy should have cleared it
			if err := unblock(); err != nil {
				return err
			}
		}
		if time.Now().After(limit) {
			return errRowBusy
		}
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return bt.Status(err)
		}
	}
}

// settle clears a row's expired intents. It returns an error only if trying again is of no use.
func (e *engine) settle(ctx context.Context, row string) error {
	if cause := e.stuckRows.cause(row); cause != nil {
		return cause
	}
	ctx, cancel := context.WithTimeout(ctx, e.Config.Timing.WriteTimeout)
	defer cancel()
	key, err := e.SettleRow(ctx, row)
	switch {
	case mirror.Stuck(err):
		e.stuck(key, err)
		if !e.Layout.Native() {
			e.stuckRows.add(row, err)
		}
		return err
	case refused(err):
		return annotate(err, "the row cannot be moved to the target")
	}
	return nil
}

func (e *engine) attemptHome(ctx context.Context, writes []*mirror.HomeWrite) (mirror.Attempt, error) {
	return e.inFlight(ctx, writes, func(ctx context.Context, flight control.Flight) mirror.Attempt {
		return e.WriteHome(ctx, writes, flight.Finished())
	})
}

// inFlight makes one attempt at writes, as a write in flight.
func (e *engine) inFlight(ctx context.Context, writes []*mirror.HomeWrite, try func(context.Context, control.Flight) mirror.Attempt) (mirror.Attempt, error) {
	flight, err := e.Member.Begin()
	if err != nil {
		return mirror.Done, err
	}
	defer flight.End()
	ctx, cancel := context.WithDeadline(ctx, flight.Deadline)
	defer cancel()
	attempt := try(ctx, flight)
	for _, w := range writes {
		if attempt == mirror.Done && !bt.Definite(w.Result.Err) {
			deadline, _ := ctx.Deadline()
			flight.Unknown(deadline)
			e.targetFailed(flight.State, owner{}, opWrite)
		}
	}
	return attempt, nil
}

// writeFinishedBulk sends a bulk write on as one, now that no row needs sealing.
func (e *engine) writeFinishedBulk(ctx context.Context, writes []*write) {
	var sent []*write
	var requests []bt.Write
	for _, w := range writes {
		lowered, _, err := e.Lower(&w.HomeWrite, true)
		if w.Result.Err = err; err == nil && len(lowered.Mutations) > 0 {
			sent, requests = append(sent, w), append(requests, lowered)
		}
	}
	for i, res := range e.Target.ApplyAll(ctx, requests) {
		sent[i].Result = res
	}
}
