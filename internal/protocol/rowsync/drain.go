package rowsync

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/protocol/journal"
)

// Drain makes one pass of its own over the journal. It syncs each row that wants accepts and that has expired
// intents, and clears those. It goes on past a row that fails, unless all do, and returns the first error.
func (s *Syncer) Drain(ctx context.Context, wants func(key string) bool) error {
	d := drain{syncer: s}
	for from := ""; ; {
		page, err := s.journal.ReadPage(ctx, from)
		if err != nil {
			return err
		}
		d.run(ctx, slices.DeleteFunc(page.Rows, func(r journal.Row) bool { return !wants(r.Key) }))
		if page.Next == "" || d.down() {
			return cmp.Or(ctx.Err(), d.err)
		}
		from = page.Next
	}
}

// DrainShares is [Syncer.Drain] for the pass that all proxies share: it takes one share after another until none is
// left. At each it tells met how many rows the pass has met.
func (s *Syncer) DrainShares(ctx context.Context, met func(rows int)) error {
	d := drain{syncer: s}
	owner := s.lease.ID()
	for !d.down() {
		share, err := s.journal.Take(ctx, owner)
		if err != nil || share == nil {
			return cmp.Or(err, d.err)
		}
		met(share.Met)
		if share.Met == 0 {
			return d.err
		}
		d.stopAt = time.Now().Add(s.cfg.LiveTiming().WriteTimeout)
		d.run(ctx, share.Rows)
	}
	return cmp.Or(d.err, s.journal.Release(ctx, owner))
}
