package mirror

import (
	"context"
	"slices"
	"sync"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control/log"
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
func (m *Mirror) watchOrder() {
	m.Source = m.Source.WithOrder(m.order.into(&m.order.seen.Source))
	if m.Layout.Native() {
		m.Target = m.Target.WithOrder(m.order.into(&m.order.seen.Target))
	}
}

// RecordOrder adds to the log what this process's scans have shown of the order of families.
func (m *Mirror) RecordOrder(ctx context.Context) error {
	seen := m.order.get()
	isNews := func(state *log.State) bool {
		more := state.Order.With(seen)
		return state.Protocol >= 2 && len(more.Source)+len(more.Target) > len(state.Order.Source)+len(state.Order.Target)
	}
	if !isNews(m.Member.View().State) {
		return nil
	}
	_, err := m.Control.Update(ctx, func(state *log.State) (*log.Entry, error) {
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
func (m *Mirror) SampleOrder(ctx context.Context, target bool) (*log.FamilyOrder, error) {
	var o orderSeen
	scanned := []*bt.Table{m.Source.WithOrder(o.into(&o.seen.Source))}
	if target && m.Layout.Native() {
		scanned = append(scanned, m.Target.WithOrder(o.into(&o.seen.Target)))
	}
	everyFamily := bt.Chain(notMeta, bt.Latest, bt.StripValue)
	for _, table := range scanned {
		_, err := m.sampleKeys(ctx, table, []row.Range{{}}, everyFamily, func(r row.Row) (string, bool) { return r.Key, true })
		if err != nil && !RowFault(err) {
			return nil, err
		}
	}
	return &o.seen, nil
}

// Compile prepares a filter of the application's to run here as it would in the source.
func (m *Mirror) Compile(filter *pb.RowFilter) (*eval.Filter, error) {
	compiled, err := eval.Compile(filter)
	return compiled.InOrder(m.Shape().Order), err
}
