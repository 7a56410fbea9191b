package emulator

import (
	"cmp"
	"context"
	"time"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

var errNoReply = status.Error(codes.Unavailable, "emulator: injected loss of the reply")

// exchange is one call on its way through the faults and the database. Both
// transports drive it by calling next.
type exchange struct {
	server  *Server
	ctx     context.Context
	method  *method
	call    Call
	route   route
	refusal error // why the call has no route
	plan    plan
	stats   *tableStats

	pending chan outcome // non-nil while another goroutine runs the call
	outcome outcome
}

// outcome is the result of applying a call.
type outcome struct {
	first proto.Message // nil once delivered
	rest  replies
	err   error
}

// begin starts a call, and does not block. Faults are chosen here, in order of arrival.
func (s *Server) begin(
	ctx context.Context, m *method, caller string, md metadata.MD, req proto.Message, size int,
) *exchange {
	if names := md[CallerHeader]; caller == "" && len(names) > 0 {
		caller = names[0]
	}
	x := &exchange{server: s, ctx: ctx, method: m}
	x.call = Call{Table: tableID(req), Method: m.name, Caller: caller, Request: req}
	x.call.Deadline, _ = ctx.Deadline()
	x.call.Features = s.features.parse(md)
	if m.isData {
		x.findRoute(req.(dataRequest))
	}
	x.stats = s.stats.table(x.call.Table)
	x.stats.received(x.call, size)
	x.plan = s.rules.planFor(x.call)

	if x.plan.Latency <= 0 && x.plan.RowLatency <= 0 && !x.plan.Hang && x.plan.hold == nil {
		x.outcome = x.run()
		return x
	}
	x.pending = make(chan outcome, 1)
	s.spawn(func() { x.pending <- x.run() })
	return x
}

func (x *exchange) findRoute(req dataRequest) {
	x.call.Profile = cmp.Or(req.GetAppProfileId(), defaultProfile)
	x.route, x.refusal = x.server.db.route(req)
	if x.refusal == nil {
		x.call.Cluster = x.route.cluster.id
	}
}

// next returns the next reply, or nil after the last.
func (x *exchange) next() (proto.Message, error) {
	if x.pending != nil {
		out, err := await(x.ctx, x.server, x.pending)
		if err != nil {
			return nil, err
		}
		x.outcome = out
		x.pending = nil
	}
	if err := x.server.alive(x.ctx); err != nil {
		return nil, err
	}
	if x.outcome.err != nil {
		return nil, x.outcome.err
	}
	if first := x.outcome.first; first != nil {
		x.outcome.first = nil
		return first, nil
	}
	return x.outcome.rest()
}

// run takes the call through its plan.
func (x *exchange) run() outcome {
	err := x.sleep(x.ctx, x.plan.Latency)
	if err == nil && x.plan.AfterRows <= 0 {
		err = x.hangOrFail()
	}
	if err != nil {
		x.passOnHold()
		return outcome{err: err}
	}
	if x.plan.Late > 0 {
		x.server.spawn(func() {
			if x.sleep(context.Background(), x.plan.Late) == nil {
				x.applyHeld()
			}
		})
		return outcome{err: errNoReply}
	}
	out := x.applyHeld()
	if x.plan.LoseReply {
		return outcome{err: errNoReply}
	}
	return out
}

// passOnHold leaves the hold, if this call had claimed one, to the next call.
func (x *exchange) passOnHold() {
	if h := x.plan.hold; h != nil {
		x.server.rules.addHold(h)
	}
}

func (x *exchange) sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return x.server.alive(ctx)
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	_, err := await(ctx, x.server, timer.C)
	return err
}

func (x *exchange) hangOrFail() error {
	if x.plan.Hang {
		if _, err := await(x.ctx, x.server, x.plan.unhang); err != nil {
			return err
		}
	}
	if x.plan.Err != nil {
		return x.advise(toStatus(x.plan.Err).Err())
	}
	return nil
}

// advise adds the plan's RetryInfo to an injected error.
func (x *exchange) advise(err error) error {
	if err == nil || x.plan.RetryAfter <= 0 || !x.call.Features.GetRetryInfo() {
		return err
	}
	advice := &errdetails.RetryInfo{RetryDelay: durationpb.New(x.plan.RetryAfter)}
	advised, detailErr := toStatus(err).WithDetails(advice)
	if detailErr != nil {
		return err
	}
	return advised.Err()
}

// rateLimit returns the plan's RateLimitInfo, or nil.
func (x *exchange) rateLimit() *btpb.RateLimitInfo {
	limit := x.plan.RateLimit
	asked := x.call.Features.GetMutateRowsRateLimit() || x.call.Features.GetMutateRowsRateLimit2()
	if !asked || limit == (RateLimit{}) {
		return nil
	}
	return &btpb.RateLimitInfo{Period: durationpb.New(limit.Period), Factor: limit.Factor}
}

// interrupt is the fault that strikes a scan after AfterRows rows.
func (x *exchange) interrupt() error {
	if !x.plan.Hang && x.plan.Err == nil {
		return errNoReply
	}
	return x.hangOrFail()
}

func (x *exchange) applyHeld() outcome {
	if x.plan.hold == nil {
		return x.apply()
	}
	return x.plan.hold.around(x.apply, x.server.closed)
}

// apply runs the call as far as its first reply.
func (x *exchange) apply() outcome {
	if x.refusal != nil {
		return outcome{err: x.refusal}
	}
	rest, err := x.method.run(x.server.db, x)
	if err != nil {
		return outcome{err: err}
	}
	first, err := rest()
	return outcome{first: first, rest: rest, err: err}
}

// toStatus converts an error as a gRPC server does a handler's.
func toStatus(err error) *status.Status {
	if st, ok := status.FromError(err); ok {
		return st
	}
	return status.FromContextError(err)
}
