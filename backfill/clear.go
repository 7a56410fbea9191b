package backfill

import (
	"context"
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/internal/text"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Clear deletes the rows of pending tenants from the target, so that they can be migrated afresh.
// It never touches the source, and takes no key list. A tenant that is not pending gives a
// [*tenants.Refusal].
func Clear(ctx context.Context, cfg config.Config, opts Options) (Result, error) {
	if opts.Keys != nil {
		return Result{}, fmt.Errorf("%w: a reset takes no key list", config.ErrInvalid)
	}
	return run(ctx, cfg, job.Spec{
		Kind: job.Clear, Options: opts,
		Check: checkPending,
		Ranges: func(j *job.Job) (source, target []row.Range) {
			target, _ = j.TargetRanges()
			return nil, target
		},
		Prepare:   func(ctx context.Context, j *job.Job) error { return j.AwaitMoves(ctx) },
		NewWorker: func(j *job.Job) func(context.Context, *job.Piece) error { return newClearer(j).clear },
		Conclude:  conclude(tenants.KindReset),
	})
}

func checkPending(state *tenants.State, names []string) (needed bool, err error) {
	moved := job.Where(state, names, func(s tenants.Standing) bool { return s.Rung != tenants.RungPending })
	if len(moved) == 0 {
		return true, nil
	}
	s := state.Of(moved[0])
	refusal := &tenants.Refusal{
		Gate: "stage", Tenants: moved,
		Reason: fmt.Sprintf("only a pending tenant can be cleared from the target, and it is at %s", s.Stage()),
	}
	if s.Rung <= tenants.RungSwitchRead {
		refusal.Next = text.Command("rollback", moved, "--to", string(tenants.Pending))
	}
	return false, refusal
}

type clearer struct {
	*job.Job
	sieve *job.Sieve
	batch *job.Batch
	byKey *tenants.Resolver // reads tenants from target keys, if the layout has a template that can
}

func newClearer(j *job.Job) *clearer {
	c := &clearer{Job: j, sieve: j.NewSieve(), batch: j.NewBatch()}
	if r, err := tenants.NewResolver(j.Config.Layout.Key); err == nil && r.Whole() == j.Tenants.Whole() {
		c.byKey = r
	}
	return c
}

var deleteRow = []*pb.Mutation{bt.DeleteRow()}

func (c *clearer) clear(ctx context.Context, p *job.Piece) error {
	read := bt.Read{Ranges: p.Ranges, Filter: bt.KeysOnly, ReadOptions: c.Patient()}
	if c.Layout.Shared() { // a slot is named by its column
		read.Filter = bt.Chain(bt.Latest, bt.StripValue)
	}
	c.batch.Discard()
	last := ""
	flush := func() error {
		if err := p.Pace(ctx); err != nil {
			return err
		}
		rows := int64(c.batch.Len())
		deleted, err := c.batch.Write(ctx, p)
		if err != nil {
			return err
		}
		return p.Pass(last, job.Counts{Rows: rows, Deleted: deleted})
	}
	err := c.Target.Each(ctx, read, func(r row.Row) error {
		if tenant, ok := c.tenantOf(r); ok && c.sieve.Cares(tenant) {
			if err := c.batch.Add(r.Key, deleteRow); err != nil {
				return err
			}
			c.batch.Label(r.Key, tenant)
		}
		if last = r.Key; p.Read(r.Size()) {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

// tenantOf returns the tenant of a target row, which may hold nothing but meta cells.
func (c *clearer) tenantOf(r row.Row) (string, bool) {
	if mirror.IsMarker(r.Key) {
		return "", false
	}
	for _, cell := range r.Cells {
		slot := layout.Slot{Row: r.Key}
		if c.Layout.Shared() {
			if slot.Column = string(cell.Qualifier); cell.Family == mirror.MetaFamily {
				continue
			}
		}
		if key, err := c.Layout.Source(slot); err == nil {
			return c.Tenants.Of(key)
		}
	}
	if c.byKey == nil || !c.Layout.Shared() {
		return "", false
	}
	return c.byKey.Of(r.Key)
}
