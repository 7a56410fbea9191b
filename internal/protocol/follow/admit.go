package follow

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/row"
)

func errRetired(table, successor string) error {
	return status.Errorf(codes.FailedPrecondition,
		"btmigrate: %s is the source of migration %q, whose proxies alone may serve it: "+
			"give this one that migration's configuration", table, successor)
}

var errUnsure = status.Error(codes.Unavailable,
	"btmigrate: the write was not made, as this translator cannot tell whether the table's next migration has taken over")

// lapsed uses both clocks: the monotonic one cannot be set back, and the wall clock goes on while a machine is
// suspended.
func (v *view) lapsed(now time.Time) bool {
	return now.After(v.leaseEnd) || now.UnixNano() > v.leaseEnd.UnixNano()
}

func (v *view) change() *marks.Change {
	if v == nil || v.definition == nil {
		return nil
	}
	return v.definition.Revision.Change
}

// Lapsed reports whether the revision may have changed unseen.
func (f *Follower) Lapsed() bool {
	v := f.view.Load()
	return v != nil && v.lapsed(time.Now())
}

// KeepsExpired reports whether a write must leave expired cells in place, as a rule may be about to keep them.
func (f *Follower) KeepsExpired() bool {
	v := f.view.Load()
	if v == nil {
		return false
	}
	now, change := time.Now(), v.change()
	return v.lapsed(now) || now.Before(v.keepUntil) || (change != nil && change.Step == marks.StepHold)
}

// Writable returns the families that a write may name, or nil if Bigtable is to judge that. A family that is being
// added is not among them: some translator would not carry its cells, or not delete them with their row.
func (f *Follower) Writable() *row.Schema {
	v := f.view.Load()
	switch change := v.change(); {
	case v == nil || v.definition == nil || f.mapper.Layout.Native():
		return nil
	case change != nil && change.Step == marks.StepHold:
		return &change.From
	}
	return &v.definition.Revision.Families.Schema
}

// Refusal returns an error if the table is known to be its successor's.
func (f *Follower) Refusal() error {
	if v := f.view.Load(); v != nil {
		return v.refusal
	}
	return nil
}

// AdmitRead precedes a read. A process that has been frozen catches up first.
func (f *Follower) AdmitRead(ctx context.Context) error {
	if v := f.view.Load(); v != nil && f.behind(v) {
		f.catchUp(ctx)
	}
	return f.Refusal()
}

// AdmitWrite precedes a write, and returns the deadline by which it lands before a change has been waited out,
// whatever timeouts this process has. That is zero if there is none to keep.
func (f *Follower) AdmitWrite(ctx context.Context) (deadline time.Time, err error) {
	if err := f.AdmitRead(ctx); err != nil {
		return time.Time{}, err
	}
	v := f.view.Load()
	if v == nil || v.definition == nil {
		return time.Time{}, nil
	}
	now, agreed := time.Now(), f.timing(v)
	switch {
	case v.refusal != nil:
		return time.Time{}, v.refusal
	case !v.lapsed(now):
		return v.leaseEnd.Add(agreed.WriteTimeout), nil
	case v.succeeded:
		return time.Time{}, errUnsure
	}
	return now.Add(agreed.Lease + agreed.WriteTimeout), nil // the lease may be renewed under it
}

// behind reports whether the lease has run out for want of trying. While reads of the revision fail, requests do
// not wait for one.
func (f *Follower) behind(v *view) bool {
	now := time.Now()
	return v.lapsed(now) && now.Round(0).Sub(v.failedAt) > 3*interval.RevisionPoll(f.timing(v))
}

func (f *Follower) catchUp(ctx context.Context) {
	// A caller that gives up must not count as an outage, which would let the others go on unaware.
	ctx, cancel := f.tables.Promptly(context.WithoutCancel(ctx))
	defer cancel()
	if f.takeTurn(ctx) != nil {
		return
	}
	defer func() { <-f.turn }()
	if f.behind(f.view.Load()) {
		_ = f.refresh(ctx) // the view says that it failed
	}
}

// Leased returns a function that reports whether the lease has held without a gap since.
func (f *Follower) Leased(ctx context.Context) func() bool {
	_ = f.AdmitRead(ctx) // it only refuses a proxy
	v := f.view.Load()
	return func() bool { return !v.lapsed(time.Now()) }
}
