package dualwrite

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// readRow reads one row that is routed to the target.
//
// The source may always stand in for a row that was at home there at some moment of the request: it
// then holds the row's present state, or its last before the home moved.
func (e *engine) readRow(ctx context.Context, p readPlan, read bt.Read) (row.Row, error) {
	keys := []string{read.Ranges[0].Start}
	for {
		rung := p.look.Rung(p.owner.Tenant)
		route := p.routeAt(rung)
		if route == routing.ReadSwitched && !p.via.health.WorthTrying(e.cfg.LiveTiming(), p.owner.Tenant) {
			e.observer.TargetFailed(p.look.State, p.owner, observe.Read)
			route = routing.ReadFallback
		}
		if !route.UsesTarget() {
			return e.sourceRow(ctx, p.via, keys[0], &read, rung)
		}
		query := reader.Query{Read: read, Homes: route == routing.ReadHome, Finished: p.look.Finished(), Via: p.via.target}
		if route == routing.ReadSwitched {
			query.Stall = routing.Patience(ctx, e.cfg.LiveTiming(), routing.ReadPatience)
		}
		found, err := e.reader.Lookup(ctx, keys, query)
		outlived := e.outlived(&p)
		switch {
		case outlived:
		case err != nil && (!e.readFailed(ctx, &p, err) || route != routing.ReadSwitched):
			return row.Row{}, err
		case err != nil:
			return e.sourceRow(ctx, p.via, keys[0], &read, rung)
		}
		if err == nil {
			p.via.health.Served(p.owner.Tenant)
		}
		if !outlived && e.holds(&p) {
			if stands, err := e.stands(&p, &found[0], route); stands || err != nil {
				return found[0].Row, err
			}
			return e.sourceRow(ctx, p.via, keys[0], &read, rung)
		}
		look, err := e.look()
		if err != nil {
			return row.Row{}, err
		}
		p = e.planRead(look, p.via, read.Ranges, false)
	}
}

// readFailed counts an error of the target's, and reports whether it was the target's fault.
func (e *engine) readFailed(ctx context.Context, p *readPlan, err error) bool {
	if ctx.Err() != nil || status.Code(err) == codes.InvalidArgument {
		return false
	}
	if bt.Refused(err) {
		e.observer.HomeFailed(p.look.State, p.owner, err)
	} else {
		p.via.health.Failed(p.owner.Tenant)
		e.observer.TargetFailed(p.look.State, p.owner, observe.Read)
	}
	return true
}

// stands reports whether an entry of the target's is the row. If not, the source has it.
func (e *engine) stands(p *readPlan, found *reader.Entry, route routing.ReadRoute) (bool, error) {
	if found.Expired {
		if slot, err := e.mapper.Layout.Locate(found.Key); err == nil {
			e.queue.Add(slot.Row, rowsync.Change{Key: found.Key, Scope: mapper.Nothing})
		}
	}
	switch {
	case found.Dirty:
		e.observer.DirtyRead()
	case route == routing.ReadHome && !found.Home:
	case found.Err != nil && route == routing.ReadSwitched:
		tenant, _ := e.mapper.Tenants.Of(found.Key)
		e.observer.TargetFailed(p.look.State, observe.Owner{Tenant: tenant, Single: true}, observe.Read)
	case found.Err != nil:
		tenant, fits := e.mapper.Tenants.Of(found.Key)
		e.observer.HomeFailed(p.look.State, observe.Owner{Tenant: tenant, Single: fits}, found.Err)
		return false, found.Err
	default:
		return true, nil
	}
	return false, nil
}

// sourceRow reads a row from the source. From switch-read on it leaves out what the target would.
func (e *engine) sourceRow(
	ctx context.Context, via *access, key string, read *bt.Read, rung tenants.Rung,
) (row.Row, error) {
	switch {
	case rung < tenants.RungSwitchRead:
		return via.source.CountedRow(ctx, key, read.Filter, read.Stats)
	case e.mapper.Rules.Key(key):
		return row.Row{}, nil
	case !e.mapper.Hides():
		return via.source.CountedRow(ctx, key, read.Filter, read.Stats)
	}
	local, err := e.mapper.Compile(read.Filter)
	if err != nil {
		return row.Row{}, err
	}
	found, err := via.source.CountedRow(ctx, key, nil, read.Stats)
	if err != nil {
		return row.Row{}, err
	}
	found.Cells = e.mapper.Visible(found)
	return filtered(found, local)
}

func filtered(r row.Row, filter *eval.Filter) (_ row.Row, err error) {
	if filter != nil && len(r.Cells) > 0 {
		r.Cells, err = filter.Apply(r)
	}
	return r, err
}
