// Package rowsync makes target rows hold what the source holds.
//
// A sync copies a row's state, not an operation, on condition that the row's token is the one that it saw
// before reading the source. So of two overlapping syncs one starts again, and an old state never replaces
// a newer one. It clears only intents whose writes had settled before that read. Hence a row without
// intents equals its source. The proxy that made a write can often do without the reads: see [Shortcut].
package rowsync

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/tenants"
)

// Syncer syncs rows on behalf of one member. It is safe for concurrent use.
type Syncer struct {
	cfg       config.Config
	tables    *tables.Tables
	mapper    *mapper.Mapper
	marks     *marks.Store
	journal   *journal.Journal
	lease     *control.Member
	inFlight  *semaphore.Weighted // bytes that syncs hold between reading and writing
	wideReads *semaphore.Weighted
}

// New returns the syncer of the member that holds lease.
func New(t *tables.Tables, m *mapper.Mapper, store *marks.Store, lease *control.Member) *Syncer {
	return &Syncer{
		cfg: t.Config, tables: t, mapper: m, marks: store, journal: journal.New(t), lease: lease,
		inFlight: semaphore.NewWeighted(maxSyncBytes), wideReads: semaphore.NewWeighted(maxWideReads),
	}
}

const (
	// BatchSize is how many rows it pays to sync in one call.
	BatchSize = 32
	// maxSyncBytes bounds the source data that all of a process's syncs are writing at once.
	maxSyncBytes = 64 << 20
	// maxWideReads bounds the reads of whole rows or families, each of which may be holding a large row besides.
	maxWideReads = 16
	syncRounds   = 5
)

// ErrContended means that a sync lost to other syncs of its row again and again.
var ErrContended = status.Error(codes.Aborted, "btmigrate: the row kept changing under its sync")

var (
	errClosed = status.Error(codes.FailedPrecondition,
		"btmigrate: the migration is being finished, so rows are no longer synced")
	errStopped = status.Error(codes.FailedPrecondition,
		"btmigrate: the migration is being amended or aborted, so rows are not synced")
	// ErrLapsed stops a job worker whose lease has run out.
	ErrLapsed = status.Error(codes.Unavailable, "btmigrate: this worker's lease has run out")
)

// Change asks for a source row to be synced.
type Change struct {
	Key   string
	Scope mapper.Scope
	// Intents and Journal are cleared by the sync. Each must be settled, and its write inside Scope.
	Intents, Journal []meta.Intent
	Shortcut         Shortcut
	// Spans are ended by the queue, once it is done with the change.
	Spans []observe.Span
}

// maxSpans bounds the spans of a change that others are merged into. The rest are never reported.
const maxSpans = 16

func (c *Change) endSpans(err error) {
	for _, span := range c.Spans {
		span.End(err)
	}
}

// Merge adds another change of the same row. Intents past a bound are left to expire.
func (c *Change) Merge(o Change) {
	c.Scope = c.Scope.Union(o.Scope)
	c.Shortcut = c.Shortcut.merge(o.Shortcut)
	c.Spans = append(slices.Clip(c.Spans), o.Spans[:min(len(o.Spans), maxSpans-len(c.Spans))]...)
	c.Intents = append(c.Intents, o.Intents[:min(len(o.Intents), max(0, meta.MaxCleared-len(c.Intents)))]...)
	c.Journal = append(c.Journal, o.Journal[:min(len(o.Journal), max(0, meta.MaxCleared-len(c.Journal)))]...)
}

// rowSync is the sync of one target row.
type rowSync struct {
	key   string
	asked []int // indices of its changes
	slots []slotSync
	// alone keeps it from taking on the expired intents of other source rows.
	alone   bool
	err     error
	settled bool // done, or failed for good
	// onEnd, if set, is told the outcome of the one round that the row gets.
	onEnd func(error)
	own   context.Context // see [rowSync.context]

	// Of the current round.
	shortcut Shortcut
	token    string
	dirty    bool
	muts     []*pb.Mutation
	size     int
	unread   int  // slots still to come from the source
	writing  bool // it has been handed to a writer
}

type slotSync struct {
	Change
	slot layout.Slot
}

func (r *rowSync) add(c Change, slot layout.Slot) {
	if i := slices.IndexFunc(r.slots, func(old slotSync) bool { return old.Key == c.Key }); i >= 0 {
		r.slots[i].Merge(c)
		return
	}
	c.Intents = slices.Clip(c.Intents)
	c.Journal = slices.Clip(c.Journal)
	r.slots = append(r.slots, slotSync{Change: c, slot: slot})
}

// appendClears appends the mutations that clear the slots' intents.
func (r *rowSync) appendClears(muts []*pb.Mutation) []*pb.Mutation {
	for _, slot := range r.slots {
		for _, in := range slot.Intents {
			muts = append(muts, in.Clear(meta.Family))
		}
	}
	return muts
}

