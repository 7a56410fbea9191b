package rowsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// drainWorkers is how many batches of the journal one process syncs at a time.
const drainWorkers = 8

// drain is one process's work on one pass.
type drain struct {
	syncer *Syncer
	// stopAt, if set, is when the rest of a page is left to the next pass.
	stopAt time.Time

	mu       sync.Mutex
	err      error // the first
	failures int   // batches in a row that came to nothing, through no fault of their rows
	// suspects holds the tenants of rows that got no answer. One is true once it has been waited for in full.
	suspects map[string]bool
	// aside holds their rows on this page.
	aside map[string][]journal.Row
}

// down reports whether a table seems to be down, so that it is no use going on.
func (d *drain) down() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failures >= drainWorkers
}

func (d *drain) over(ctx context.Context) bool {
	return d.down() || ctx.Err() != nil || (!d.stopAt.IsZero() && time.Now().After(d.stopAt))
}

// run drains a page. Each batch first gets a short while. The tenants of rows that get no answer are then drained
// one by one, after the rest, so that a tablet which hangs holds up only its own.
func (d *drain) run(ctx context.Context, rows []journal.Row) {
	if d.suspects == nil {
		d.suspects = map[string]bool{}
	}
	d.aside = map[string][]journal.Row{}
	share(shuffledBatches(d.expired(rows)), func(batch []journal.Row) {
		if !d.over(ctx) {
			d.syncQuickly(ctx, batch)
		}
	})
	// A tenant with few rows here may only have shared a batch with one that is sick.
	smallest := func(a, b string) int { return cmp.Compare(len(d.aside[a]), len(d.aside[b])) }
	share(slices.SortedFunc(maps.Keys(d.aside), smallest), func(tenant string) { d.syncSuspect(ctx, tenant) })
}

// shuffledBatches has a random order, so that rows which hang cannot keep the same others waiting pass after pass.
func shuffledBatches(rows []journal.Row) [][]journal.Row {
	batches := slices.Collect(slices.Chunk(rows, BatchSize))
	rand.Shuffle(len(batches), func(i, j int) { batches[i], batches[j] = batches[j], batches[i] })
	return batches
}

// share has the workers do each of items.
func share[T any](items []T, do func(T)) {
	queue := make(chan T, len(items))
	for _, item := range items {
		queue <- item
	}
	close(queue)
	var workers sync.WaitGroup
	for range min(drainWorkers, len(items)) {
		workers.Go(func() {
			for item := range queue {
				do(item)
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

func (d *drain) tenantOf(r journal.Row) string {
	tenant, _ := d.syncer.mapper.Tenants.Of(r.Key)
	return tenant
}

// syncQuickly sets aside the rows of a batch that are a suspect's, and those that get no prompt answer.
func (d *drain) syncQuickly(ctx context.Context, batch []journal.Row) {
	var trusted []journal.Row
	d.mu.Lock()
	for _, r := range batch {
		tenant := d.tenantOf(r)
		if _, suspect := d.suspects[tenant]; suspect {
			d.aside[tenant] = append(d.aside[tenant], r)
		} else {
			trusted = append(trusted, r)
		}
	}
	d.mu.Unlock()
	if len(trusted) == 0 {
		return
	}
	unanswered, err := d.syncBatch(ctx, trusted, interval.QuickDrain(d.syncer.cfg.LiveTiming()))
	d.mu.Lock()
	defer d.mu.Unlock()
	suspects := len(d.suspects)
	for _, r := range unanswered {
		tenant := d.tenantOf(r)
		d.suspects[tenant] = false
		d.aside[tenant] = append(d.aside[tenant], r)
	}
	switch {
	case len(unanswered) < len(trusted):
		d.failures = 0
	case len(d.suspects) > suspects:
		d.failures++
	}
	if d.failures >= drainWorkers {
		d.err = cmp.Or(d.err, err)
	}
}

// syncSuspect syncs a tenant's rows that were set aside, until a batch comes to nothing. Only once in a row does it
// wait in full for that.
func (d *drain) syncSuspect(ctx context.Context, tenant string) {
	for _, batch := range shuffledBatches(d.aside[tenant]) {
		if d.over(ctx) {
			return
		}
		var patience time.Duration
		d.mu.Lock()
		if d.suspects[tenant] {
			patience = interval.QuickDrain(d.syncer.cfg.LiveTiming())
		}
		d.mu.Unlock()
		unanswered, err := d.syncBatch(ctx, batch, patience)
		answered := len(unanswered) < len(batch)
		d.noteSuspect(tenant, answered, err)
		if !answered {
			return
		}
	}
}

func (d *drain) noteSuspect(tenant string, answered bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = cmp.Or(d.err, err)
	if answered {
		delete(d.suspects, tenant)
		d.failures = 0
		return
	}
	d.suspects[tenant] = true
	d.failures++
}

// syncBatch syncs rows and clears them from the journal. It returns those that a table failed, with the first error.
func (d *drain) syncBatch(
	ctx context.Context, batch []journal.Row, patience time.Duration,
) (unanswered []journal.Row, first error) {
	s := d.syncer
	changes := make([]Change, len(batch))
	for i, r := range batch {
		changes[i].Key = r.Key
	}
	limited, cancel := within(ctx, patience)
	defer cancel()
	var synced []journal.Row
	for i, err := range s.Sync(limited, changes) {
		switch {
		case err == nil:
			synced = append(synced, batch[i])
		case errors.Is(err, ErrContended):
		case Stuck(err):
			d.fail(batch[i].Key, err)
		default:
			unanswered = append(unanswered, batch[i])
			first = cmp.Or(first, repairError(batch[i].Key, err))
		}
	}
	err := bt.Do(ctx, s.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) error {
		return s.journal.ClearAll(ctx, synced)
	})
	if err != nil {
		return append(unanswered, synced...), cmp.Or(first, err)
	}
	return unanswered, first
}

func (d *drain) fail(key string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = cmp.Or(d.err, repairError(key, err))
}

func repairError(key string, err error) error { return fmt.Errorf("repair row %q: %w", key, err) }
