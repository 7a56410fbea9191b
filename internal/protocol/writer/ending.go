package writer

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/tenants"
)

// A tenant that has finished before the others needs no seal and no token. But the table is still the migration's: a
// row delete must spare the meta family, and families still change by the log. So its writes stay writes in flight,
// and are lowered as at stop-write.

// lastRung reports whether no sync of a write's row can land any more.
func lastRung(flight control.Flight, w *Request) bool {
	return flight.Rung(w.owner.Tenant) == tenants.RungFinished
}

// writeFinished answers, with one request, the writes of finished tenants under copy. It returns the others.
func (wr *Writer) writeFinished(ctx context.Context, writes []*Request) (rest []*Request) {
	var finished []*Request
	for _, w := range writes {
		if w.route == routing.WriteFinished {
			finished = append(finished, w)
		} else {
			rest = append(rest, w)
		}
	}
	switch {
	case len(finished) == 0:
	case wr.lease.View().Finished():
		wr.writeFinishedBulk(ctx, finished, true)
	default:
		_, err := wr.inFlight(ctx, finished, func(ctx context.Context, flight control.Flight) outcome {
			wr.writeFinishedBulk(ctx, finished, flight.Finished())
			return done
		})
		if err != nil {
			fail(finished, err)
		}
	}
	endAll(finished)
	return rest
}

// classifyStray deals with a write that may leave a stray among the rows of a tenant at stop-write or beyond. It
// reports whether it has refused it.
func (b *batch) classifyStray(w *Request, tenant string) (refused bool) {
	switch standing := b.flight.Of(tenant); {
	case standing.Rung < tenants.RungStopWrite || onlyDeletes(w):
	case standing.RefusesStrays():
		err := fmt.Errorf("row %q does not fit the key template %q, and the source is no longer in use for tenant %s",
			w.Key, b.writer.cfg.KeyText(), text.Show(tenant))
		w.answer(bt.Result{Err: bt.Refusal(err)})
		return true
	default:
		w.lateStray = true
	}
	return false
}

// markLateStrays tells the target of those writes before they are made, once for each tenant.
func (b *batch) markLateStrays(ctx context.Context) {
	var marked map[string]error
	for i := range b.writes {
		w := &b.writes[i]
		if !w.lateStray || w.answered {
			continue
		}
		if marked == nil {
			marked = map[string]error{}
		}
		tenant, _ := b.writer.mapper.Tenants.OfPrefix(w.Key)
		if _, tried := marked[tenant]; !tried {
			marked[tenant] = b.writer.marks.MarkLateFor(ctx, b.flight, tenant, w.Key)
		}
		if err := marked[tenant]; err != nil {
			w.answer(bt.Result{Err: bt.Annotate(err, "the write was not made, as the target could not be told of its key")})
		}
	}
}
