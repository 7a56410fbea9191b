package job

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/row"
)

// scan walks a shard of a table.
//
// It must end although the application inserts ahead of it faster than it reads. So a stretch of
// keys is read only up to the last key that it had when it was first opened; later rows are the
// proxies' to copy. Inserts may also pile up between two old keys, so when a stretch takes long, its
// first range, or else its near half, becomes a stretch of its own, until one ends in that gap.
type scan struct {
	worker    *worker
	do        pieceFunc
	stretches []stretch // each lies within the one before
	skipper   skipper
}

// stretchRanges is how many ranges a stretch may span, so that small tenants share their requests.
const stretchRanges = 100

type stretch struct {
	end  string
	last string // empty until it is opened
}

func (sc *scan) next(ctx context.Context) (finished bool, err error) {
	sh := sc.worker.snapshot()
	rest := row.Clip(sc.worker.job.ranges[sh.Side], row.Range{Start: string(sh.Next.Key), End: string(sh.End.Key)})
	if len(rest) == 0 {
		sc.stretches = nil
		return true, nil
	}
	if len(sc.stretches) == 0 {
		sc.stretches = []stretch{{end: rest[min(len(rest), stretchRanges)-1].End}}
	}
	end := sc.stretches[len(sc.stretches)-1].end
	if err := sc.read(ctx, sh.Side, row.Clip(rest, row.Range{End: end})); err != nil {
		return false, err
	}
	sc.stretches = sc.stretches[:len(sc.stretches)-1]
	// A split may have left the shard shorter than the stretch.
	if final := rest[len(rest)-1].End; end == "" || (final != "" && final <= end) {
		sc.stretches = nil
		end = final
		finished = true
	}
	if end != "" {
		sc.worker.change(func(sh *shard) { sh.Next.Key = text.Bytes(end) })
	}
	return finished, nil
}

// read works through ranges, which are what remains of the innermost stretch.
func (sc *scan) read(ctx context.Context, side Side, ranges []row.Range) error {
	st := &sc.stretches[len(sc.stretches)-1]
	if st.last != "" {
		ranges = row.Clip(ranges, row.Range{End: st.last + "\x00"})
	}
	if len(ranges) == 0 {
		return nil
	}
	last, err := sc.worker.job.lastKey(ctx, side, ranges)
	if err != nil || last == "" {
		return err
	}
	st.last = last
	ranges = row.Clip(ranges, row.Range{End: last + "\x00"})
	sc.worker.change(func(*shard) { sc.worker.estimate.last = max(sc.worker.estimate.last, last) })
	due := time.Now().Add(2 * sc.worker.job.Config.LiveTiming().Lease)
	for {
		part, rest, err := sc.skipper.narrow(ctx, ranges)
		if err != nil {
			return err
		}
		if err := sc.readPart(ctx, side, part, due); err != nil || len(rest) == 0 {
			return err
		}
		ranges = rest
		if next := rest[0].Start; next != "" {
			sc.worker.change(func(sh *shard) { sh.Next.Key = text.Bytes(next) })
		}
		if sc.worker.mustYield(due) {
			return ErrYield
		}
	}
}

// readPart works through ranges as one piece. If it is still at them when due, it opens a shorter stretch.
func (sc *scan) readPart(ctx context.Context, side Side, ranges []row.Range, due time.Time) error {
	if len(ranges) == 0 {
		return nil
	}
	p := sc.worker.newPiece(side, ranges)
	p.due = due
	err := sc.do(ctx, p)
	if err != nil && time.Now().After(due) {
		next := string(sc.worker.snapshot().Next.Key)
		if left := row.Clip(ranges, row.Range{Start: next}); len(left) > 1 {
			sc.stretches = append(sc.stretches, stretch{end: left[0].End})
		} else if mid, ok := midpoint(next, sc.stretches[len(sc.stretches)-1].last); ok {
			sc.stretches = append(sc.stretches, stretch{end: mid})
		}
	}
	return err
}

// lastKey returns the last key in ranges, or "" if there is none.
func (j *Job) lastKey(ctx context.Context, side Side, ranges []row.Range) (string, error) {
	last, err := j.EdgeKey(ctx, j.table(side), ranges, true)
	if err != nil || side != Source || j.spec.LastKey == nil {
		return last, err
	}
	other, err := j.spec.LastKey(ctx, j, ranges)
	return max(last, other), err
}
