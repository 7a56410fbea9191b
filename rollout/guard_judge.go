package rollout

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// judge brings the tracks up to date, with the same few reads whatever the traffic.
func (g *guard) judge(ctx context.Context, state *log.State, switched []string) error {
	if len(switched) == 0 {
		g.tracks = nil
		return nil
	}
	if err := g.feed.Read(ctx, state, switched); err != nil {
		return err
	}
	now := time.Now()
	limits := limitsOf(g.cfg)
	limits.step = g.feed.Step()
	tracks := make(map[string]*track, len(switched))
	for _, name := range switched {
		s, t := state.Of(name), g.tracks[name]
		if t == nil || t.switchSeq != s.SwitchSeq {
			t = &track{switchSeq: s.SwitchSeq}
		}
		t.observe(now, s.ShadowSeq, g.feed.Of(name), limits)
		if state.FailoverSeq > s.SwitchSeq && !s.Swept && t.verdict.cause == "" {
			t.verdict = verdict{Failover, "a table was reached in another cluster, so the target may lack writes"}
		}
		limits.quiet.Add(t.recent)
		tracks[name] = t
	}
	probed := g.probe.verdict()
	for _, t := range tracks {
		if t.verdict.cause == "" {
			t.verdict = t.judge(now, limits, probed)
		}
	}
	g.tracks = tracks
	return nil
}

// carryOver sees to it that after an upgrade each look stops reading what the members stored before. It is
// only a saving, so what fails is just tried again.
func (g *guard) carryOver(ctx context.Context) {
	for bt.Sleep(ctx, g.cfg.LiveTiming().Lease) == nil {
		state, err := g.control.State(ctx)
		if err != nil {
			continue
		}
		if done, _ := evidence.CarryOver(ctx, g.control, state); done {
			return
		}
	}
}
