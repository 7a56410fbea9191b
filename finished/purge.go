package finished

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
	"github.com/btmigrate/btmigrate/row"
)

// A purge removes cells that are stored but hidden. It finds their rows with a scan, and sends each a write that
// changes nothing, as a translator like any other: every write leaves out what is hidden. So it cannot lose a race
// with the application, nor remove a cell under a rule that has been relaxed meanwhile.
const (
	defaultWorkers = 8
	// purgeBatch is how many rows are rewritten at once.
	purgeBatch = 100
	// tabletsPerWorker is how many tablets each worker takes between two checkpoints.
	tabletsPerWorker = 4
	// checkpointLife is how long a purge may pause. After that it starts again, as more cells have expired behind it.
	checkpointLife = 24 * time.Hour
)

type purge struct {
	m        *protocol.Migration
	state    *log.State
	writer   *writer.Writer
	stored   *reader.Reader // hides nothing
	families []string
	rows     atomic.Int64
}

// purge removes the hidden cells of some families.
func (s *step) purge(ctx context.Context, families []string) (err error) {
	if len(families) == 0 {
		return nil
	}
	m, err := protocol.Open(ctx, s.cfg, tables.Batch)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close(ctx)) }()
	p := &purge{m: m, state: s.state, families: families}
	if err := p.open(ctx); err != nil {
		return err
	}
	defer func() { s.result.Purged += p.rows.Load() }()
	rest := row.Range{}
	if s.cfg.Now().Sub(s.change.PurgedAt) < checkpointLife {
		rest.Start = string(s.change.Purged)
	}
	tablets, err := p.tablets(ctx, rest)
	if err != nil {
		return err
	}
	workers := min(cmp.Or(s.opts.Workers, defaultWorkers), len(tablets))
	left := len(tablets)
	for some := range slices.Chunk(tablets, workers*tabletsPerWorker) {
		s.cfg.Logger.InfoContext(ctx, "removing hidden cells", "families", text.Some(families), "tablets_left", left)
		left -= len(some)
		if err := p.cleanAll(ctx, some, workers); err != nil || left == 0 {
			return err
		}
		err := s.record(ctx, func(revision *marks.Revision) {
			revision.Change.Purged = text.Bytes(some[len(some)-1].End)
			revision.Change.PurgedAt = s.cfg.Now().UTC()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *purge) open(ctx context.Context) error {
	member, err := p.m.Translate(ctx, follow.ForOwner)
	if err != nil {
		return err
	}
	p.writer = p.m.NewWriter(member)
	unhidden := *p.state
	unhidden.Families = log.Families{Schema: row.Schema{Micros: p.state.Schema.Micros}}
	for _, f := range p.state.Schema.Families {
		f.GC = row.GCRule{}
		unhidden.Schema.Families = append(unhidden.Schema.Families, f)
	}
	showsAll, err := mapper.New(p.m.Config)
	if err != nil {
		return err
	}
	p.stored = reader.New(p.m.Tables, showsAll)
	return showsAll.Follow(&unhidden)
}

// tablets cuts the rest of the table at its split points.
func (p *purge) tablets(ctx context.Context, rest row.Range) (tablets []row.Range, err error) {
	samples, err := bt.Retry(ctx, 6*p.m.Config.Timing.WriteTimeout, p.m.Tables.Target.Samples)
	if err != nil {
		return nil, fmt.Errorf("sample %s: %w", p.m.Tables.Target.Name, err)
	}
	for _, sample := range samples {
		if sample.Key > rest.Start {
			tablets = append(tablets, row.Range{Start: rest.Start, End: sample.Key})
			rest.Start = sample.Key
		}
	}
	return append(tablets, rest), nil
}

func (p *purge) cleanAll(ctx context.Context, tablets []row.Range, workers int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, tablet := range tablets {
		group.Go(func() error { return p.clean(ctx, tablet) })
	}
	return group.Wait()
}

func (p *purge) clean(ctx context.Context, tablet row.Range) error {
	var batch []bt.Write
	err := reader.Each(p.stored.Scan(ctx, []row.Range{tablet}, p.m.Tables.Patient()), func(e *reader.Entry) error {
		tenant, _ := p.m.Mapper.Tenants.Of(e.Key)
		if e.Err != nil {
			p.m.Config.Logger.WarnContext(ctx, "passing over a row that cannot be read", "error", e.Err)
		}
		if muts := p.touching(e.Row); len(muts) > 0 && !p.state.Of(tenant).Skipped {
			batch = append(batch, bt.Write{Key: e.Key, Mutations: muts})
		}
		if len(batch) < purgeBatch {
			return nil
		}
		full := batch
		batch = nil
		return p.rewrite(ctx, full)
	})
	if err != nil {
		return fmt.Errorf("purge %s: %w", p.m.Tables.Target.Name, err)
	}
	return p.rewrite(ctx, batch)
}

// touching returns mutations that change nothing, but have a row's hidden cells left out. They are none if it has none.
func (p *purge) touching(r row.Row) (muts []*pb.Mutation) {
	m := p.m.Mapper.Of(r.Key)
	if m.Layout.Native() { // Bigtable removes them itself
		return nil
	}
	shape := m.Shape()
	cells := r.Cells
	live := m.Live(cells)
	for _, family := range p.families {
		stored := countIn(cells, family)
		if stored == 0 || (stored == countIn(live, family) && !shape.Hides(family)) {
			continue
		}
		if shape.Hides(family) { // it lies inside the others
			family = shape.Kept.Families[0].Name
		}
		const lastMillisecond = math.MaxInt64 / 1000 * 1000
		muts = append(muts, bt.DeleteColumn(family, []byte(meta.MarkerKey), lastMillisecond-1000, lastMillisecond))
	}
	return muts
}

func countIn(cells []row.Cell, family string) (n int) {
	for i := range cells {
		if cells[i].Family == family {
			n++
		}
	}
	return n
}

var errKeeping = status.Error(codes.Unavailable, "the table's revision is out of reach, so no cell may be removed")

// rewrite sends writes until all have succeeded under one lease, without which they remove nothing.
func (p *purge) rewrite(ctx context.Context, writes []bt.Write) error {
	if len(writes) == 0 {
		return nil
	}
	err := bt.Do(ctx, p.m.Config.Timing.Settle(), func(ctx context.Context) error {
		requests := make([]writer.Request, len(writes))
		for i := range writes {
			requests[i].Write = writes[i]
		}
		leased := p.m.Follower.Leased(ctx)
		serve.Admitted(ctx, p.m.Follower, p.writer, requests, p.m.Tables.Target)
		for i := range requests {
			if err := requests[i].Result.Err; err != nil {
				return fmt.Errorf("row %q: %w", requests[i].Key, err)
			}
		}
		if !leased() {
			return errKeeping
		}
		return nil
	})
	if err == nil {
		p.rows.Add(int64(len(writes)))
	}
	return err
}

// holdsCells reports whether rows from across the table have a cell in one of Bigtable's families.
func (t *Table) holdsCells(ctx context.Context, family string) (bool, error) {
	used := func(r row.Row) (string, bool) { return r.Key, countIn(r.Cells, family) > 0 }
	keys, err := t.m.Tables.SampleKeys(ctx, t.m.Tables.Target, []row.Range{{}}, bt.Chain(bt.Latest, bt.StripValue), used)
	return len(keys) > 0, err
}
