package writer

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
)

var errRowBusy = status.Error(codes.Aborted, "btmigrate: the write was not made, as its row stayed busy")

// writeTarget answers writes whose rows are, or are about to be, at home in the target.
func (wr *Writer) writeTarget(ctx context.Context, writes []*Request) {
	if wr.byShape != nil {
		wr.writeByShape(ctx, writes)
		return
	}
	if len(writes) > 1 && wr.mapper.Layout.Native() {
		writes = wr.writeFinished(ctx, writes)
	}
	if wr.sealsInBulk(writes) {
		writes = wr.writeBulk(ctx, writes)
	}
	if wr.mapper.Layout.Native() {
		eachAtOnce(writes, func(w *Request) {
			if err := wr.writeRow(ctx, []*Request{w}); err != nil {
				w.Result = bt.Result{Err: err}
			}
			w.end()
		})
		return
	}
	eachAtOnce(byTargetRow(writes), func(group []*Request) { wr.writeEntity(ctx, group) })
}

// byTargetRow groups writes by their target row, keeping their order.
func byTargetRow(writes []*Request) (groups [][]*Request) {
	if len(writes) == 1 {
		return [][]*Request{writes}
	}
	index := map[string]int{}
	for _, w := range writes {
		i, ok := index[w.slot.Row]
		if !ok {
			i = len(groups)
			index[w.slot.Row] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], w)
	}
	return groups
}

// writeRow tries a write under copy until its row's intents have cleared. Waiting is not a write in flight: each
// attempt takes its own view and deadline. If it returns an error, nothing was applied.
func (wr *Writer) writeRow(ctx context.Context, writes []*Request) error {
	row := writes[0].slot.Row
	try := func() (outcome, error) { return wr.attemptHome(ctx, writes) }
	err := wr.persist(ctx, try, func() error { return wr.settle(ctx, row) })
	if rowsync.Stuck(err) {
		return wr.writeStuck(ctx, writes, err)
	}
	return err
}

// persist repeats try until it is done. It calls unblock while the row stays blocked.
func (wr *Writer) persist(ctx context.Context, try func() (outcome, error), unblock func() error) error {
	timing := wr.cfg.LiveTiming()
	if wr.tables.Control != nil {
		timing = wr.tables.Control.Bound()
	}
	// Long enough to wait out the intent of a proxy that crashed, and then to write.
	limit := time.Now().Add(2*timing.Settle() + timing.WriteTimeout)
	var pause interface{ NextBackOff() time.Duration }
	for attempts := 0; ; attempts++ {
		attempt, err := try()
		if err != nil || attempt == done {
			return err
		}
		if pause == nil {
			pause = bt.NewBackoff(interval.RowBackoff(timing))
		}
		if attempt == blocked && attempts >= 3 { // by now its own proxy should have cleared it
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
func (wr *Writer) settle(ctx context.Context, row string) error {
	if cause := wr.stuckRows.cause(row); cause != nil {
		return cause
	}
	ctx, cancel := context.WithTimeout(ctx, wr.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	key, err := wr.syncer.SettleRow(ctx, row)
	switch {
	case rowsync.Stuck(err):
		wr.observer.Stuck(wr.lease.View().State, key, err)
		if !wr.mapper.Layout.Native() {
			wr.stuckRows.add(row, err)
		}
		return err
	case bt.Refused(err):
		return bt.Annotate(err, "the row cannot be moved to the target")
	}
	return nil
}

func (wr *Writer) attemptHome(ctx context.Context, writes []*Request) (outcome, error) {
	return wr.inFlight(ctx, writes, func(ctx context.Context, flight control.Flight) outcome {
		return wr.tryHome(ctx, writes, flight)
	})
}

// inFlight makes one attempt at writes, as a write in flight.
func (wr *Writer) inFlight(
	ctx context.Context, writes []*Request, try func(context.Context, control.Flight) outcome,
) (outcome, error) {
	if err := outOfTime(ctx); err != nil {
		return done, err
	}
	flight, err := wr.lease.Begin()
	if err != nil {
		return done, err
	}
	defer flight.End()
	ctx, cancel := context.WithDeadline(ctx, flight.Deadline)
	defer cancel()
	attempt := try(ctx, flight)
	for _, w := range writes {
		if attempt == done && !bt.Definite(w.Result.Err) {
			deadline, _ := ctx.Deadline()
			flight.Unknown(deadline)
			wr.observer.TargetFailed(flight.State, observe.Owner{}, observe.Write)
		}
	}
	return attempt, nil
}
