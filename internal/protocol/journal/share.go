package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/control"
)

// Proxies share out a pass over the journal by moving one cursor, by compare-and-set. That only saves work: a
// row stays in the journal until it has been synced, so whatever a drainer leaves undone, the next pass meets.

const (
	cursorKey    = "drain"
	cursorFormat = 1
)

// cursor is where the fleet's pass over the journal stands.
type cursor struct {
	Format int `json:"format"`
	// Next is the first key that has not been handed out. It is empty between two passes.
	Next []byte `json:"next,omitempty"`
	// Met counts the rows that the pass has met.
	Met int `json:"met,omitempty"`
	// Holds keep the next pass from beginning.
	Holds []hold `json:"holds,omitempty"`
}

// hold is a drainer at work on its share or, with no owner, the rest between two passes.
type hold struct {
	Owner string    `json:"owner,omitempty"`
	Until time.Time `json:"until"`
}

// Share is a page of the journal that no other proxy is draining.
type Share struct {
	Page
	// Met counts the rows that the pass has met, these included.
	Met int
}

// Take gives up owner's last share, and returns its next. That is nil while the pass has been handed out and the
// next is not due. An empty journal costs two small reads.
func (j *Journal) Take(ctx context.Context, owner string) (share *Share, err error) {
	err = j.updateCursor(ctx, owner, func(c *cursor) (moved bool, err error) {
		share = nil
		beginning := len(c.Next) == 0
		if beginning && len(c.Holds) > 0 {
			return false, nil
		}
		page, err := j.ReadPage(ctx, string(c.Next))
		if err != nil {
			return false, err
		}
		if beginning {
			c.Met = 0
		}
		c.Met += len(page.Rows)
		share = &Share{Page: page, Met: c.Met}
		if beginning && len(page.Rows) == 0 {
			return false, nil
		}
		cfg := &j.tables.Config
		c.Next = []byte(page.Next)
		c.Holds = append(c.Holds, hold{Owner: owner, Until: cfg.Now().Add(interval.JournalShare(cfg.LiveTiming()))})
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	return share, nil
}

// Release gives up owner's last share.
func (j *Journal) Release(ctx context.Context, owner string) error {
	return j.updateCursor(ctx, owner, func(*cursor) (bool, error) { return false, nil })
}

// updateCursor ends owner's hold, lets move move the cursor, and starts again if another proxy was first.
func (j *Journal) updateCursor(ctx context.Context, owner string, move func(*cursor) (bool, error)) error {
	for {
		rec, err := j.tables.Control.Get(ctx, cursorKey)
		if err != nil {
			return err
		}
		c := cursor{Format: cursorFormat}
		if rec.Version != "" {
			if err := versioned.Unmarshal(rec.Value, &c, &c.Format, cursorFormat); err != nil {
				return fmt.Errorf("read the journal's cursor: %w", err)
			}
		}
		released := j.endHolds(&c, owner)
		moved, err := move(&c)
		if err != nil || (!moved && !released) {
			return err
		}
		value, err := json.Marshal(c)
		if err != nil {
			return err
		}
		if _, err := j.tables.Control.Swap(ctx, rec, value); !errors.Is(err, control.ErrConflict) {
			return err
		}
	}
}

// endHolds ends the holds that have run out, and owner's. It reports whether owner had one.
func (j *Journal) endHolds(c *cursor, owner string) (released bool) {
	cfg := &j.tables.Config
	now := cfg.Now()
	timing := cfg.LiveTiming()
	latest := now.Add(2 * timing.Settle()) // a later hold is from a clock that is wrong
	released = slices.ContainsFunc(c.Holds, func(h hold) bool { return h.Owner == owner })
	c.Holds = slices.DeleteFunc(c.Holds, func(h hold) bool {
		return h.Owner == owner || h.Until.Before(now) || h.Until.After(latest)
	})
	if released && len(c.Next) == 0 {
		c.Holds = append(c.Holds, hold{Until: now.Add(interval.JournalRest(timing))})
	}
	return released
}
