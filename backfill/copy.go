package backfill

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
)

// load is a batch with the rows that it answers for, some of which need no write.
type load struct {
	batch  *job.Batch
	last   string
	counts jobs.Counts
	began  time.Time
	// laterParts counts the entries that carry on a row which one entry cannot hold.
	laterParts int64
}

// copier is one worker. It fills one batch while the one before is being written, and so has one
// write in flight at most, which keeps the rows of a target row in order.
type copier struct {
	job              *job.Job
	filter           *job.TenantFilter
	encoder          *mapper.Encoder
	filling, sending *load
	sent             chan error // nil unless sending is on its way
	lastRow          string     // the target row that was written last, whose key has been counted
}

func newCopier(j *job.Job) *copier {
	return &copier{
		job: j, filter: j.NewTenantFilter(),
		// Early by the grace period, so that no cell is dropped that any clock would still keep.
		encoder: j.Mapper.NewEncoder(j.AsOf.Add(-j.Config.LiveTiming().Grace)),
		filling: &load{batch: j.NewBatch()}, sending: &load{batch: j.NewBatch()},
	}
}

func (c *copier) copy(ctx context.Context, p *job.Piece) error {
	c.filling.reset()
	err := reader.Each(c.job.ScanSource(ctx, p.Ranges, nil), func(e *reader.Entry) error {
		size := e.Size()
		if err := c.add(ctx, p, e, size); err != nil {
			return err
		}
		c.filling.last = e.Key
		if !p.Read(size) {
			return nil
		}
		if err := p.Pace(ctx); err != nil {
			return err
		}
		// Among other tenants' rows a batch fills slowly, and must not hold the checkpoint back.
		due := time.Since(c.filling.began) >= c.job.Config.LiveTiming().Poll
		if n := c.filling.batch.Len(); n == 0 || n >= p.MaxRows || due {
			return c.flush(ctx, p)
		}
		return nil
	})
	if err == nil {
		err = p.Pace(ctx)
	}
	if err == nil {
		err = c.flush(ctx, p)
	}
	if last := c.await(p); last != nil && (err == nil || errors.Is(err, job.ErrYield)) {
		return last
	}
	return err
}

func (l *load) reset() {
	l.batch.Discard()
	l.last = ""
	l.counts = jobs.Counts{}
	l.began = time.Now()
	l.laterParts = 0
}

func (c *copier) add(ctx context.Context, p *job.Piece, e *reader.Entry, size int) error {
	tenant, fits := c.job.Mapper.Tenants.Of(e.Key)
	counts := jobs.Counts{Rows: 1, Bytes: int64(size)}
	var err error
	switch {
	case fits && !c.filter.Cares(tenant):
		return nil
	case c.job.Mapper.Rules.Key(e.Key):
		counts.Excluded = 1
		counts.ExcludedCells = int64(len(e.Cells))
		counts.ExcludedBytes = int64(size)
	case !fits:
		counts = jobs.Counts{Unfit: 1}
	case e.Err != nil:
		err = p.Fail(ctx, e.Key, tenant, e.Err)
	default:
		err = c.encode(ctx, p, e.Row, tenant, &counts)
	}
	c.filling.counts.Add(counts)
	return err
}

func (c *copier) encode(ctx context.Context, p *job.Piece, r row.Row, tenant string, counts *jobs.Counts) error {
	slot, err := c.job.Mapper.Layout.Locate(r.Key)
	if err != nil && len(c.job.Mapper.Rules.Keep(nil, r)) > 0 {
		return p.Fail(ctx, r.Key, tenant, err)
	}
	c.encoder.Excluded = 0
	c.encoder.ExcludedBytes = 0
	cells, err := c.encoder.Encode(slot, r)
	counts.ExcludedCells = c.encoder.Excluded
	counts.ExcludedBytes = c.encoder.ExcludedBytes
	switch {
	case err != nil:
		return p.Fail(ctx, r.Key, tenant, err)
	case len(cells) == 0:
		if counts.ExcludedCells > 0 && counts.ExcludedCells == int64(len(r.Cells)) {
			counts.Excluded = 1
		}
		return nil
	}
	stored := row.Row{Cells: cells}
	if slot.Row != c.lastRow {
		stored.Key = slot.Row
		c.lastRow = slot.Row
	}
	counts.TargetBytes = int64(stored.Size())
	for first := true; len(cells) > 0; first = false {
		part := cells[:mapper.BlindPart(cells)]
		cells = cells[len(part):]
		// An aggregate cell takes two mutations.
		if !c.filling.batch.Fits(p, row.Row{Key: slot.Row, Cells: part}.Size(), 2*len(part)) {
			if err := c.flush(ctx, p); err != nil {
				return err
			}
		}
		if err := c.job.Mapper.AddBlind(c.filling.batch.Batch, slot, part); err != nil {
			return p.Fail(ctx, r.Key, tenant, err)
		}
		c.filling.batch.Label(r.Key, tenant)
		if !first {
			c.filling.laterParts++
		}
	}
	return nil
}

// flush sends the batch that has been filled, once the one before it is written.
func (c *copier) flush(ctx context.Context, p *job.Piece) error {
	err := c.await(p)
	if err != nil && !errors.Is(err, job.ErrYield) { // what has been read is worth writing first
		return err
	}
	c.filling, c.sending = c.sending, c.filling
	c.filling.reset()
	l, sent := c.sending, make(chan error, 1)
	c.sent = sent
	go func() {
		written, err := l.batch.Write(ctx, p)
		l.counts.Copied = max(0, written-l.laterParts)
		sent <- err
	}()
	return err
}

// await waits for the write in flight, if there is one, and moves the checkpoint past it.
func (c *copier) await(p *job.Piece) error {
	if c.sent == nil {
		return nil
	}
	err := <-c.sent
	c.sent = nil
	if err != nil {
		return err
	}
	return p.Pass(c.sending.last, c.sending.counts)
}
