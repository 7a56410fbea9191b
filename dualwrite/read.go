package dualwrite

import (
	"context"
	"math/bits"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// readPlan says which table each range of a read needs, under one view of the log.
type readPlan struct {
	look           control.Look
	owner          observe.Owner
	via            *access
	rungs          routing.RungSet
	source, target []row.Range
	// unsure holds the ranges of one tenant that need the source only if it has strays.
	unsure []unsureRange
	// spareTarget makes tenants at switch-read fall back to the source.
	spareTarget bool
	routes      [routing.ReadHome + 1]bool
	// refusal is set if a range lies in a tenant that a finished migration has left behind.
	refusal error
}

type unsureRange struct {
	keys   row.Range
	tenant string
}

func (p *readPlan) routeAt(rung tenants.Rung) routing.ReadRoute {
	route := routing.Of(p.look, rung).Read
	if route == routing.ReadSwitched && p.spareTarget {
		return routing.ReadFallback
	}
	return route
}

// holds reports whether what the target has answered so far under p may be used.
func (e *engine) holds(p *readPlan) bool {
	// A rollback can take a tenant back from switch-read, and a rebuild of the log from the handover.
	revocable := p.routes[routing.ReadSwitched] || (p.rungs.Has(tenants.RungHandover) && !p.look.Cautious)
	return (!revocable || e.member.Lease.Holds(p.look.View)) &&
		(!p.routes[routing.ReadHome] || e.member.Lease.SealsStand())
}

// unfitRung is the rung of a key that fits no tenant.
func unfitRung(state *log.State) tenants.Rung {
	if state.Finished() {
		return tenants.RungFinished
	}
	return tenants.RungPending
}

func (e *engine) planRead(look control.Look, via *access, ranges []row.Range, spareTarget bool) readPlan {
	p := readPlan{look: look, via: via, spareTarget: spareTarget}
	for i, r := range ranges {
		o, rungs, allFit := e.rungsOf(look.State, r)
		if i == 0 {
			p.owner = o
		} else if p.owner != o {
			p.owner = observe.Owner{}
		}
		if o.Single && rungs.Has(tenants.RungFinished) && look.Of(o.Tenant).Skipped {
			p.refusal = writer.Skipped(o.Tenant)
		}
		var source, target bool
		for rung := range tenants.RungFinished + 1 {
			if rungs.Has(rung) {
				route := p.routeAt(rung)
				source = source || route.UsesSource()
				target = target || route.UsesTarget()
				p.routes[route] = true
			}
		}
		p.rungs |= rungs
		if target && !o.Single && r.IsPoint() {
			if _, _, err := e.mapper.Tenants.Find(r.Start); err != nil {
				p.refusal = bt.Refusal(err)
			}
		}
		if source {
			p.source = appendRange(p.source, ranges, i)
		} else if !allFit && !look.Finished() && !look.Of(o.Tenant).LeftSource() {
			p.unsure = append(p.unsure, unsureRange{r, o.Tenant})
		}
		if target {
			p.target = appendRange(p.target, ranges, i)
		}
	}
	return p
}

// appendRange appends ranges[i], without copying while it has had all before it.
func appendRange(to, ranges []row.Range, i int) []row.Range {
	if len(to) == i {
		return ranges[: i+1 : i+1]
	}
	return append(to, ranges[i])
}

// rungsOf finds whose keys a range can hold, and whether all of its keys fit the template.
func (e *engine) rungsOf(state *log.State, r row.Range) (o observe.Owner, rungs routing.RungSet, allFit bool) {
	if r.IsPoint() {
		var err error
		o.Tenant, o.Single, err = e.mapper.Tenants.Find(r.Start)
		if err != nil { // it may be any tenant's row, so the source will do only if it does for all
			return o, e.rungs.At(state).All | routing.Only(unfitRung(state)), false
		}
		if !o.Single {
			return o, routing.Only(unfitRung(state)), false
		}
		return o, routing.Only(state.Rung(o.Tenant)), true
	}
	prefix := r.CommonPrefix()
	allFit = e.mapper.Tenants.AllFit(prefix)
	o.Tenant, o.Single = e.mapper.Tenants.OfPrefix(prefix)
	if o.Single {
		return o, routing.Only(state.Rung(o.Tenant)), allFit
	}
	rungs = e.rungs.At(state).Within(r)
	if !allFit {
		rungs |= routing.Only(unfitRung(state))
	}
	return o, rungs, allFit
}

// read starts a ReadRows request.
func (e *engine) read(ctx context.Context, req *pb.ReadRowsRequest) (replies, error) {
	if err := e.migration.Follower.AdmitRead(ctx); err != nil {
		return nil, err
	}
	look, err := e.look()
	if err != nil {
		return nil, err
	}
	read, err := serve.Read(req)
	if err != nil {
		return nil, err
	}
	p := e.planRead(look, e.accessOf(req.AppProfileId), read.Ranges, false)
	e.scans.See(read.Ranges)
	e.observeRead(&p, read)
	switch {
	case p.refusal != nil:
		return nil, p.refusal
	case len(p.target) == 0 && len(read.Ranges) > 0:
		return e.relayRead(ctx, &p, req)
	}
	read.Stats = serve.StatsFor(req)
	var began time.Time
	if read.Stats != nil {
		began = time.Now()
	}
	var rows serve.RowSource
	switch {
	case len(read.Ranges) == 0:
		_, err = eval.Compile(req.Filter)
		rows = serve.OneRow(row.Row{})
	case len(read.Ranges) == 1 && read.Ranges[0].IsPoint():
		var found row.Row
		found, err = e.readRow(ctx, p, read)
		rows = serve.OneRow(found)
	default:
		read.Heartbeats = serve.AcceptsHeartbeats(ctx)
		s := &scan{e: e, ctx: ctx, read: read, spoke: time.Now()}
		rows = s
		err = s.start(p)
	}
	return serve.Rows(req, rows, e.mapper.Shape().Order, began, read.Stats), err
}

// relayRead passes a read that concerns the source alone on as it is.
func (e *engine) relayRead(ctx context.Context, p *readPlan, req *pb.ReadRowsRequest) (replies, error) {
	source := p.via.source
	if p.rungs == routing.Only(tenants.RungPending) {
		source = p.via.own
	}
	if req.AppProfileId != source.Profile || req.TableName != source.Name {
		req = &pb.ReadRowsRequest{
			TableName: source.Name, AppProfileId: source.Profile, Rows: req.Rows, Filter: req.Filter,
			RowsLimit: req.RowsLimit, Reversed: req.Reversed, RequestStatsView: req.RequestStatsView,
		}
	}
	oneRow := len(p.source) == 1 && p.source[0].IsPoint()
	stream, err := source.Relay(ctx, req, !oneRow && serve.AcceptsHeartbeats(ctx))
	return relay{stream}, err
}

// observeRead counts a read, checks that the target could serve it, and offers it for comparison.
func (e *engine) observeRead(p *readPlan, read bt.Read) {
	if p.rungs == 0 {
		return
	}
	state, to := p.look.State, observe.Both
	if len(p.target) == 0 {
		to = observe.Source
	} else if len(p.source) == 0 {
		to = observe.Target
	}
	e.observer.Served(state, p.owner, observe.Read, tenants.Rung(bits.Len8(uint8(p.rungs))-1), to)
	if p.rungs == routing.Only(tenants.RungPending) {
		return
	}
	rules, first := e.mapper.Rules, read.Ranges[0]
	if !rules.Empty() && (rules.Reads(read.Filter) || (first.IsPoint() && rules.Key(first.Start))) {
		e.observer.UsedExcluded(state, p.owner, observe.Read)
	}
	if !p.rungs.Any(tenants.RungVerify, tenants.RungSwitchRead) || p.look.Outdated {
		return
	}
	if err := e.mapper.Servable(read.Ranges); err != nil {
		e.observer.Unservable(state, p.owner, err)
	} else if !p.look.Cautious {
		e.shadow.Offer(state, read, p.owner.Tenant, p.owner.Single)
	}
}
