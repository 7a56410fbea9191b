package rowsync

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// writeParts is writeRow for mutations that one write cannot hold. The first part makes the row dirty
// with an intent that has already expired, and the last clears that, so nobody reads a row that is half
// written and whoever meets one syncs it whole. Each part sets a token, which the next is conditional on.
func (s *Syncer) writeParts(ctx context.Context, r *rowSync, muts []*pb.Mutation) {
	var first []*pb.Mutation
	for _, slot := range r.slots {
		demand := meta.NewDemand(slot.Key)
		first = append(first, demand.Set(meta.Family))
		muts = append(muts, demand.Clear(meta.Family))
	}
	rest := append(first, muts...)
	send := func(ctx context.Context) (applied bool, err error) {
		n, size := 0, 0
		for n < len(rest) && (n < len(first) || n+1 < mapper.PartMutations()) && size <= mapper.PartBytes {
			size += proto.Size(rest[n])
			n++
		}
		token := meta.NewToken()
		write, matched := meta.IfToken(r.key, r.token, append(rest[:n:n], meta.SetTokenTo(token)))
		res := s.tables.Target.Apply(ctx, write)
		r.token = string(token)
		rest = rest[n:]
		first = nil
		return res.Err == nil && res.Matched == matched, res.Err
	}
	applied, err := s.sendFirstPart(ctx, r, send)
	for applied && len(rest) > 0 {
		applied, err = s.sendLaterPart(ctx, send)
	}
	if err != nil || applied {
		r.finish(err)
	}
}

// sendFirstPart may make a clean row dirty, which finish must not overlook. So it counts as a write in
// flight, and leaves a mark if the rows may be being checked.
func (s *Syncer) sendFirstPart(
	ctx context.Context, r *rowSync, send func(context.Context) (bool, error),
) (bool, error) {
	flight, err := s.lease.Begin()
	if err != nil {
		return false, ErrContended
	}
	defer flight.End()
	if flight.CloseSeq != 0 || flight.Finished() {
		return false, errClosed
	}
	if !r.dirty {
		if err := s.marks.MarkLate(ctx, flight, r.slots[0].Key); err != nil {
			return false, err
		}
	}
	applied, err := send(ctx)
	if !bt.Definite(err) {
		flight.Unknown(flight.Deadline)
	}
	return applied, err
}

// sendLaterPart needs neither the sync'slot deadline nor its caller. It applies only while the row is still
// dirty, and a row that is given up halfway would have to be read and written all over again.
func (s *Syncer) sendLaterPart(ctx context.Context, send func(context.Context) (bool, error)) (bool, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	return send(ctx)
}
