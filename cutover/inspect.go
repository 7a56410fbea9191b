package cutover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Inspection is one row as both tables have it. It holds the row's values.
type Inspection struct {
	Key string
	// Tenant and Stage are unset unless the key Fits the template.
	Fits   bool
	Tenant string
	Stage  tenants.Stage
	// Slot is the row's place in the target. Problem says why it has none, or cannot be decoded.
	Slot    layout.Slot
	Problem string

	// Verdict is "equal"; "missing", "extra" or "different", which describe the target and have
	// survived a recheck; "in-flight" if a write is on its way; "at-home" if the source no longer
	// matters; "excluded"; or "no-slot" for a row that stays in the source.
	Verdict string
	// Sealed means that the target row takes no more intents. AtHome means that writes go there alone.
	Sealed, AtHome bool
	// Intents are those of the target row, which may hold other source rows too. Journal lists the
	// key's entries in the journal.
	Intents, Journal []Intent
	// Cells pairs the source's cells with the decoded target's, in the order of [row.Compare].
	Cells []CellPair
}

// Intent says that a source row may be changing until a deadline.
type Intent struct {
	Key      string
	Deadline time.Time
	// Expired means that its write can no longer land, so that whoever meets it repairs the row.
	Expired bool
}

// CellPair is one version of one column. Source or Target is nil if that side lacks it.
type CellPair struct {
	Source, Target *row.Cell
	// State is "equal", "different", "missing" or "extra", or else says why a difference does not
	// count: the cell is "excluded", or has "expired" and awaits garbage collection.
	State string
}

// Cell returns the cell of either side.
func (p CellPair) Cell() *row.Cell {
	if p.Source != nil {
		return p.Source
	}
	return p.Target
}

// Inspect reads the row of a source key on both sides, and changes nothing. The cells are one look
// and the verdict is a later one, so they can disagree about a row that is being written.
func (d *Driver) Inspect(ctx context.Context, key string) (*Inspection, error) {
	if key == "" || len(key) > bt.MaxKey {
		return nil, fmt.Errorf("%w: a row key has 1 to %d bytes, not %d", config.ErrInvalid, bt.MaxKey, len(key))
	}
	state, err := d.m.Load(ctx)
	if err != nil {
		return nil, err
	}
	in := &Inspection{Key: key}
	in.Tenant, in.Fits = d.m.Mapper.Tenants.Of(key)
	if in.Fits {
		in.Stage = state.Of(in.Tenant).Stage()
	}
	source, err := d.m.Tables.ReadSource(ctx, []string{key}, bt.Read{ReadOptions: d.m.Tables.Patient()})
	if err != nil {
		return nil, fmt.Errorf("read the source: %w", err)
	}
	var target []row.Cell
	if in.Slot, err = d.m.Mapper.Layout.Locate(key); err != nil {
		in.Problem = err.Error()
		in.Verdict = either(d.m.Mapper.Rules.Key(key), "excluded", "no-slot")
	} else if target, err = d.inspectTarget(ctx, in, state.Finished()); err != nil {
		return nil, fmt.Errorf("read the target: %w", err)
	}
	in.Cells = d.pairCells(source[0], target)
	err = d.m.Journal.Each(ctx, []row.Range{row.Point(key)}, func(_ string, intents []meta.Intent) error {
		in.Journal = d.intents(intents)
		return nil
	})
	return in, err
}

// inspectTarget fills in what the target says of a row that has a slot, and returns its cells.
func (d *Driver) inspectTarget(ctx context.Context, in *Inspection, finished bool) ([]row.Cell, error) {
	keys := []string{in.Key}
	found, err := d.m.Reader.Lookup(ctx, keys, reader.Query{Read: bt.Read{ReadOptions: d.m.Tables.Patient()}, Finished: finished})
	if err != nil {
		return nil, err
	}
	if found[0].Err != nil {
		in.Problem = found[0].Err.Error()
	}
	if finished {
		in.AtHome = true
		in.Verdict = compare.AtHome.String()
		return found[0].Cells, nil
	}
	rowMeta, err := meta.Read(ctx, d.m.Tables.Target, in.Slot.Row)
	if err != nil {
		return nil, err
	}
	verdicts, err := d.m.Comparer.Compare(ctx, keys)
	if err != nil {
		return nil, err
	}
	in.Sealed = rowMeta.Sealed
	in.AtHome = rowMeta.Home(in.Key)
	in.Intents = d.intents(rowMeta.Intents)
	in.Verdict = verdicts[0].String()
	if verdicts[0] == compare.Equal && d.m.Mapper.Rules.Key(in.Key) {
		in.Verdict = "excluded"
	}
	return found[0].Cells, nil
}

func (d *Driver) intents(stored []meta.Intent) []Intent {
	list := make([]Intent, len(stored))
	for i, in := range stored {
		list[i] = Intent{Key: in.Key, Deadline: in.Deadline().UTC(), Expired: in.Expired(&d.cfg)}
	}
	return list
}

func (d *Driver) pairCells(source row.Row, target []row.Cell) []CellPair {
	kept := d.m.Mapper.Rules.Keep(nil, source)
	at := d.cfg.Now().Add(d.cfg.Timing.Grace)
	schema := d.m.Mapper.Shape().Kept
	liveSource := eval.Collect(nil, kept, schema, at)
	liveTarget := eval.Collect(nil, target, schema, at)
	all := slices.Concat(source.Cells, target)
	row.Sort(all)
	all = slices.CompactFunc(all, func(a, b row.Cell) bool { return row.Compare(a, b) == 0 })
	pairs := make([]CellPair, len(all))
	for i, c := range all {
		p := CellPair{Source: findCell(source.Cells, c), Target: findCell(target, c)}
		switch inSource, inTarget := findCell(liveSource, c) != nil, findCell(liveTarget, c) != nil; {
		case p.Target == nil && findCell(kept, c) == nil:
			p.State = "excluded"
		case !inSource && !inTarget:
			p.State = "expired"
		case inSource && inTarget && d.m.Mapper.Layout.Equal([]row.Cell{*p.Source}, []row.Cell{*p.Target}):
			p.State = compare.Equal.String()
		case inSource && inTarget:
			p.State = compare.Different.String()
		case inSource:
			p.State = compare.Missing.String()
		default:
			p.State = compare.Extra.String()
		}
		pairs[i] = p
	}
	return pairs
}

func findCell(sorted []row.Cell, like row.Cell) *row.Cell {
	if i, found := slices.BinarySearchFunc(sorted, like, row.Compare); found {
		return &sorted[i]
	}
	return nil
}
