package evidence

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// Feed keeps running totals about tenants at switch-read, for a guard. They start from no known point, so only
// the difference between two reads means anything. It belongs to one goroutine.
type Feed struct {
	control *control.Control
	tenants map[string]*watched
	seen    map[string]time.Time // by key, the last pulse that was counted
	// step is the coarsest unit in which any pulse has estimated requests, last at stepAt.
	step   int64
	stepAt time.Time
	// carried is set once the members' own rows need never be read again, and early if they had to be read at all.
	carried, early bool
}

type watched struct {
	id     subjectID
	window int64
	pulsed Counts
	// ownRows is what the members' own rows held when they were last read.
	ownRows    Counts
	mismatched int64
}

// NewFeed returns a feed that has read nothing.
func NewFeed(c *control.Control) *Feed { return &Feed{control: c, seen: map[string]time.Time{}} }

// Read brings the totals of names, which the log must know, up to date, and forgets those of others. It reads
// one small row for each proxy that has served at switch-read of late, and a cell for each tenant that has
// had a mismatch there.
func (f *Feed) Read(ctx context.Context, state *log.State, names []string) error {
	byID := f.watch(state, names)
	if err := f.readOwnRows(ctx, state, names); err != nil || state.Protocol < log.Protocol3 {
		return err
	}
	if err := f.readMismatches(ctx, byID); err != nil {
		return fmt.Errorf("read the proxies' mismatches: %w", err)
	}
	if err := f.readPulses(ctx, byID); err != nil {
		return fmt.Errorf("read the proxies' pulses: %w", err)
	}
	return nil
}

func (f *Feed) watch(state *log.State, names []string) map[subjectID][]*watched {
	byName := make(map[string]*watched, len(names))
	byID := make(map[subjectID][]*watched, len(names))
	for _, name := range names {
		w, window := f.tenants[name], state.Of(name).ShadowSeq
		if w == nil || w.window != window {
			w = &watched{id: subjectOf(columnOf(name)).id, window: window}
		}
		byName[name] = w
		byID[w.id] = append(byID[w.id], w)
	}
	f.tenants = byName
	return byID
}

// readOwnRows reads the members' own rows for as long as any member may write to one, and once more.
func (f *Feed) readOwnRows(ctx context.Context, state *log.State, names []string) error {
	if f.carried && state.Protocol >= log.Protocol3 {
		return nil
	}
	carried, err := carriedOver(ctx, f.control, state)
	if err != nil {
		return err
	}
	f.early = f.early || !carried
	if f.early {
		totals := newTotals(f.control, state)
		if err := totals.readOwnRows(ctx, f.control, subjectsOf(state, names)); err != nil {
			return err
		}
		for name, w := range f.tenants {
			w.ownRows = totals.Own(name)
		}
	}
	f.carried = carried
	return nil
}

func (f *Feed) readMismatches(ctx context.Context, byID map[subjectID][]*watched) error {
	q := control.SumQuery{Keys: row.Prefix(sumsPrefix), Since: math.MaxInt64 / 1000}
	for _, w := range f.tenants {
		q.Since = min(q.Since, w.window)
	}
	return readIndex(ctx, f.control, q, switchedIndex, func(id subjectID, count indexed) {
		for _, w := range byID[id] {
			if count.window == w.window {
				w.mismatched = count.n
			}
		}
	})
}

func (f *Feed) readPulses(ctx context.Context, byID map[subjectID][]*watched) error {
	cfg := f.control.Config()
	since := cfg.Now().Add(-cfg.LiveTiming().Lease)
	if time.Since(f.stepAt) > cfg.Guard.Window {
		f.step = 1
	}
	keys := row.Range{Start: intervalKey(pulsePrefix, since.Truncate(pulseSpan)), End: row.Prefix(pulsePrefix).End}
	for key, at := range f.seen {
		if at.Before(since.Add(-pulseSpan)) {
			delete(f.seen, key)
		}
	}
	return f.control.Reports(ctx, control.ReportQuery{Keys: keys, Since: since}, func(r control.Report) error {
		if !r.Time.After(f.seen[r.Key]) {
			return nil
		}
		f.seen[r.Key] = r.Time
		p, err := decodePulse(r.Value)
		if err != nil {
			return fmt.Errorf("%s: %w", r.Key, err)
		}
		if p.step >= f.step {
			f.step = p.step
			f.stepAt = time.Now()
		}
		for _, b := range p.beats {
			for _, w := range byID[b.id] {
				w.count(b)
			}
		}
		return nil
	})
}

func (w *watched) count(b beat) {
	w.pulsed.Requests += b.requests
	w.pulsed.Failures += b.failures
	if len(b.target) == 0 {
		return
	}
	var timed Counts
	for i := range b.target {
		timed.Source.add(bucket{index: int(b.source[i]), count: 1})
		timed.Target.add(bucket{index: int(b.target[i]), count: 1})
	}
	w.pulsed = w.pulsed.Plus(timed, 1) // a copy, as the guard keeps earlier totals
}

// Of returns the running totals of a tenant that the last read was given. Its timed reads are a sample, and its
// mismatches may all count as Different. The caller must not modify the histograms.
func (f *Feed) Of(name string) Counts {
	w := f.tenants[name]
	counts := w.pulsed
	counts.Different = w.mismatched
	if own := w.ownRows; own.Requests+own.Failures+own.Compared()+own.Errors > 0 {
		counts = counts.Plus(own, 1)
	}
	return counts
}

// Step returns the unit in which requests have been estimated within the guard's window. It is 1 if they
// have all been counted.
func (f *Feed) Step() int64 { return max(f.step, 1) }
