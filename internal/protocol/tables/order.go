package tables

import (
	"context"
	"slices"
	"sync"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// orderSeen gathers the pairs of families that a process meets in rows.
type orderSeen struct {
	mu   sync.Mutex
	seen log.FamilyOrder
}

func (o *orderSeen) into(pairs *[][2]string) func([2]string) {
	return func(pair [2]string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if !slices.Contains(*pairs, pair) {
			*pairs = append(*pairs, pair)
		}
	}
}

func (o *orderSeen) get() log.FamilyOrder {
	o.mu.Lock()
	defer o.mu.Unlock()
	return log.FamilyOrder{Source: slices.Clip(o.seen.Source), Target: slices.Clip(o.seen.Target)}
}

// watchOrder has every scan of this process note the order of families.
func (t *Tables) watchOrder() {
	t.Source = t.Source.WithOrder(t.order.into(&t.order.seen.Source))
	if t.anyNative {
		t.Target = t.Target.WithOrder(t.order.into(&t.order.seen.Target))
	}
}

// RecordOrder adds to the log what this process's scans have shown of the order of families.
func (t *Tables) RecordOrder(ctx context.Context, known *log.State) error {
	seen := t.order.get()
	isNews := func(state *log.State) bool {
		more := state.Order.With(seen)
		return state.Protocol >= log.Protocol2 &&
			len(more.Source)+len(more.Target) > len(state.Order.Source)+len(state.Order.Target)
	}
	if !isNews(known) {
		return nil
	}
	_, err := t.Control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		if !isNews(state) {
			return nil, nil
		}
		news := log.FamilyOrder{Created: state.Order.Created}.With(seen)
		news.Created = nil
		return &log.Entry{Kind: log.KindOrder, Order: &news}, nil
	})
	return err
}

// SampleOrder returns what rows from across the source, and from the target if that is set, show of the
// order of families.
func (t *Tables) SampleOrder(ctx context.Context, target bool) (*log.FamilyOrder, error) {
	var o orderSeen
	scanned := []*bt.Table{t.Source.WithOrder(o.into(&o.seen.Source))}
	if target && t.anyNative {
		scanned = append(scanned, t.Target.WithOrder(o.into(&o.seen.Target)))
	}
	everyFamily := bt.Chain(meta.Data, bt.Latest, bt.StripValue)
	for _, table := range scanned {
		_, err := t.SampleKeys(ctx, table, []row.Range{{}}, everyFamily, EveryKey)
		if err != nil && !bt.RowFault(err) {
			return nil, err
		}
	}
	return &o.seen, nil
}
