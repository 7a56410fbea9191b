package mirror

import (
	"cmp"
	"context"
	"sync/atomic"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// partBytes is the size past which a row is written in parts. With the largest cell on top, a part
// stays within what one write may hold.
const partBytes = 64 << 20

var narrowParts atomic.Int64

// partMutations is how many mutations one write of a row may hold.
func partMutations() int { return int(cmp.Or(narrowParts.Load(), bt.MaxMutations)) }

// NarrowParts makes this process write rows in parts of at most n mutations, until restore is called.
// It lets tests have rows that need several writes without their needing 100,000 cells.
func NarrowParts(n int) (restore func()) {
	old := narrowParts.Swap(int64(n))
	return func() { narrowParts.Store(old) }
}

// BlindPart returns how many of cells one blind write can take. An aggregate cell needs two mutations.
func BlindPart(cells []row.Cell) int {
	n, size := 0, 0
	for n < min(len(cells), partMutations()/2) && size <= partBytes {
		size += len(cells[n].Qualifier) + len(cells[n].Value)
		n++
	}
	return n
}

// writeParts is writeRow for mutations that one write cannot hold. The first part makes the row dirty
// with an intent that has already expired, and the last clears that, so nobody reads a row that is half
// written and whoever meets one syncs it whole. Each part sets a token, which the next is conditional on.
func (m *Mirror) writeParts(ctx context.Context, r *rowSync, muts []*pb.Mutation) {
	var first []*pb.Mutation
	for _, s := range r.slots {
		demand := newDemand(s.Key)
		first = append(first, demand.set(MetaFamily))
		muts = append(muts, demand.clear(MetaFamily))
	}
	rest := append(first, muts...)
	send := func(ctx context.Context) (applied bool, err error) {
		n, size := 0, 0
		for n < len(rest) && (n < len(first) || n+1 < partMutations()) && size <= partBytes {
			size += proto.Size(rest[n])
			n++
		}
		token := newToken()
		write, matched := ifToken(r.key, r.token, append(rest[:n:n], setTokenTo(token)))
		res := m.Target.Apply(ctx, write)
		r.token, rest, first = string(token), rest[n:], nil
		return res.Err == nil && res.Matched == matched, res.Err
	}
	applied, err := m.sendFirstPart(ctx, r, send)
	for applied && len(rest) > 0 {
		applied, err = m.sendLaterPart(ctx, send)
	}
	if err != nil || applied {
		r.finish(err)
	}
}

// sendFirstPart may make a clean row dirty, which finish must not overlook. So it counts as a write in
// flight, and leaves a mark if the rows may be being checked.
func (m *Mirror) sendFirstPart(ctx context.Context, r *rowSync, send func(context.Context) (bool, error)) (bool, error) {
	flight, err := m.Member.Begin()
	if err != nil {
		return false, ErrContended
	}
	defer flight.End()
	if flight.CloseSeq != 0 || flight.Finished() {
		return false, errClosed
	}
	if !r.dirty {
		if err := m.MarkLate(ctx, flight, r.slots[0].Key); err != nil {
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
func (m *Mirror) sendLaterPart(ctx context.Context, send func(context.Context) (bool, error)) (bool, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.Config.Timing.WriteTimeout)
	defer cancel()
	return send(ctx)
}
