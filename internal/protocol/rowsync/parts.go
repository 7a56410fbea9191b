package rowsync

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// writeParts is writeRow for mutations that one write cannot hold. The first part makes the row dirty
// with an intent that has already expired, and the last clears that, so nobody reads a row that is half
// written and whoever meets one syncs it whole. Each part sets a token, which the next is conditional on.
//
// A bulk write seals rows without a new token, and writes blind to those that are then clean. So the first part
// leaves a clean row alone once it is sealed.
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
		for n < len(rest) && (n < len(first) || fitsOneWrite(n+1, size)) {
			size += proto.Size(rest[n])
			n++
		}
		condition := meta.IfToken
		if first != nil && !r.dirty {
			condition = meta.IfTokenAndUnsealed
		}
		token := meta.NewToken()
		write, matched := condition(r.key, r.token, meta.AppendToken(rest[:n:n], token))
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
	key := r.slots[0].Key
	tenant, _ := s.mapper.Tenants.Of(key)
	switch {
	case flight.CloseSeq != 0 || flight.Finished():
		return false, errClosed
	case flight.Closed(tenant):
		return false, errClosing
	}
	if !r.dirty {
		if err := s.marks.MarkLate(ctx, flight, key); err != nil {
			return false, err
		}
		if err := s.marks.MarkLateFor(ctx, flight, tenant, key); err != nil {
			return false, err
		}
	}
	applied, err := send(ctx)
	if !bt.Definite(err) {
		flight.Unknown(flight.Deadline)
	}
	return applied, err
}

// sendLaterPart needs neither the sync's deadline nor its caller. It applies only while the row is still
// dirty, and a row that is given up halfway would have to be read and written all over again.
func (s *Syncer) sendLaterPart(ctx context.Context, send func(context.Context) (bool, error)) (bool, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	defer context.AfterFunc(s.lease.Running(), cancel)()
	return send(ctx)
}
