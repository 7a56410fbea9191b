package dualwrite

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/mirror"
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
	plan plan
	join *mirror.Join
	// local is set when the source is read unfiltered, so that what the target would hide can be left out first.
	local *eval.Filter
	last  string
	spoke time.Time // when it last returned a heartbeat
}

// heartbeatEvery is the least time between two heartbeats.
const heartbeatEvery = time.Second

// start opens the tables for p, or without the target if that fails and p allows it.
func (s *scan) start(p plan) error {
	s.plan = p
	if err := s.open(); err != nil {
		return s.recover(err)
	}
	return nil
}

func (s *scan) open() (err error) {
	e, p := s.e, &s.plan
	if p.routes[readSwitched] && !p.via.health.worthTrying(2*e.Config.Timing.Poll) {
		return mirror.TargetError{Err: errTargetSick}
	}
	ofSource, ofTarget := s.read, s.read
	ofSource.Ranges, ofTarget.Ranges, s.local = p.source, p.target, nil
	if e.Hides() && (p.routes[readFallback] || p.routes[readHome]) {
		if s.local, err = e.Compile(s.read.Filter); err != nil {
			return err
		}
		ofSource.Filter = nil
	}
	if p.routes[readSwitched] {
		// A filter can keep a healthy scan silent for a while.
		if ofTarget.Stall = e.patience(s.ctx, readPatience); s.read.Filter != nil {
			ofTarget.Stall = e.patience(s.ctx, e.Config.Timing.WriteTimeout)
		}
	}
	query := mirror.Query{Read: ofTarget, Homes: p.routes[readHome], Finished: p.look.Finished(), Via: p.via.target}
	target, err := e.ReadTarget(s.ctx, query)
	if err != nil {
		return mirror.TargetError{Err: err}
	}
	if ofSource.Ranges, err = s.withStrays(p.source, query); err != nil {
		target.Close()
		return mirror.TargetError{Err: err}
	}
	s.join = mirror.NewJoin(mirror.Plain(p.via.source.Scan(s.ctx, ofSource)), target, s.read.Reversed)
	return nil
}

// withStrays adds the ranges in which the source holds keys that do not fit the template.
func (s *scan) withStrays(ranges []row.Range, query mirror.Query) ([]row.Range, error) {
	if len(s.plan.unsure) == 0 {
		return ranges, nil
	}
	ranges = slices.Clone(ranges)
	asked := map[string]bool{}
	for _, u := range s.plan.unsure {
		if _, marked := s.e.strays.Load(u.tenant); !marked {
			if asked[u.tenant] {
				continue
			}
			has, err := s.e.HasStrays(s.ctx, u.tenant, query)
			if asked[u.tenant] = true; err != nil {
				return nil, err
			} else if !has {
				continue
			}
			s.e.strays.Store(u.tenant, true)
		}
		ranges = append(ranges, u.keys)
	}
	return row.Merge(ranges), nil
}

// recover goes on without the target after an error of the target's, if any tenant can.
func (s *scan) recover(err error) error {
	failure, ok := errors.AsType[mirror.TargetError](err)
	if !ok {
		return err
	}
	if !s.e.readFailed(s.ctx, &s.plan, failure.Err) || !s.plan.routes[readSwitched] {
		return failure.Err
	}
	return s.restart(true)
}

func (s *scan) restart(spareTarget bool) error {
	s.Close()
	look, err := s.e.look()
	if err != nil {
		return err
	}
	if s.last != "" {
		s.read.Ranges = row.Clip(s.read.Ranges, row.After(s.last, s.read.Reversed))
	}
	return s.start(s.e.plan(look, s.plan.via, s.read.Ranges, spareTarget))
}

func (s *scan) Next() (row.Row, error) {
	for {
		source, target, err := s.join.Next()
		var key string
		var found row.Row
		if err == nil {
			key = cmp.Or(source, target).Key
			found, err = s.choose(key, source, target)
		}
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			err = s.recover(err)
		case !s.e.holds(&s.plan): // even the target's silence about a row may be out of date
			err = s.restart(false)
		case err == nil:
			if s.last = key; len(found.Cells) > 0 {
				return found, nil
			}
			if s.read.Heartbeats && time.Since(s.spoke) >= heartbeatEvery {
				s.spoke = time.Now()
				return row.Row{Key: key}, nil
			}
		}
		if err != nil {
			return row.Row{}, err
		}
	}
}

// choose returns the row for one key, with no cells if it does not exist.
func (s *scan) choose(key string, source, target *mirror.Entry) (row.Row, error) {
	e, p := s.e, &s.plan
	rung := unfitRung(p.look.State)
	if tenant, fits := e.Tenants.Of(key); fits {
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
		return row.Row{}, nil
	}
	if route == readHome && target == nil { // the row may have been deleted at its new home
		found, err := e.Lookup(s.ctx, []string{key}, mirror.Query{Read: s.read, Homes: true, Via: p.via.target})
		if err != nil {
			return row.Row{}, err
		}
		target = &found[0]
	}
	switch {
	case route.usesSource() && (route != readHome || !target.Home):
		if source == nil {
			return row.Row{}, nil
		}
		found := source.Row
		if rung >= tenants.RungSwitchRead {
			found.Cells = e.Visible(found)
		}
		return filtered(found, s.local)
	case target == nil:
		return row.Row{}, nil
	}
	return e.resolve(s.ctx, p, target, &s.read, route, rung)
}

func (s *scan) Buffered() bool { return s.join.Buffered() }

func (s *scan) Close() {
	if s.join != nil {
		s.join.Close()
		s.join = nil
	}
}
