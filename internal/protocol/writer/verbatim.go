package writer

import (
	"context"
	"sync"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/tenants"
)

// Forward sends a request to own without decoding it, if all its keys are those of pending tenants. It is then a write
// in flight like any other. If it reports false, nothing was done.
func (wr *Writer) Forward(
	ctx context.Context, v *bt.Verbatim, own *bt.Table, reply func(msg any) error,
) (forwarded bool, err error) {
	if ctx.Err() != nil || !own.Takes(v) {
		return false, nil
	}
	flight, err := wr.lease.Begin()
	if err != nil {
		return false, nil //nolint:nilerr // the decoded request meets it again, and gives it to each entry
	}
	if !wr.onlyPending(flight.Look, v.Keys) {
		flight.End()
		return false, nil
	}
	wr.observer.ServedPending(len(v.Keys))
	ctx, span := observe.StartSpan(ctx, observe.SpanSource)
	ctx, cancel := context.WithDeadline(ctx, flight.Deadline)
	defer cancel()

	var ending sync.Once
	end := func(definite bool) {
		ending.Do(func() {
			if deadline, _ := ctx.Deadline(); !definite {
				flight.Unknown(deadline)
			}
			flight.End()
		})
	}
	// A client that stops reading blocks a reply, and must not hold up the migration with it.
	defer context.AfterFunc(ctx, func() { end(false) })()
	definite, err := own.Forward(ctx, v, reply)
	end(definite)
	span.End(err)
	return true, err
}

// onlyPending reports whether classify would send each of keys to the source, and do nothing else.
func (wr *Writer) onlyPending(look control.Look, keys []string) bool {
	if look.Outdated || look.Identity.Through != "" {
		return false
	}
	for _, key := range keys {
		tenant, fits := wr.mapper.Tenants.Of(key)
		if !fits || bt.CheckKey(key) != nil || look.Rung(tenant) != tenants.RungPending {
			return false
		}
	}
	return true
}
