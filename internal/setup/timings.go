package setup

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// timingChange says what init would do about the timings, or nothing if the log has the configuration's.
func (lt *liveTables) timingChange() string {
	switch {
	case lt.state == nil || lt.state.Finished():
		return ""
	case lt.state.Timings.Wanted() != lt.cfg.Timing:
		return "change " + log.DescribeChange(lt.state.Timings.Wanted(), lt.cfg.Timing)
	case lt.state.Timings.Changing:
		return "complete the change of timings"
	}
	return ""
}

// timingActions records the configuration's timings. Without a marker init makes one, and then looks again.
func (lt *liveTables) timingActions(ctx context.Context) ([]action, error) {
	if lt.state != nil && lt.state.Finished() && lt.state.Timings.Wanted() != lt.cfg.Timing {
		return nil, &tenants.Refusal{
			Gate: tenants.GateClosed,
			Reason: "the migration has finished, so init cannot change " +
				log.DescribeChange(lt.state.Timings.Wanted(), lt.cfg.Timing),
			Next: "put the timings back; a proxy with `finished: true` goes by its own file",
		}
	}
	what := lt.timingChange()
	if what == "" || lt.marker == nil {
		return nil, nil
	}
	return []action{{what: what, do: lt.changeTimings}}, lt.MayUpgrade(ctx, lt.state, log.Protocol3, newTimings)
}

func (lt *liveTables) checkTimings() []status.Check {
	what := lt.timingChange()
	if what == "" {
		return nil
	}
	return []status.Check{
		warned("timings", "the configuration's are not in use; `%s` would %s", suggest.Init.Line(lt.cfg), what),
	}
}

const newTimings = "a change of timings"

// changeTimings appends the two entries that [log.Timings] describes. It waits for no member that is silent: such a
// one is judged by its own heartbeat, and the second entry says for how long it may go on.
func (mgr *Manager) changeTimings(ctx context.Context) error {
	if err := mgr.Upgrade(ctx, log.Protocol3, newTimings); err != nil {
		return err
	}
	wanted := new(log.Timing(mgr.cfg.Timing))
	state, err := mgr.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		if state.Timings.Wanted() == mgr.cfg.Timing {
			return nil, nil
		}
		return &log.Entry{Kind: log.KindTiming, Timing: wanted, Changing: true}, nil
	})
	if err == nil && state.Timings.Changing {
		state, err = mgr.endTimingChange(ctx, state)
	}
	if err != nil {
		return err
	}
	return errors.Join(mgr.control.AwaitRead(ctx, state.TimingSeq, state.At), mgr.m.Pairing.Record(ctx))
}

func (mgr *Manager) endTimingChange(ctx context.Context, begun *log.State) (*log.State, error) {
	// If the log is lost, its rebuild must wait out the longest lease that anybody has.
	if err := mgr.m.Pairing.Record(ctx); err != nil {
		return nil, err
	}
	if err := mgr.control.AwaitRead(ctx, begun.TimingSeq, begun.At); err != nil {
		return nil, err
	}
	until, err := mgr.oldTimingsEnd(ctx, begun)
	if err != nil {
		return nil, err
	}
	return mgr.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		switch {
		case state.TimingSeq == begun.TimingSeq:
			return &log.Entry{Kind: log.KindTiming, Timing: new(log.Timing(mgr.cfg.Timing)), Until: until}, nil
		case state.Timings.Wanted() == mgr.cfg.Timing && !state.Timings.Changing:
			return nil, nil // another init has done it
		}
		return nil, &tenants.Refusal{
			Gate: "timings", Reason: "another init has changed the timings meanwhile",
			Next: "agree on one configuration, then " + suggest.Init.Line(mgr.cfg),
		}
	})
}

// oldTimingsEnd returns when nothing can be going on any more by the timings from before a change began.
func (mgr *Manager) oldTimingsEnd(ctx context.Context, begun *log.State) (time.Time, error) {
	members, err := mgr.control.Members(ctx)
	now := mgr.cfg.Now()
	bound := begun.Timings.Bound(now)
	lastBegins := now.Add(fleet.UnlistedFor(begun, now))
	for _, m := range members {
		if expires := control.Expires(m, bound.Grace); m.Read < begun.TimingSeq && expires.After(lastBegins) {
			lastBegins = expires
		}
	}
	return lastBegins.Add(bound.Settle()).UTC(), err
}
