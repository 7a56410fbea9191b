package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// ErrOldLog means that the log lacks entries that it once had.
var ErrOldLog = errors.New("the control table is out of date")

func (c *Control) oldLog(how string) error {
	return fmt.Errorf("%w: %s; if it was restored from a backup, run `%s` to rebuild it",
		ErrOldLog, how, suggest.Init.Line(c.cfg))
}

func isRebuild(e log.Entry) bool { return e.Kind == log.KindRebuild }

// Stamp names an entry of the log.
type Stamp struct {
	Seq int64     `json:"seq"`
	At  time.Time `json:"at"`
}

// Expect makes every later read of the log fail with [ErrOldLog] until one finds the entry in it, or a
// rebuild after it. The target knows of such an entry.
func (c *Control) Expect(entry Stamp) {
	for entry.Seq > 0 {
		old := c.expected.Load()
		if (old != nil && old.Seq > entry.Seq) || c.expected.CompareAndSwap(old, &entry) {
			return
		}
	}
}

// checkCurrent returns an error if state, which was read after expected was set, is out of date.
func (c *Control) checkCurrent(ctx context.Context, state *log.State, expected *Stamp) error {
	switch {
	case state.Lost:
		return c.oldLog("a rebuild has begun and not ended")
	case expected == nil:
		return nil
	case expected.Seq > state.Seq:
		return c.oldLog(fmt.Sprintf("its log ends at entry %d, and the target knows of entry %d", state.Seq, expected.Seq))
	}
	at := state.At
	if expected.Seq < state.RebuildSeq {
		at = expected.At
	} else if expected.Seq < state.Seq {
		var err error
		if at, err = c.timeOf(ctx, expected.Seq); err != nil {
			return err
		}
	}
	if !at.Equal(expected.At) {
		return c.oldLog(fmt.Sprintf("its entry %d is not the one that the target knows", expected.Seq))
	}
	c.expected.CompareAndSwap(expected, nil)
	return nil
}

// Vouched reports whether other members show the log to be current, for when the target cannot be
// asked: some have written to this table within a lease, and none of them has read a log that it lacks.
func (c *Control) Vouched(ctx context.Context) (bool, error) {
	var recent []tenants.Member
	query := ReportQuery{Keys: row.Prefix(memberPrefix), Since: c.cfg.Now().Add(-c.cfg.LiveTiming().Lease)}
	err := c.Reports(ctx, query, func(r Report) error {
		m, err := decodeMember(r.Value)
		recent = append(recent, m)
		return err
	})
	if err != nil {
		return false, fmt.Errorf("list the members: %w", err)
	}
	state, err := c.State(ctx)
	if err != nil {
		return false, err
	}
	for _, m := range recent {
		if m.Astray || m.Read > state.Seq {
			return false, nil
		}
	}
	return len(recent) > 0, nil
}

// rebuildStep is how far apart the numbers of rebuilds lie. A rebuild's entry comes after any that the
// lost log can have had, so that every number which a member or job remembers lies in the past.
const rebuildStep = 1_000_000

// Rebuild starts the log afresh from what the target remembers, which recall reads. It first closes the
// log that is there, and waits until no lease on that one or the lost one can hold.
func (c *Control) Rebuild(ctx context.Context, recall func(context.Context) (Stamp, log.Snapshot, error)) error {
	known, snapshot, err := recall(ctx)
	if err != nil {
		return err
	}
	last, rebuilt, err := c.closeLog(ctx, known)
	if err != nil || rebuilt {
		return err
	}
	timings := snapshot.AllTimings()
	bound := timings.Bound(c.cfg.Now())
	wait := bound.Lease + bound.Settle()
	c.cfg.Logger.InfoContext(ctx, "waiting for the members' leases to run out", "for", wait)
	if err := bt.Sleep(ctx, wait); err != nil {
		return err
	}
	// Another rebuild that began from the same log picks the same number, so that only one is written.
	seq := (max(known.Seq, last)/rebuildStep + 2) * rebuildStep
	_, snapshot, err = recall(ctx)
	if err != nil {
		return err
	}
	entry := log.Entry{Seq: seq, Kind: log.KindRebuild, Protocol: snapshot.Protocol, Snapshot: &snapshot}
	if _, err := c.write(ctx, &log.State{}, entry); !errors.Is(err, ErrConflict) {
		return err
	}
	return nil
}

// closeLog makes sure that nobody can follow the log that the table holds, and returns its last entry.
// It does nothing if that log has been rebuilt since the target's entry, or has caught up with it.
func (c *Control) closeLog(ctx context.Context, known Stamp) (last int64, current bool, err error) {
	for {
		entries, err := c.History(ctx)
		if err != nil || len(entries) == 0 {
			return 0, false, err
		}
		last = entries[len(entries)-1].Seq
		state, err := new(log.State).Apply(entries...)
		if errors.Is(err, log.ErrGap) {
			return last, false, nil
		}
		if err != nil || state.Lost {
			return last, false, err
		}
		if err := c.checkCurrent(ctx, state, &known); !errors.Is(err, ErrOldLog) {
			return last, true, err
		}
		entry := log.Entry{Seq: last + 1, Kind: log.KindLost, Protocol: max(log.Protocol2, state.Required)}
		if _, err := c.write(ctx, state, entry); !errors.Is(err, ErrConflict) {
			return entry.Seq, false, err
		}
	}
}
