package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// trial is one run of a probe. The first failure is kept and cancels ctx, so a probe need not check
// each step: those after a failure end at once, and what they find is dropped.
type trial struct {
	*Site
	ctx  context.Context
	stop context.CancelFunc
	// prefix starts the probe's row keys. The methods below take keys without it.
	prefix string

	mu      sync.Mutex
	outcome Outcome
}

func (t *trial) failf(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.outcome.Err == nil {
		t.outcome.Err = fmt.Errorf(format, args...)
	}
	t.stop()
}

// must fails the probe if a step has failed.
func (t *trial) must(step string, err error) {
	if err != nil {
		t.failf("%s: %w", step, err)
	}
}

func (t *trial) warnf(format string, args ...any) { t.outcome.Warning = fmt.Sprintf(format, args...) }

func (t *trial) notef(format string, args ...any) { t.outcome.Note = fmt.Sprintf(format, args...) }

// try makes a write that may fail.
func (t *trial) try(w bt.Write) bt.Result {
	w.Key = t.prefix + w.Key
	return t.table.Apply(t.ctx, w)
}

func (t *trial) write(key string, muts ...*pb.Mutation) {
	t.must("a write", t.try(bt.Write{Key: key, Mutations: muts}).Err)
}

// writeIf makes a conditional write, and reports whether its predicate matched.
func (t *trial) writeIf(key string, predicate *pb.RowFilter, then, otherwise []*pb.Mutation) bool {
	res := t.try(bt.Write{Kind: bt.Conditional, Key: key, Predicate: predicate, Mutations: then, Else: otherwise})
	t.must("a conditional write", res.Err)
	return res.Matched
}

// fill gives each row one cell, in a bulk write.
func (t *trial) fill(keys ...string) {
	var writes []bt.Write
	for _, key := range keys {
		writes = append(writes, bt.Write{Key: t.prefix + key, Mutations: list(set("c", 1000, "x"))})
	}
	for _, res := range t.table.ApplyAll(t.ctx, writes) {
		t.must("a bulk write", res.Err)
	}
}

func (t *trial) scan(read bt.Read) (rows []row.Row) {
	read.Keep = true
	read.Retry = true
	t.must("a read", t.table.Each(t.ctx, read, func(r row.Row) error {
		rows = append(rows, r.Clone())
		return nil
	}))
	return rows
}

// all returns the range of the probe's rows.
func (t *trial) all() []row.Range { return []row.Range{row.Prefix(t.prefix)} }

// read returns a row's cells, sorted.
func (t *trial) read(key string, filter *pb.RowFilter) []row.Cell {
	rows := t.scan(bt.Read{Ranges: []row.Range{row.Point(t.prefix + key)}, Filter: filter})
	if len(rows) == 0 {
		return nil
	}
	row.Sort(rows[0].Cells)
	return rows[0].Cells
}

// expect fails the probe unless a row holds exactly these cells, written as [show] does.
func (t *trial) expect(when, key string, want ...string) {
	if got := show(t.read(key, nil)); !slices.Equal(got, want) {
		t.failf("%s, the row holds %q and not %q", when, got, want)
	}
}

// show writes each cell as family:qualifier@timestamp=value.
func show(cells []row.Cell) (shown []string) {
	for _, c := range cells {
		shown = append(shown, fmt.Sprintf("%s:%s@%d=%s", c.Family, c.Qualifier, c.Timestamp, c.Value))
	}
	return shown
}

// keysOf returns the rows' keys, without the prefix.
func (t *trial) keysOf(rows []row.Row) (keys []string) {
	for _, r := range rows {
		keys = append(keys, strings.TrimPrefix(r.Key, t.prefix))
	}
	return keys
}

// together starts n calls at the same moment, and waits for them.
func together(n int, call func(i int)) {
	start := make(chan struct{})
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			<-start
			call(i)
		})
	}
	close(start)
	calls.Wait()
}

func list(muts ...*pb.Mutation) []*pb.Mutation { return muts }

// set writes a cell of the data family.
func set(qualifier string, timestamp int64, value string) *pb.Mutation {
	return bt.Set(dataFamily, []byte(qualifier), timestamp, []byte(value))
}

// setMeta writes a cell as the protocol writes its tokens, seals and intents.
func setMeta(qualifier, value string) *pb.Mutation {
	return bt.Set(metaFamily, []byte(qualifier), 0, []byte(value))
}

func increment(qualifier string) []*pb.ReadModifyWriteRule {
	return []*pb.ReadModifyWriteRule{{
		FamilyName: dataFamily, ColumnQualifier: []byte(qualifier),
		Rule: &pb.ReadModifyWriteRule_IncrementAmount{IncrementAmount: 1},
	}}
}

// The protocol's predicates.
var (
	anyToken  = bt.Column(metaFamily, "t")
	anySeal   = bt.Column(metaFamily, "s")
	anyIntent = bt.Columns(metaFamily, row.Prefix("i"))
)

func tokenIs(token string) *pb.RowFilter { return bt.Chain(anyToken, bt.ValueIs([]byte(token))) }
