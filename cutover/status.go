package cutover

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// Status is where a migration stands.
type Status = status.Migration

// Status describes the given tenants, whether or not the log names them. Given none it describes
// all that the log names, among them [tenants.Everyone] once that has moved or if the table moves as
// a whole. It needs only the control table: the source, the target and the journal may be down.
func (d *Driver) Status(ctx context.Context, names ...string) (_ *Status, err error) {
	if len(names) > 0 {
		if names, err = d.check(names); err != nil {
			return nil, err
		}
	}
	return d.observer.Status(ctx, names, newStatusGates)
}

// Fleet is [Driver.Members] with each member's health and lag.
func (d *Driver) Fleet(ctx context.Context) ([]status.Member, error) { return d.observer.Members(ctx) }

// Timeline returns the shadow reads since a time, oldest first. Proxies record them in intervals of
// 120 polls, by default a minute, and those are merged to give at most the given number of samples.
// A time without shadow reads has no sample.
func (d *Driver) Timeline(ctx context.Context, since time.Time, most int) ([]status.Sample, error) {
	return d.observer.Timeline(ctx, since, most)
}

// Inspect reads the row of a source key on both sides, and changes nothing. The cells are one look
// and the verdict is a later one, so they can disagree about a row that is being written.
func (d *Driver) Inspect(ctx context.Context, key string) (*status.Inspection, error) {
	return d.observer.Inspect(ctx, key)
}

// History returns the log's entries, oldest first. Given tenants, it returns the entries that
// concerned any of them, which for a tenant include those of [tenants.Everyone] until it was named.
func (d *Driver) History(ctx context.Context, names ...string) ([]tenants.Event, error) {
	return d.observer.History(ctx, names)
}
