package rowsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// drainWorkers is how many batches of the journal one process syncs at a time.
const drainWorkers = 8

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

// drain is one process's work on one pass.
type drain struct {
	syncer *Syncer
	// stopAt, if set, is when the rest of a page is left to the next pass.
	stopAt time.Time

	mu       sync.Mutex
	err      error // the first
	failures int   // batches in a row that came to nothing, through no fault of their rows
}

// down reports whether a table seems to be down, so that it is no use going on.
func (d *drain) down() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failures >= drainWorkers
}

// run drains a page. It takes the batches in random order, so that rows which hang cannot keep the same others
// waiting pass after pass.
func (d *drain) run(ctx context.Context, rows []journal.Row) {
	batches := slices.Collect(slices.Chunk(d.expired(rows), BatchSize))
	queue := make(chan []journal.Row, len(batches))
	for _, i := range rand.Perm(len(batches)) {
		queue <- batches[i]
	}
	close(queue)
	var workers sync.WaitGroup
	for range min(drainWorkers, len(batches)) {
		workers.Go(func() {
			for batch := range queue {
				if d.down() || ctx.Err() != nil || (!d.stopAt.IsZero() && time.Now().After(d.stopAt)) {
					return
				}
				d.syncBatch(ctx, batch)
			}
		})
	}
	workers.Wait()
}

// expired returns the rows that have expired intents, with only those.
func (d *drain) expired(rows []journal.Row) (due []journal.Row) {
	for _, r := range rows {
		if len(r.Intents) == 0 {
			d.fail(r.Key, meta.ErrMalformed)
		}
		r.Intents = slices.DeleteFunc(r.Intents, func(in meta.Intent) bool { return !in.Expired(&d.syncer.cfg) })
		if len(r.Intents) > 0 {
			due = append(due, r)
		}
	}
	return due
}

func (d *drain) syncBatch(ctx context.Context, batch []journal.Row) {
	s := d.syncer
	changes := make([]Change, len(batch))
	for i, r := range batch {
		changes[i].Key = r.Key
	}
	var synced []journal.Row
	answered := false
	for i, err := range s.Sync(ctx, changes) {
		answered = answered || err == nil || Stuck(err) || errors.Is(err, ErrContended)
		if err == nil {
			synced = append(synced, batch[i])
		} else if !errors.Is(err, ErrContended) {
			d.fail(batch[i].Key, err)
		}
	}
	err := bt.Do(ctx, s.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) error {
		return s.journal.ClearAll(ctx, synced)
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = cmp.Or(d.err, err)
	d.failures++
	if answered && err == nil {
		d.failures = 0
	}
}

func (d *drain) fail(key string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil {
		d.err = fmt.Errorf("repair row %q: %w", key, err)
	}
}
