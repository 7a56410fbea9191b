package backfill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Clear deletes the rows of pending tenants from the target, so that they can be migrated afresh.
// It never touches the source, and takes no key list. A tenant that is not pending gives a
// [*tenants.Refusal], and so does a silent proxy that may still write its rows to the target. A name
// that nothing knows is left out of the result, and gives a tenants.UnknownError.
func Clear(ctx context.Context, cfg config.Config, opts jobs.Options) (jobs.Result, error) {
	if opts.Keys != nil {
		return jobs.Result{}, fmt.Errorf("%w: a reset takes no key list", config.ErrInvalid)
	}
	var met sync.Map // the tenants that had rows in the target
	res, err := run(ctx, cfg, job.Spec{
		Kind: jobs.Reset, Options: opts,
		Check: checkPending,
		Ranges: func(j *job.Job) (source, target []row.Range) {
			target, _ = j.TargetRanges()
			return nil, target
		},
		Prepare:   awaitProxies,
		NewWorker: func(j *job.Job) func(context.Context, *job.Piece) error { return newClearer(j, &met).clear },
		Conclude:  conclude(log.KindReset),
	})
	if err != nil {
		return res, err
	}
	unmet := slices.DeleteFunc(slices.Clone(opts.Tenants), func(name string) bool {
		_, found := met.Load(name)
		return found
	})
	err = checkKnown(ctx, cfg, unmet)
	if problem, ok := errors.AsType[*tenants.UnknownError](err); ok {
		res.Complete = job.Without(res.Complete, slices.Sorted(slices.Values(problem.Names())))
	}
	return res, err
}

// awaitProxies returns when no proxy can write the job's tenants to the target any more. One that is
// cut off and has not seen their rollback goes on doing so, until max_stale.
func awaitProxies(ctx context.Context, j *job.Job) error {
	if err := j.AwaitMoves(ctx); err != nil {
		return err
	}
	var lastMove int64
	for _, s := range j.Standings(j.Member.Lease.View().State) {
		lastMove = max(lastMove, s.MoveSeq)
	}
	members, err := j.Tables.Control.Members(ctx)
	if err != nil {
		return err
	}
	var behind []string
	for _, m := range members {
		if m.Role == tenants.Proxy && m.Read < lastMove {
			behind = append(behind, m.ID)
		}
	}
	if len(behind) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: tenants.GateMembers, Tenants: j.Names,
		Reason: "rows could come back, as these proxies have not seen the rollback: " + text.Some(behind),
		Next: suggest.Members.Line(j.Config) + "; for those that you know to be dead, " +
			suggest.Evict.For(j.Config, behind),
	}
}

// checkKnown returns a [tenants.UnknownError] for those of names that look like slips.
func checkKnown(ctx context.Context, cfg config.Config, names []string) error {
	cfg, err := cfg.Resolved()
	if err != nil {
		return err
	}
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	state, err := c.State(ctx)
	if err != nil {
		return err
	}
	unknown := roster.LookUp(ctx, c, state, names).WithSuggestions(ctx)
	unknown = slices.DeleteFunc(unknown, tenants.UnknownTenant.Plausible)
	if len(unknown) == 0 {
		return nil
	}
	return &tenants.UnknownError{Unknown: unknown}
}

func checkPending(cfg config.Config, state *log.State, names []string) (needed bool, err error) {
	moved := job.Where(state, names, func(s log.Standing) bool { return s.Rung != tenants.RungPending })
	if len(moved) == 0 {
		return true, nil
	}
	s := state.Of(moved[0])
	refusal := &tenants.Refusal{
		Gate: tenants.GateStage, Tenants: moved,
		Reason: fmt.Sprintf("only a pending tenant can be cleared from the target, and it is at %s", s.Stage()),
	}
	if s.Rung <= tenants.RungSwitchRead {
		refusal.Next = suggest.Rollback.For(cfg, moved, "--to", string(tenants.Pending))
	}
	return false, refusal
}

type clearer struct {
	job    *job.Job
	filter *job.TenantFilter
	batch  *job.Batch
	met    *sync.Map // those of the job's names that had rows
	// byKey reads tenants from the target keys of each part of the layout that has a template for them.
	byKey map[*layout.Mapping]*tenants.Resolver
}

func newClearer(j *job.Job, met *sync.Map) *clearer {
	c := &clearer{job: j, filter: j.NewTenantFilter(), batch: j.NewBatch(), met: met}
	c.byKey = map[*layout.Mapping]*tenants.Resolver{}
	for _, part := range j.Mapper.Layout.Parts() {
		r, err := tenants.ResolverOf(config.Config{Key: part.TargetKey(), Tenant: j.Config.Tenant})
		if err != nil { // a shape without the function's fields
			r, err = tenants.NewResolver(part.TargetKey())
		}
		if err == nil {
			c.byKey[part] = r
		}
	}
	return c
}

var deleteRow = []*pb.Mutation{bt.DeleteRow()}

func (c *clearer) clear(ctx context.Context, p *job.Piece) error {
	read := bt.Read{Ranges: p.Ranges, Filter: bt.KeysOnly, ReadOptions: c.job.Tables.Patient()}
	if c.job.Mapper.Layout.Shared() { // a slot is named by its column
		read.Filter = bt.Chain(bt.Latest, bt.StripValue)
	}
	c.batch.Discard()
	last, lastTenant := "", ""
	flush := func() error {
		if err := p.Pace(ctx); err != nil {
			return err
		}
		rows := int64(c.batch.Len())
		deleted, err := c.batch.Write(ctx, p)
		if err != nil {
			return err
		}
		return p.Pass(last, jobs.Counts{Rows: rows, Deleted: deleted})
	}
	err := c.job.Tables.Target.Each(ctx, read, func(r row.Row) error {
		if tenant, ok := c.tenantOf(r); ok && c.filter.Cares(tenant) {
			if err := c.batch.Add(r.Key, deleteRow); err != nil {
				return err
			}
			c.batch.Label(r.Key, tenant)
			if _, named := slices.BinarySearch(c.job.Names, tenant); named && tenant != lastTenant {
				c.met.Store(strings.Clone(tenant), true)
			}
			lastTenant = tenant
		}
		last = r.Key
		if p.Read(r.Size()) {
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
	if meta.IsMarker(r.Key) {
		return "", false
	}
	part := c.job.Mapper.At(layout.Slot{Row: r.Key}).Layout
	for _, cell := range r.Cells {
		slot := layout.Slot{Row: r.Key}
		if part.Shared() {
			slot.Column = string(cell.Qualifier)
			if cell.Family == meta.Family {
				continue
			}
		}
		if key, err := c.job.Mapper.Layout.Source(slot); err == nil {
			return c.job.Mapper.Tenants.Of(key)
		}
	}
	if c.byKey[part] == nil || !part.Shared() {
		return "", false
	}
	return c.byKey[part].Of(r.Key)
}
