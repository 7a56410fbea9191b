package overview

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
)

// Inspect reads the row of a source key on both sides.
func (o *Observer) Inspect(ctx context.Context, key string) (*status.Inspection, error) {
	if key == "" || len(key) > bt.MaxKey {
		return nil, fmt.Errorf("%w: a row key has 1 to %d bytes, not %d", config.ErrInvalid, bt.MaxKey, len(key))
	}
	state, err := o.m.Load(ctx)
	if err != nil {
		return nil, err
	}
	in := &status.Inspection{Key: key}
	in.Tenant, in.Fits = o.m.Mapper.Tenants.Of(key)
	if in.Fits {
		in.Stage = state.Of(in.Tenant).Stage()
	}
	source, err := o.m.Tables.ReadSource(ctx, []string{key}, bt.Read{ReadOptions: o.m.Tables.Patient()})
	if err != nil {
		return nil, fmt.Errorf("read the source: %w", err)
	}
	var target []row.Cell
	if in.Slot, err = o.m.Mapper.Layout.Locate(key); err != nil {
		in.Problem = err.Error()
		in.Verdict = "no-slot"
		if o.m.Mapper.Rules.Key(key) {
			in.Verdict = "excluded"
		}
	} else if target, err = o.inspectTarget(ctx, in, state); err != nil {
		return nil, fmt.Errorf("read the target: %w", err)
	}
	in.Cells = o.pairCells(source[0], target)
	err = o.m.Journal.Each(ctx, []row.Range{row.Point(key)}, func(_ string, intents []meta.Intent) error {
		in.Journal = o.intents(intents)
		return nil
	})
	return in, err
}

// inspectTarget fills in what the target says of a row that has a slot, and returns its cells.
func (o *Observer) inspectTarget(ctx context.Context, in *status.Inspection, state *log.State) ([]row.Cell, error) {
	keys := []string{in.Key}
	query := reader.Query{Read: bt.Read{ReadOptions: o.m.Tables.Patient()}, Finished: state.Finished()}
	found, err := o.m.Reader.Lookup(ctx, keys, query)
	if err != nil {
		return nil, err
	}
	if found[0].Err != nil {
		in.Problem = found[0].Err.Error()
	}
	if state.Finished() || state.Of(in.Tenant).Committed {
		in.AtHome = true
		in.Verdict = compare.AtHome.String()
		return found[0].Cells, nil
	}
	rowMeta, err := meta.Read(ctx, o.m.Tables.Target, in.Slot.Row)
	if err != nil {
		return nil, err
	}
	verdicts, err := o.m.Comparer.Compare(ctx, keys)
	if err != nil {
		return nil, err
	}
	in.Sealed = rowMeta.Sealed
	in.AtHome = rowMeta.Home(in.Key)
	in.Intents = o.intents(rowMeta.Intents)
	in.Verdict = verdicts[0].String()
	if verdicts[0] == compare.Equal && o.m.Mapper.Rules.Key(in.Key) {
		in.Verdict = "excluded"
	}
	return found[0].Cells, nil
}

func (o *Observer) intents(stored []meta.Intent) []status.Intent {
	list := make([]status.Intent, len(stored))
	for i, in := range stored {
		list[i] = status.Intent{Key: in.Key, Deadline: in.Deadline().UTC(), Expired: in.Expired(&o.cfg)}
	}
	return list
}

func (o *Observer) pairCells(source row.Row, target []row.Cell) []status.CellPair {
	kept := o.m.Mapper.Rules.Keep(nil, source)
	at := o.cfg.Now().Add(o.cfg.LiveTiming().Grace)
	mapping := o.m.Mapper.Layout.Of(source.Key)
	schema := o.m.Mapper.Shape().Kept
	liveSource := eval.Collect(nil, kept, schema, at)
	liveTarget := eval.Collect(nil, target, schema, at)
	all := slices.Concat(source.Cells, target)
	row.Sort(all)
	all = slices.CompactFunc(all, func(a, b row.Cell) bool { return row.Compare(a, b) == 0 })
	pairs := make([]status.CellPair, len(all))
	for i, c := range all {
		p := status.CellPair{Source: findCell(source.Cells, c), Target: findCell(target, c)}
		switch inSource, inTarget := findCell(liveSource, c) != nil, findCell(liveTarget, c) != nil; {
		case p.Target == nil && findCell(kept, c) == nil:
			p.State = "excluded"
		case !inSource && !inTarget:
			p.State = "expired"
		case inSource && inTarget && mapping.Equal([]row.Cell{*p.Source}, []row.Cell{*p.Target}):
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
