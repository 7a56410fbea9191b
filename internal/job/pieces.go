package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// pieceFunc is what a kind of job does with each piece.
type pieceFunc = func(context.Context, *Piece) error

// pieceReader returns a function that works through the shard's next piece, and one to call after the last.
func (w *worker) pieceReader(
	side Side, do pieceFunc,
) (next func(context.Context) (finished bool, err error), release func()) {
	if side == list {
		keys := &listBuffer{list: w.job.list}
		return func(ctx context.Context) (bool, error) { return w.nextOfList(ctx, keys, do) }, keys.close
	}
	sc := &scan{worker: w, do: do, skipper: skipper{job: w.job, side: side}}
	return sc.next, func() {}
}

func (w *worker) nextOfList(ctx context.Context, buffer *listBuffer, do pieceFunc) (finished bool, err error) {
	sh := w.snapshot()
	// Next.Key refers to the whole piece, so that never ends where a page happens to.
	to := min(sh.Next.Index+listChunk, sh.End.Index)
	var keys []string
	for from := sh.Next.Index; from < to; from = sh.Next.Index + int64(len(keys)) {
		more, err := buffer.read(ctx, from, to-from, sh.End.Index)
		if err != nil {
			return false, err
		}
		keys = append(keys, more...)
	}
	ranges := row.Clip(w.job.listed(keys), row.Range{Start: string(sh.Next.Key)})
	if len(ranges) > 0 {
		p := w.newPiece(Source, ranges)
		p.Listed = true
		if err := do(ctx, p); err != nil {
			return false, err
		}
	}
	w.change(func(sh *shard) { sh.Next = position{Index: to} })
	return to == sh.End.Index, nil
}

// listed returns the rows that keys of the list stand for.
func (j *Job) listed(keys []string) []row.Range {
	rangeOf := row.Point
	if j.spec.KeysArePrefixes {
		rangeOf = row.Prefix
	}
	ranges := make([]row.Range, len(keys))
	for i, key := range keys {
		ranges[i] = rangeOf(key)
	}
	return row.Merge(ranges)
}

// retry takes the failed keys one at a time, so that none can spoil it for another.
func (w *worker) retry(ctx context.Context, do pieceFunc) error {
	j, notes := w.job, w.job.Notes(failedTopic)
	var failed []storedNote
	err := notes.each(ctx, func(n storedNote) { failed = append(failed, storedNote{Key: n.Key, Side: n.Side}) })
	if err != nil {
		return err
	}
	for _, n := range failed {
		p := w.newPiece(n.Side, []row.Range{row.Point(string(n.Key))})
		p.Listed = true
		p.retry = true
		if err := do(ctx, p); err != nil {
			return err
		}
		if p.failed.Load() {
			continue
		}
		if err := j.store.Delete(ctx, notes.key(string(n.Key))); err != nil {
			return err
		}
		w.change(func(sh *shard) { sh.Counts.Failed-- })
	}
	return nil
}

// conclude ends the job, unless another worker has.
func (w *worker) conclude(ctx context.Context) error {
	j := w.job
	findings, err := j.findings(ctx)
	if err != nil {
		return err
	}
	// Notes are removed only after the head has changed, so if it has not, none was missed.
	h, _, err := get[head](ctx, j.store, headPrefix+j.id)
	if err != nil {
		return err
	}
	var achieved []string
	if h.Under == j.Under && h.Round == j.round && h.State == Running && j.spec.Conclude != nil && !j.spec.DryRun {
		if achieved, err = j.spec.Conclude(ctx, j, findings); err != nil {
			return err
		}
	}
	scanned := j.takeScanned()
	scanned.Add(w.snapshot().Counts)
	h, err = j.updateHead(ctx, func(h *head) {
		h.State = Done
		h.Ended = j.Config.Now().UTC()
		h.Achieved = achieved
		h.Notes = findings.listed
		h.Counts = w.totals
		h.Counts.Add(scanned)
		h.Counts.Failed = findings.failed
		if findings.failed > 0 {
			h.State = Failed
		}
	})
	if err == nil {
		w.ended = &h
	}
	return err
}

var errEnough = errors.New("enough")

// EdgeKey returns the first or the last key that a table has in ranges, or "" if it has none.
func (j *Job) EdgeKey(ctx context.Context, table *bt.Table, ranges []row.Range, last bool) (key string, err error) {
	read := bt.Read{Ranges: ranges, Filter: bt.KeysOnly, Reversed: last, ReadOptions: j.Tables.Patient()}
	read.Page = 1
	err = table.Each(ctx, read, func(r row.Row) error {
		key = r.Key
		return errEnough
	})
	if err != nil && !errors.Is(err, errEnough) {
		return "", fmt.Errorf("read %s: %w", table.Name, err)
	}
	return key, nil
}
