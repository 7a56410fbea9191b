package dualwrite

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// scan reads ranges that involve the target. It walks both tables side by side and takes each row
// from where its tenant's route says, so its memory does not grow with the scan. When its view of
// the log no longer holds, or the target fails, it plans again from the last key it passed.
type scan struct {
	e    *engine
	ctx  context.Context
	read bt.Read
	plan readPlan
	join *reader.Join
	// local is set when the source is read unfiltered, so that what the target would hide can be left out first.
	local *eval.Filter
	last  string
	spoke time.Time // when it last returned a heartbeat
	// heard is set once the target has answered under this plan.
	heard bool

	window   window
	returned int64
	// dirtyMet counts the rows that have needed a second read, and dirtyEmpty those of them that had no cells.
	dirtyMet, dirtyEmpty int
}

var errTargetSick = status.Error(codes.Unavailable, "btmigrate: the target keeps failing")

// heartbeatEvery is the least time between two heartbeats.
const heartbeatEvery = time.Second

// start opens the tables for p, or without the target if that fails and p allows it.
func (s *scan) start(p readPlan) error {
	s.plan = p
	if err := s.open(); err != nil {
		return s.recover(err)
	}
	return nil
}

func (s *scan) open() (err error) {
	e, p := s.e, &s.plan
	if p.routes[routing.ReadSwitched] && !p.via.health.WorthTrying(e.cfg.LiveTiming(), p.owner.Tenant) {
		return reader.TargetError{Err: errTargetSick}
	}
	ofSource, ofTarget := s.read, s.read
	ofSource.Ranges = p.source
	ofTarget.Ranges = p.target
	s.local = nil
	s.heard = false
	if e.mapper.Hides() && (p.routes[routing.ReadFallback] || p.routes[routing.ReadHome]) {
		if s.local, err = e.mapper.Compile(s.read.Filter); err != nil {
			return err
		}
		ofSource.Filter = nil
	}
	if p.routes[routing.ReadSwitched] {
		// A filter can keep a healthy scan silent for a while.
		ofTarget.Stall = routing.Patience(s.ctx, e.cfg.LiveTiming(), routing.ReadPatience)
		if s.read.Filter != nil {
			ofTarget.Stall = routing.Patience(s.ctx, e.cfg.LiveTiming(), e.cfg.LiveTiming().WriteTimeout)
		}
	}
	query := reader.Query{
		Read: ofTarget, Homes: p.routes[routing.ReadHome], Finished: p.look.Finished(), Via: p.via.target,
	}
	target, err := e.reader.Read(s.ctx, query)
	if err != nil {
		return reader.TargetError{Err: err}
	}
	if ofSource.Ranges, err = s.withStrays(p.source, query); err != nil {
		target.Close()
		return reader.TargetError{Err: err}
	}
	s.join = reader.NewJoin(reader.Plain(p.via.source.Scan(s.ctx, ofSource)), target, s.read.Reversed)
	return nil
}

// withStrays adds the ranges in which the source holds keys that do not fit the template.
func (s *scan) withStrays(ranges []row.Range, query reader.Query) ([]row.Range, error) {
	if len(s.plan.unsure) == 0 {
		return ranges, nil
	}
	ranges = slices.Clone(ranges)
	hasStrays := map[string]bool{}
	for _, u := range s.plan.unsure {
		if _, asked := hasStrays[u.tenant]; !asked {
			has, err := s.e.migration.Marks.HasStrays(s.ctx, u.tenant, query.Via, query.ReadOptions)
			if err != nil {
				return nil, err
			}
			hasStrays[u.tenant] = has
		}
		if hasStrays[u.tenant] {
			ranges = append(ranges, u.keys)
		}
	}
	return row.Merge(ranges), nil
}

// recover goes on without the target after an error of the target's, if any tenant can.
func (s *scan) recover(err error) error {
	failure, ok := errors.AsType[reader.TargetError](err)
	if !ok {
		return err
	}
	if s.e.outlived(&s.plan) {
		return s.restart(false)
	}
	if !s.e.readFailed(s.ctx, &s.plan, failure.Err) || !s.plan.routes[routing.ReadSwitched] {
		return failure.Err
	}
	return s.restart(true)
}

// outlived reports whether an amendment or an abort has come since p, and may have cleared the target.
func (e *engine) outlived(p *readPlan) bool { return e.member.Lease.View().StopSeq != p.look.StopSeq }

func (s *scan) restart(spareTarget bool) error {
	s.Close()
	look, err := s.e.look()
	if err != nil {
		return err
	}
	if s.last != "" {
		s.read.Ranges = row.Clip(s.read.Ranges, row.After(s.last, s.read.Reversed))
	}
	return s.start(s.e.planRead(look, s.plan.via, s.read.Ranges, spareTarget))
}

func (s *scan) Next() (row.Row, error) {
	for {
		found, err := s.nextStep()
		if !s.heard && len(s.plan.target) > 0 && (err == nil || errors.Is(err, io.EOF)) {
			s.heard = true
			s.plan.via.health.Served(s.plan.owner.Tenant)
		}
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			err = s.recover(err)
		case !s.e.holds(&s.plan) || s.e.outlived(&s.plan): // even the target's silence about a row may be out of date
			err = s.restart(false)
		case err == nil:
			s.last = found.Key
			if len(found.Cells) > 0 {
				s.returned++
				return found, nil
			}
			if s.read.Heartbeats && time.Since(s.spoke) >= heartbeatEvery {
				s.spoke = time.Now()
				return row.Row{Key: found.Key}, nil
			}
		}
		if err != nil {
			return row.Row{}, err
		}
	}
}

// choose returns the step for one key.
func (s *scan) choose(key string, source, target *reader.Entry) (step, error) {
	e, p := s.e, &s.plan
	rung := unfitRung(p.look.State)
	tenant, fits, err := e.mapper.Tenants.Find(key)
	if err != nil {
		return step{}, bt.Refusal(err)
	}
	if fits {
		rung = p.look.Rung(tenant)
	}
	route := p.routeAt(rung)
	if target != nil && target.Passed {
		target = nil
	}
	if source != nil && len(source.Cells) == 0 { // a heartbeat
		source = nil
	}
	if source == nil && target == nil {
		return step{}, nil
	}
	unsure := route == routing.ReadHome && target == nil
	switch {
	case route.UsesSource() && (route != routing.ReadHome || unsure || !target.Home):
		if source == nil {
			return step{}, nil
		}
		found := source.Row
		if rung >= tenants.RungSwitchRead {
			found.Cells = e.mapper.Visible(found)
		}
		found, err := filtered(found, s.local)
		return step{Row: found, unsure: unsure}, err
	case target == nil:
		return step{}, nil
	}
	if stands, err := e.stands(p, target, route); stands || err != nil {
		return step{Row: target.Row}, err
	}
	return step{fromSource: true}, nil
}

func (s *scan) Buffered() bool {
	if len(s.window.steps) > 0 {
		return s.window.buffered()
	}
	return s.window.err != nil || s.join.Buffered()
}

func (s *scan) Close() {
	s.window.close()
	if s.join != nil {
		s.join.Close()
		s.join = nil
	}
}
