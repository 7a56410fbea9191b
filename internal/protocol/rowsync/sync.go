// Package rowsync makes target rows hold what the source holds.
//
// A sync copies a row's state, not an operation, on condition that the row's token is the one that it saw
// before reading the source. So of two overlapping syncs one starts again, and an old state never replaces
// a newer one. It clears only intents whose writes had settled before that read. Hence a row without
// intents equals its source.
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
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Syncer syncs rows on behalf of one member. It is safe for concurrent use.
type Syncer struct {
	cfg      config.Config
	tables   *tables.Tables
	mapper   *mapper.Mapper
	marks    *marks.Store
	journal  *journal.Journal
	lease    *control.Member
	inFlight *semaphore.Weighted // bytes that syncs hold between reading and writing
}

// New returns the syncer of the member that holds lease.
func New(t *tables.Tables, m *mapper.Mapper, store *marks.Store, lease *control.Member) *Syncer {
	return &Syncer{
		cfg: t.Config, tables: t, mapper: m, marks: store, journal: journal.New(t), lease: lease,
		inFlight: semaphore.NewWeighted(maxSyncBytes),
	}
}

const (
	// SyncBatch is how many rows it pays to sync in one call.
	BatchSize = 32
	// maxSyncBytes bounds the source data that all of a process'slot syncs are writing at once.
	maxSyncBytes = 64 << 20
	syncRounds   = 5
)

// ErrContended means that a sync lost to other syncs of its row again and again.
var ErrContended = status.Error(codes.Aborted, "btmigrate: the row kept changing under its sync")

var (
	errClosed = status.Error(codes.FailedPrecondition,
		"btmigrate: the migration is being finished, so rows are no longer synced")
	// ErrLapsed stops a job worker whose lease has run out.
	ErrLapsed = status.Error(codes.Unavailable, "btmigrate: this worker'slot lease has run out")
)

// Change asks for a source row to be synced.
type Change struct {
	Key   string
	Scope mapper.Scope
	// Intents and Journal are cleared by the sync. Each must be settled, and its write inside Scope.
	Intents, Journal []meta.Intent
}

// Merge adds another change of the same row. Intents past a bound are left to expire.
func (c *Change) Merge(o Change) {
	c.Scope = c.Scope.Union(o.Scope)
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

	// Of the current round.
	token  string
	dirty  bool
	muts   []*pb.Mutation
	size   int
	unread int // slots still to come from the source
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

func (r *rowSync) finish(err error) {
	r.err = err
	r.settled = true
}

// Sync makes the target hold what the source holds, for each change, and returns an error for each.
// The rows share their reads. All of it runs under one deadline.
func (s *Syncer) Sync(ctx context.Context, changes []Change) []error {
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
	s.syncRows(ctx, rows)
	for _, r := range rows {
		for _, i := range r.asked {
			errs[i] = r.err
		}
		if len(r.slots) > 1 && bt.RowFault(r.err) {
			s.syncApart(ctx, r, changes, errs)
		}
	}
	for i := range changes {
		switch {
		case errs[i] == nil:
			errs[i] = s.journal.Clear(ctx, changes[i].Key, changes[i].Journal)
		case bt.RowFault(errs[i]) && !errors.Is(errs[i], errClosed):
			errs[i] = stuckError{errs[i]}
		}
	}
	return errs
}

// syncApart syncs the slots of a target row one at a time, so that one that is stuck holds up no other.
func (s *Syncer) syncApart(ctx context.Context, r *rowSync, changes []Change, errs []error) {
	for _, slot := range r.slots {
		asked := slices.DeleteFunc(slices.Clone(r.asked), func(i int) bool { return changes[i].Key != slot.Key })
		if len(asked) == 0 {
			continue
		}
		one := &rowSync{key: r.key, slots: []slotSync{slot}, alone: true}
		s.syncRows(ctx, []*rowSync{one})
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

// syncRows settles every row.
func (s *Syncer) syncRows(ctx context.Context, rows []*rowSync) {
	pause := bt.NewBackoff(interval.ConflictBackoff(s.cfg.LiveTiming()))
	err := ErrContended
	for round := 0; round < syncRounds && len(rows) > 0; round++ {
		if round > 0 && bt.Sleep(ctx, pause.NextBackOff()) != nil {
			break
		}
		failed := s.syncRound(ctx, rows)
		rows = slices.DeleteFunc(slices.Clone(rows), func(r *rowSync) bool { return r.settled })
		if failed == nil {
			continue
		}
		err = failed
		if len(rows) > 1 && !bt.Transient(err) && ctx.Err() == nil {
			for i := range rows { // one row, perhaps too large to read, must not fail the others
				s.syncRows(ctx, rows[i:i+1])
			}
			return
		}
		break
	}
	for _, r := range rows {
		r.finish(err)
	}
}

// syncRound makes one attempt at each row. It returns the error of a read that they share.
func (s *Syncer) syncRound(ctx context.Context, rows []*rowSync) error {
	if err := s.readTokens(ctx, rows); err != nil {
		return err
	}
	return s.copyRows(ctx, rows)
}

// readTokens notes each row'slot token and takes on its expired intents, before the source is read. It
// leaves out slots that are at home in the target.
func (s *Syncer) readTokens(ctx context.Context, rows []*rowSync) error {
	keys := make([]string, len(rows))
	byKey := make(map[string]*rowSync, len(rows))
	for i, r := range rows {
		keys[i] = r.key
		byKey[r.key] = r
		r.token = ""
		r.dirty = false
		r.muts = nil
		r.size = 0
	}
	return s.tables.Target.Each(ctx, bt.Read{Ranges: bt.Points(keys), Filter: meta.Any}, func(found row.Row) error {
		r := byKey[found.Key]
		if r == nil {
			return nil
		}
		rowMeta, _, err := meta.Split(found.Cells)
		if err == nil {
			err = s.takeOn(r, &rowMeta)
		}
		if err != nil || len(r.slots) == 0 {
			r.finish(err)
		}
		return nil
	})
}

func (s *Syncer) takeOn(r *rowSync, rowMeta *meta.Row) error {
	r.token = rowMeta.Token
	r.dirty = len(rowMeta.Intents) > 0
	r.slots = slices.DeleteFunc(r.slots, func(slot slotSync) bool { return rowMeta.Home(slot.Key) })
	only := ""
	if r.alone && len(r.slots) > 0 {
		only = r.slots[0].Key
	}
	for _, in := range rowMeta.Intents[:min(len(rowMeta.Intents), meta.MaxCleared)] {
		if !in.Expired(&s.cfg) {
			break
		}
		if r.alone && in.Key != only {
			continue
		}
		slot, err := s.mapper.Layout.Locate(in.Key)
		if err != nil || slot.Row != r.key {
			return meta.ErrMalformed
		}
		r.add(Change{Key: in.Key, Intents: []meta.Intent{in}}, slot)
	}
	return nil
}