func (r *rowSync) finish(err error) {
	r.err = err
	r.settled = true
}

// Sync makes the target hold what the source holds, for each change, and returns an error for each.
// The rows share their reads. All of it runs under one deadline.
func (s *Syncer) Sync(ctx context.Context, changes []Change) []error {
	return s.syncWithin(ctx, changes, syncRounds)
}

// syncWithin is [Syncer.Sync] with a number of rounds, after which a row that is left gets [ErrContended].
func (s *Syncer) syncWithin(ctx context.Context, changes []Change, rounds int) []error {
	errs := make([]error, len(changes))
	if len(changes) == 0 {
		return errs
	}
	// The deadline is fixed before the view is checked, so no sync outlives a close by more.
	ctx, cancel := context.WithDeadline(ctx, time.Now().Add(s.cfg.LiveTiming().WriteTimeout))
	defer cancel()
	if err := s.maySync(); err != nil {
		for i := range errs {
			errs[i] = err
		}
		return errs
	}
	rows := s.groupChanges(ctx, changes, errs)
	s.syncRows(ctx, rows, rounds)
	for _, r := range rows {
		for _, i := range r.asked {
			errs[i] = r.err
		}
		if len(r.slots) > 1 && bt.RowFault(r.err) {
			s.syncApart(ctx, r, changes, errs)
		}
	}
	for i, err := range errs {
		if bt.RowFault(err) && !errors.Is(err, errClosed) {
			errs[i] = stuckError{err}
		}
	}
	s.clearJournal(ctx, changes, errs)
	return errs
}

// clearJournal clears the journal entries of the changes that have been synced. If it cannot, they get its error.
func (s *Syncer) clearJournal(ctx context.Context, changes []Change, errs []error) {
	var rows []journal.Row
	var at []int
	for i, c := range changes {
		if errs[i] == nil && len(c.Journal) > 0 {
			rows = append(rows, journal.Row{Key: c.Key, Intents: c.Journal})
			at = append(at, i)
		}
	}
	err := s.journal.ClearAll(ctx, rows)
	for _, i := range at {
		errs[i] = err
	}
}

// syncApart syncs the slots of a target row one at a time, so that one that is stuck holds up no other.
func (s *Syncer) syncApart(ctx context.Context, r *rowSync, changes []Change, errs []error) {
	for _, slot := range r.slots {
		asked := slices.DeleteFunc(slices.Clone(r.asked), func(i int) bool { return changes[i].Key != slot.Key })
		if len(asked) == 0 {
			continue
		}
		one := &rowSync{key: r.key, slots: []slotSync{slot}, alone: true}
		s.syncRows(ctx, []*rowSync{one}, syncRounds)
		for _, i := range asked {
			errs[i] = one.err
		}
	}
}

func (s *Syncer) maySync() error {
	look, err := s.lease.Look()
	switch {
	case err != nil:
		return err
	case look.CloseSeq != 0 || look.Finished():
		return errClosed
	case look.Stopped(): // the target is about to be cleared, and a drain of the journal may still be running
		return errStopped
	case look.Outdated:
		return bt.Refusal(s.tables.Control.CheckLayout(look.State))
	case look.Cautious && s.lease.Role() == tenants.Worker:
		return ErrLapsed
	}
	return nil
}

// groupChanges sorts changes into target rows. It deals at once with keys that have no slot.
func (s *Syncer) groupChanges(ctx context.Context, changes []Change, errs []error) []*rowSync {
	var rows []*rowSync
	byKey := make(map[string]*rowSync, len(changes))
	for i, c := range changes {
		slot, err := s.mapper.Layout.Locate(c.Key)
		if err != nil {
			errs[i] = s.syncSlotless(ctx, c.Key, err)
			continue
		}
		r := byKey[slot.Row]
		if r == nil {
			r = &rowSync{key: slot.Row}
			byKey[slot.Row] = r
			rows = append(rows, r)
		}
		r.asked = append(r.asked, i)
		r.add(c, slot)
	}
	return rows
}

// syncSlotless handles a key that the layout has no place for: that is fine for a stray, which
// stays in the source, and for a row that does not exist.
func (s *Syncer) syncSlotless(ctx context.Context, key string, cause error) error {
	if s.mapper.Rules.Key(key) {
		return nil
	}
	if _, fits := s.mapper.Tenants.Of(key); !fits {
		return s.marks.MarkStray(ctx, key)
	}
	r, err := s.tables.Source.Row(ctx, key, bt.KeysOnly)
	if err == nil && len(r.Cells) > 0 {
		return bt.Refusal(cause)
	}
	return err
}
