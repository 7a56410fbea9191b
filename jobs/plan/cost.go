package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/seek"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// WavePasses is how many jobs read a wave: the backfill, the sweep and the final sweep.
const WavePasses = 3

// Access is how a job reaches its tenants' rows.
type Access string

// The kinds of access.
const (
	ByRange Access = "range" // the tenant leads the key
	BySeek  Access = "seek"  // the fields before the tenant take few values
	ByScan  Access = "scan"  // the job reads other tenants' rows too
)

// Cost is what some jobs make Bigtable scan in the source. A sweep reads up to as much again in the target.
type Cost struct {
	Access Access
	// Passes is how many jobs there are.
	Passes int
	// Size and Hours are for all of them together.
	Size
	Hours float64
	// Tables is Size as a multiple of the whole source.
	Tables float64
}

// Add adds the cost of further jobs.
func (c *Cost) Add(o Cost) {
	if c.Access != ByScan {
		c.Access = cmp.Or(o.Access, c.Access)
	}
	c.Passes += o.Passes
	c.add(o.Size, 1)
	c.Hours += o.Hours
	c.Tables += o.Tables
}

// Group is tenants that move together.
type Group struct {
	// Tenants may include "*", whose job reads the whole table.
	Tenants []string
	// Bytes is their size, as the catalog of tenants has it.
	Bytes int64
	// Listed means that their backfill follows a key list.
	Listed bool
	// Rate is how fast their jobs are assumed to read. The default is [DefaultRate].
	Rate jobs.Rate
}

// Table is what [Survey] found of the source. Its methods make no call.
type Table struct {
	// Size is that of the whole source. Its bytes are Bigtable's own count.
	Size
	leads bool // the tenant leads each key that has one
	// Otherwise a job seeks through prefixes of that density, or else reads the share mixed of the table.
	seeks   bool
	density seek.Density
	mixed   float64
}

// A survey looks at surveyedPlaces places, and weighs up to weighedRows rows or weighedBytes at each.
const (
	surveyedPlaces = 8
	weighedRows    = 16
	weighedBytes   = 1 << 20
)

// Survey looks at a few places in the source, for the costs of any number of groups. It needs no other
// table, and writes nothing.
func Survey(ctx context.Context, cfg config.Config) (_ Table, err error) {
	m, err := open(ctx, cfg)
	if err != nil {
		return Table{}, err
	}
	defer func() { err = errors.Join(err, m.Close(ctx)) }()
	samples, err := bt.Retry(ctx, m.Config.LiveTiming().Settle(), m.Tables.Source.Samples)
	if err != nil {
		return Table{}, fmt.Errorf("sample the keys of %s: %w", m.Tables.Source.Name, err)
	}
	return survey(ctx, m, samples)
}

func survey(ctx context.Context, m *protocol.Migration, samples []bt.Sample) (t Table, err error) {
	places := []string{""}
	for _, s := range samples {
		t.Bytes = max(t.Bytes, float64(s.Offset))
		if s.Key != "" {
			places = append(places, s.Key)
		}
	}
	places = tables.Spread(places, surveyedPlaces)
	var weighed Size
	for _, start := range places {
		found, err := weighFrom(ctx, m, start)
		if err != nil {
			return Table{}, err
		}
		weighed.add(found, 1)
	}
	t.Rows = t.Bytes * weighed.Rows / max(weighed.Bytes, 1)
	seeker := seek.New(m.Mapper.Tenants.Head(), nil)
	mixed := m.Mapper.Tenants.Mixed()
	t.leads = len(mixed) == 0
	t.mixed = shareOf(samples, mixed)
	t.seeks = seeker.Seeks()
	if t.seeks {
		t.density, err = seeker.Survey(ctx, m.Tables.Source, m.Tables.Patient(), places)
	}
	return t, err
}

// weighFrom returns the size of a few rows from a key on.
func weighFrom(ctx context.Context, m *protocol.Migration, start string) (found Size, err error) {
	read := bt.Read{Ranges: []row.Range{{Start: start}}, ReadOptions: m.Tables.Patient()}
	read.Page = weighedRows
	err = m.Tables.Source.Each(ctx, read, func(r row.Row) error {
		found.add(Size{Rows: 1, Bytes: float64(r.Size())}, 1)
		if found.Rows == weighedRows || found.Bytes >= weighedBytes {
			return bt.ErrStop
		}
		return nil
	})
	if err != nil && !errors.Is(err, bt.ErrStop) && !bt.RowFault(err) {
		return found, fmt.Errorf("read %s: %w", m.Tables.Source.Name, err)
	}
	return found, nil
}

// Job returns the cost of one job of a group.
func (t Table) Job(kind jobs.Kind, g Group) Cost {
	own := Size{Bytes: float64(g.Bytes), Rows: float64(g.Bytes) * t.Rows / max(t.Bytes, 1)}
	switch {
	case slices.Contains(g.Tenants, tenants.Everyone), kind == jobs.Audit:
		return t.pass(ByScan, t.Size, g.Rate)
	case g.Listed && kind == jobs.Backfill:
		return t.pass(ByRange, own, g.Rate)
	}
	return t.named(own, len(g.Tenants), g.Rate)
}

// Wave returns the cost of taking a group from replicate to stop-write.
func (t Table) Wave(g Group) Cost {
	cost := t.Job(jobs.Backfill, g)
	for range WavePasses - 1 {
		cost.Add(t.Job(jobs.Sweep, g))
	}
	return cost
}

// named returns the cost of one job of so many tenants, whose rows are own.
func (t Table) named(own Size, count int, rate jobs.Rate) Cost {
	if t.leads {
		return t.pass(ByRange, own, rate)
	}
	share, access := t.mixed, ByScan
	if t.seeks {
		share = t.density.Scanned(t.Rows, count)
	}
	if t.seeks && share < 0.5 {
		access = BySeek
	}
	var read Size
	read.add(t.Size, share)
	read.add(own, 1-share)
	return t.pass(access, read, rate)
}

func (t Table) pass(access Access, read Size, rate jobs.Rate) Cost {
	rate = cmp.Or(rate, DefaultRate())
	return Cost{Access: access, Passes: 1, Size: read, Hours: read.hours(rate), Tables: read.Bytes / max(t.Bytes, 1)}
}
