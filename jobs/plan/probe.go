package plan

import (
	"context"
	"errors"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
)

// probe is one tablet, the part of one that a tenant has, or all of a small tenant.
type probe struct {
	keys   []row.Range
	stored float64 // the whole tablet's bytes, by Bigtable's count
	weight float64 // how many like it it stands for

	findings
	whole bool // every row was read
	// Among the first rows, which are neighbours: how many are stored, and in how many target rows.
	slots, targetRows int
}

// findings estimate what a probe's keys hold.
type findings struct {
	scanned Size
	unfit   float64
	total   tally // of the tenants asked for
	tenants map[string]tally
}

type tally struct {
	Size
	cellBytes, keyBytes float64 // in the target, were each row to have a target row of its own
	variance            float64 // of Rows
	sampled, refused    int
}

func (t tally) plus(o tally) tally {
	t.add(o.Size, 1)
	return tally{
		t.Size, t.cellBytes + o.cellBytes, t.keyBytes + o.keyBytes,
		t.variance + o.variance, t.sampled + o.sampled, t.refused + o.refused,
	}
}

func (f *findings) merge(o findings) {
	f.scanned.add(o.scanned, 1)
	f.unfit += o.unfit
	f.total = f.total.plus(o.total)
	for name, t := range o.tenants {
		f.tenants[name] = f.tenants[name].plus(t)
	}
}

// keyShare is the part of its target row's key that falls to one source row.
func (p *probe) keyShare() float64 { return float64(max(p.targetRows, 1)) / float64(max(p.slots, 1)) }

var errEnough = errors.New("enough rows")

// read takes the first rows as they come, which is all of a small tenant, and samples the rest.
func (p *probe) read(ctx context.Context, m *protocol.Migration, opts Options) error {
	s := newScale(m, opts.Tenants)
	read := bt.Read{Ranges: p.keys}
	// A sparse sample is silent for long stretches.
	read.Retry = true
	read.Stall = 10 * m.Config.LiveTiming().Settle()
	read.Page = int64(opts.Rows)
	p.tenants = map[string]tally{}
	var last string
	targets := map[string]bool{}
	err := m.Tables.Source.Each(ctx, read, func(r row.Row) error {
		if target := s.weigh(&p.findings, r, 1); target != "" {
			targets[target] = true
			p.slots++
		}
		last = r.Key
		if p.scanned.Rows >= float64(opts.Rows) {
			return errEnough
		}
		return nil
	})
	p.targetRows = len(targets)
	if !errors.Is(err, errEnough) {
		p.whole = true
		return err
	}
	read.Ranges = row.Clip(read.Ranges, row.After(last, false))
	read.Page = 0
	// A tenant may have little of its tablet, so a sample that turns out thin is taken again.
	for chance := min(1, p.scanned.Bytes/p.stored); ; chance = min(1, 8*chance) {
		read.Filter = nil
		if chance < 1 {
			read.Filter = &pb.RowFilter{Filter: &pb.RowFilter_RowSampleFilter{RowSampleFilter: chance}}
		}
		rest := findings{tenants: map[string]tally{}}
		err := m.Tables.Source.Each(ctx, read, func(r row.Row) error {
			s.weigh(&rest, r, 1/chance)
			return nil
		})
		p.whole = chance == 1
		if err != nil || p.whole || rest.scanned.Rows*chance >= float64(opts.Rows)/4 {
			p.merge(rest)
			return err
		}
	}
}

// scale measures rows with the encoder that a backfill uses.
type scale struct {
	tables  *tables.Tables
	mapper  *mapper.Mapper
	encoder *mapper.Encoder
	names   []string // sorted; none means all
}

func newScale(m *protocol.Migration, names []string) scale {
	return scale{m.Tables, m.Mapper, m.Mapper.NewEncoder(m.Config.Now()), names}
}

// weigh counts r as n rows, and returns the key of the target row that it goes to, if any.
func (s scale) weigh(f *findings, r row.Row, n float64) (target string) {
	size := Size{Rows: n, Bytes: n * float64(r.Size())}
	f.scanned.add(size, 1)
	name, fits := s.mapper.Tenants.Of(r.Key)
	if !fits && !s.mapper.Rules.Key(r.Key) {
		f.unfit += n
	}
	if _, named := slices.BinarySearch(s.names, name); !fits || (len(s.names) > 0 && !named) {
		return ""
	}
	t := tally{Size: size, variance: n * (n - 1), sampled: 1}
	if stored, err := s.store(r); err != nil {
		t.refused = 1
	} else if len(stored.Cells) > 0 {
		target = stored.Key
		t.keyBytes = n * float64(len(target))
		t.cellBytes = n * float64(stored.Size()-len(target))
	}
	f.total = f.total.plus(t)
	f.tenants[name] = f.tenants[name].plus(t)
	return target
}

func (s scale) store(r row.Row) (row.Row, error) {
	if s.mapper.Rules.Key(r.Key) {
		return row.Row{}, nil
	}
	slot, err := s.mapper.Layout.Locate(r.Key)
	if err != nil {
		return row.Row{}, err
	}
	cells, err := s.encoder.Encode(slot, r)
	return row.Row{Key: slot.Row, Cells: cells}, err
}
