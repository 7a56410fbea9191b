package rollout

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/tenants"
)

// fewestFailures is how many it takes to halt a rollout, so that one timeout of a quiet tenant does not.
const fewestFailures = 3

// canary judges the tenants at stop-write. They cannot go back, so all it can do is keep others from following: it
// holds those that fail, and no rollout goes on while such a hold stands.
//
// It goes by the proxies' running totals, so errors count even if no rollout was running at the time. It is safe for
// concurrent use.
type canary struct {
	*session
	checking chan struct{} // held during a check, which may wait out an outage; guards the rest
	// last has the totals of the last check. A sudden fault would take long to outweigh a day of healthy traffic.
	last traffic
	// release is that of the baseline at the last check.
	release int64
}

// traffic is running totals at stop-write, by tenant.
type traffic map[string]evidence.Traffic

// since returns what was counted after an earlier total. One that is higher belongs to a count that has been lost.
func since(total, earlier evidence.Traffic) evidence.Traffic {
	if earlier.Requests <= total.Requests && earlier.Failures <= total.Failures {
		total.Requests -= earlier.Requests
		total.Failures -= earlier.Failures
	}
	total.Requests = max(total.Requests, total.Failures) // the requests may be a sample
	return total
}

func failsAbove(t evidence.Traffic, rate float64) bool {
	return t.Failures >= fewestFailures && float64(t.Failures) > rate*float64(t.Requests)
}

// run checks once a window, until ctx ends or a check fails for good.
func (c *canary) run(ctx context.Context) error {
	for {
		if err := bt.Sleep(ctx, max(c.cfg.Guard.Window, interval.Look(c.cfg.LiveTiming()))); err != nil {
			return err
		}
		if err := c.check(ctx); err != nil && !bt.Transient(err) {
			return err
		}
	}
}

// check returns the [guardsVerdict], once it has held the tenants whose errors pass the guard's bound.
func (c *canary) check(ctx context.Context) error {
	select {
	case c.checking <- struct{}{}:
		defer func() { <-c.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	state, err := c.control.State(ctx)
	if err != nil {
		return err
	}
	stopped := pick.Between(state, tenants.RungStopWrite, tenants.RungStopWrite)
	if verdict := guardsVerdict(c.cfg, state); verdict != nil || len(stopped) == 0 {
		return verdict
	}
	totals, err := evidence.LoadStopWrite(ctx, c.control, state)
	if err != nil {
		return err
	}
	seenTo, err := loadBaseline(ctx, c.control, state, totals)
	if err != nil {
		return err
	}
	failing, figure := c.judge(stopped, totals, seenTo.traffic())
	if len(failing) == 0 && c.last != nil && c.release == seenTo.Release {
		failing, figure = c.judge(stopped, totals, c.last)
	}
	if len(failing) == 0 {
		c.last = totals
		c.release = seenTo.Release
		return nil
	}
	return c.hold(ctx, failing, figure)
}

// judge returns the tenants that have failed too often since the earlier totals. Those that are too quiet to be judged
// alone are judged together.
func (c *canary) judge(names []string, totals, earlier traffic) (failing []string, figure string) {
	bound := c.cfg.Guard.MaxErrorRate
	describe := func(o evidence.Traffic, whose string) string {
		return fmt.Sprintf("the target failed %d of %d requests of %s at stop-write, and at most %.4g%% may fail",
			o.Failures, o.Requests, whose, 100*bound)
	}
	var quiet evidence.Traffic
	var quietFailing []string
	for _, name := range names {
		o := since(totals[name], earlier[name])
		switch {
		case failsAbove(o, bound):
			if len(failing) == 0 {
				figure = describe(o, text.Show(name))
			}
			failing = append(failing, name)
		case float64(o.Requests)*bound < fewestFailures:
			quiet = quiet.Plus(o)
			if o.Failures > 0 {
				quietFailing = append(quietFailing, name)
			}
		}
	}
	if len(failing) == 0 && failsAbove(quiet, bound) {
		return quietFailing, describe(quiet, "the quiet tenants")
	}
	return failing, figure
}

// hold also replaces the reason of a person's hold, which would not halt a rollout.
func (c *canary) hold(ctx context.Context, names []string, figure string) error {
	slices.Sort(names)
	state, err := c.control.Update(ctx, func(*log.State) (*log.Entry, error) {
		return &log.Entry{Kind: log.KindHold, Tenants: names, Reason: log.GuardNote + figure}, nil
	})
	if err != nil {
		return err
	}
	return guardsVerdict(c.cfg, state)
}
