package rowsync

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// Shortcut is what the proxy that made a write knows, and that spares its sync one read or both. It is tried once,
// and the zero Shortcut is none.
//
// A row claim stands in for the read of the token. With a replay as well, the source need not be read. Another write
// may have followed this one there, and the replay then stores old cells. But while the claim stands that write's
// intent has not been cleared, and the sync that clears it copies those cells again.
//
// That leaves writes which have no intent, as at replicate. The first sweep proves the row after the last of those,
// and waits for write_timeout + grace before it begins. So no replay may outlast its own write's time.
type Shortcut struct {
	// Claim was stored together with the change's intent.
	Claim  meta.Claim
	Replay *mapper.Replay
	// Blind lets the replay be written on no condition, like a backfill's batch. It is only for a write that was
	// routed at replicate, under a lease.
	Blind bool
	// Until is the deadline of the write's flight.
	Until time.Time
}

// merge returns what still holds for two changes of a source row together. Nothing says in which order the source
// took them, so that is at most the later claim.
func (c Shortcut) merge(o Shortcut) Shortcut {
	if c.Claim.IsZero() || (!o.Claim.IsZero() && !o.Until.Before(c.Until)) {
		c = o
	}
	return Shortcut{Claim: c.Claim, Until: c.Until}
}

func (c Shortcut) size() int {
	if c.Replay == nil {
		return 0
	}
	return c.Replay.Size
}

// takeShortcut returns the shortcut that serves all of r's slots, and leaves them none for another round.
func (s *Syncer) takeShortcut(r *rowSync) Shortcut {
	shortcut := r.slots[0].Shortcut
	for i := range r.slots {
		// A slot that the claim was not placed for may have no intent, and so be at home.
		if i > 0 && (r.slots[i].Shortcut.Claim != shortcut.Claim || shortcut.Replay != nil) {
			shortcut = Shortcut{}
		}
		r.slots[i].Shortcut = Shortcut{}
	}
	late := time.Until(shortcut.Until) < interval.ReplayMargin(s.cfg.LiveTiming())
	usable := shortcut.Blind || !shortcut.Claim.IsZero()
	// A replay leaves room for clearing its intent.
	if shortcut.Replay != nil && (late || !usable || !fitsOneWrite(len(shortcut.Replay.Mutations)+1, 0)) {
		shortcut.Replay = nil
	}
	return shortcut
}

// replay repeats a write on the target, if its row claim stands.
func (s *Syncer) replay(ctx context.Context, r *rowSync) {
	ctx, cancel := context.WithDeadline(ctx, r.shortcut.Until)
	defer cancel()
	if err := s.marks.NoteLeads(ctx, r.shortcut.Replay.Stamps()); err != nil {
		r.tried(err)
		return
	}
	s.writeClaimed(ctx, r, r.appendClears(slices.Clip(r.shortcut.Replay.Mutations)))
}

// writeClaimed applies muts under a new token, if the row claim stands. Otherwise it leaves the row unsettled.
func (s *Syncer) writeClaimed(ctx context.Context, r *rowSync, muts []*pb.Mutation) {
	expired := s.cfg.Now().Add(-s.cfg.LiveTiming().Grace)
	write := meta.IfClaim(r.key, r.shortcut.Claim, expired, meta.AppendToken(muts, meta.NewToken()))
	if res := s.tables.Target.Apply(ctx, write); res.Err != nil || res.Matched {
		r.tried(res.Err)
	}
}

// replayBlind repeats writes on the target in one call. One may lose a race with another proxy's, which the sweep
// mends. The new token keeps an older sync from undoing it.
func (s *Syncer) replayBlind(ctx context.Context, rows []*rowSync) {
	first := slices.MinFunc(rows, func(a, b *rowSync) int { return a.shortcut.Until.Compare(b.shortcut.Until) })
	ctx, cancel := context.WithDeadline(ctx, first.shortcut.Until)
	defer cancel()
	var sent []*rowSync
	var writes []bt.Write
	for _, r := range rows {
		replay := r.shortcut.Replay
		if err := s.marks.NoteLeads(ctx, replay.Stamps()); err != nil || len(replay.Mutations) == 0 {
			r.tried(err)
			continue
		}
		muts := meta.AppendToken(slices.Clip(replay.Mutations), meta.NewToken())
		sent = append(sent, r)
		writes = append(writes, bt.Write{Key: r.key, Mutations: muts})
	}
	for i, res := range s.tables.Target.ApplyMany(ctx, writes) {
		sent[i].tried(res.Err)
	}
}

// tried notes the outcome of a shortcut's write. Whether a row is stuck is for a sync without one to say.
func (r *rowSync) tried(err error) {
	if err == nil || bt.Transient(err) {
		r.finish(err)
	}
}
