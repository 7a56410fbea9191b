package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func encode(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// fill writes the rows that exist before the migration.
func (w *world) fill(source *bt.Table) error {
	d := roll(w.seed, "fill", 0)
	for _, key := range w.keys() {
		value := w.nextValue()
		if d.chance(0.7) {
			w.add(key, step{verb: setBoth, value: value}, span{-2, -1}, span{-2, -1})
			if err := source.Mutate(context.Background(), key, bt.Set("d", []byte("a"), 1000, encode(value)),
				bt.Set("d", []byte("b"), 1000, encode(value))); err != nil {
				return err
			}
		}
	}
	return nil
}

// hum is the traffic between moves.
func (w *world) hum() {
	for d := roll(w.seed, "hum", 0); bt.Sleep(w.ending, d.upTo(4*w.timing.Settle())) == nil; {
		w.flurry(d, 0, pick(d, w.keys()...))
	}
}

// flurry sends a few requests for one row, close enough together to race with each other's syncs.
func (w *world) flurry(d dice, wait time.Duration, key string) {
	spread := pick(d, 10*time.Millisecond, 40*time.Millisecond, w.timing.Poll/4)
	for range 2 + d.IntN(3) {
		own := roll(d.Uint64(), "request", 0)
		w.after(wait+d.upTo(spread), func() { w.request(own, key) })
	}
}

// client is one request of the application's.
type client struct {
	*process
	ctx   context.Context
	began time.Duration
	trail trail
}

func (w *world) connect(s *seat, timeout time.Duration) (client, context.CancelFunc) {
	p := s.current.Load()
	p.thaw()
	t := trail{}
	ctx, cancel := context.WithTimeout(context.WithValue(p.alive, trailKey{}, t), timeout)
	return client{process: p, ctx: ctx, began: w.now(), trail: t}, cancel
}

func (w *world) request(d dice, key string) {
	timeout := 3 * w.timing.Settle()
	if w.storm.raging() {
		timeout = pick(d, timeout, timeout, timeout, w.timing.WriteTimeout, d.upTo(20*time.Millisecond))
	}
	c, cancel := w.connect(pick(d, w.fleet...), timeout)
	defer cancel()
	var err error
	switch n := d.IntN(20); {
	case n < 6 || !w.writable(key):
		err = c.get(key, d.chance(0.25))
	case n < 9:
		err = c.scan(pick(d, key[:2], key[:2], key[:4], ""), d.chance(0.25), d.chance(0.25))
	case n < 11:
		others := slices.DeleteFunc(w.keys(), func(k string) bool { return k == key || !w.writable(k) || !d.chance(0.35) })
		err = c.bulk(d, append(others, key))
	case n == 19 && w.mayDrop(key[:4]) && d.chance(0.5):
		err = c.drop(key[:4])
	case n < 13 && w.usesColumnX() && w.hasExtraFamily():
		err = c.write(key, setX)
	default:
		v := pick(d, setA, setA, setB, setB, setBoth, deleteA, deleteRow, increment, increment, setBIfA)
		err = c.apply(key, step{verb: v, stamped: w.watch.migration.Mapper.Layout.Native() && d.chance(0.6)})
	}
	w.count("requests", 1)
	if err != nil {
		w.count("requests that failed", 1)
		if w.flawless() {
			w.fail("a request for %s through %s failed with no fault: %v", key, c.name, err)
		}
	}
}

// writable keeps the stray from coming back once it stands in the way of finishing.
func (w *world) writable(key string) bool {
	state := w.log.Load()
	return key != strayKey || max(state.Rung(tenants.Everyone), state.Rung(w.strayEndsWith())) < tenants.RungHandover
}

// mutation sets a cell at server time unless it is stamped. The stock client would retry any other plain write,
// and then apply it twice on a single table too.
func (s step) mutation() *bigtable.Mutation {
	m := bigtable.NewMutation()
	if s.verb == setX {
		m.Set(extraFamily, "x", bigtable.ServerTime, encode(s.value))
		return m
	}
	set := func(column string) {
		if !s.stamped {
			m.Set("d", column, bigtable.ServerTime, encode(s.value))
			return
		}
		m.DeleteCellsInColumn("d", column)
		m.Set("d", column, 1000, encode(s.value))
	}
	if s.verb == setA { // keeps one version, where b piles them up
		m.DeleteCellsInColumn("d", "a")
	}
	if s.verb != setB {
		set("a")
	}
	switch s.verb {
	case setB, setBoth:
		set("b")
	case deleteA:
		m.DeleteCellsInColumn("d", "a")
	case deleteRow:
		m.DeleteRow()
	}
	return m
}

func (c client) write(key string, v verb) error { return c.apply(key, step{verb: v}) }

func (c client) apply(key string, s step) (err error) {
	s.value = c.w.nextValue()
	switch {
	case s.verb == increment:
		rule := bigtable.NewReadModifyWrite()
		rule.Increment("e", "n", s.value)
		var r bigtable.Row
		r, err = c.table.ApplyReadModifyWrite(c.ctx, key, rule)
		s.saw = cellsOf(r)
	case s.verb == setBIfA:
		either := bigtable.NewCondMutation(bigtable.ColumnFilter("a"),
			step{verb: setB, value: s.value, stamped: s.stamped}.mutation(),
			step{verb: setA, value: s.value, stamped: s.stamped}.mutation())
		err = c.table.Apply(c.ctx, key, either, bigtable.GetCondMutationResult(&s.matched))
	case s.stamped: // a conditional write is never retried
		err = c.table.Apply(c.ctx, key, bigtable.NewCondMutation(bigtable.PassAllFilter(), s.mutation(), s.mutation()))
	default:
		err = c.table.Apply(c.ctx, key, s.mutation())
	}
	c.wrote(key, s, err)
	return err
}

func (c client) bulk(d dice, keys []string) error {
	steps, muts := make([]step, len(keys)), make([]*bigtable.Mutation, len(keys))
	for i := range keys {
		steps[i] = step{verb: pick(d, setA, setB, setBoth, deleteRow), value: c.w.nextValue()}
		muts[i] = steps[i].mutation()
	}
	sent := slices.Clone(keys)
	last := keys[len(keys)-1]
	if c.w.log.Load().Rung(last[:1]) == tenants.RungStopWrite && c.w.watch.migration.Mapper.Layout.Native() {
		// Deletes of a row that nobody writes make it large enough to seal its rows together.
		for range pick(d, 0, largeBulk, largeBulk) {
			sent = append(sent, last[:2]+"u9#p9")
			muts = append(muts, step{verb: deleteRow}.mutation())
		}
	}
	errs, whole := c.table.ApplyBulk(c.ctx, sent, muts)
	failure := whole
	for i, key := range keys {
		err := whole
		if errs != nil && errs[i] != nil {
			err, failure = errs[i], errs[i]
		}
		c.wrote(key, steps[i], err)
	}
	return failure
}

// mayDrop leaves out runs that harm rows, as a drop cannot find a row that was taken from under it.
func (w *world) mayDrop(prefix string) bool {
	return w.upset != bypass && !w.upset.damagesTarget() && (!w.stray || prefix != strayKey)
}

// drop counts as a delete of each row with the prefix, and perhaps a second, as a row can be found in both tables.
func (c client) drop(prefix string) error {
	err := c.admin.DropRowRange(c.ctx, testbed.Source, prefix)
	c.w.count("ranges dropped", 1)
	for _, key := range c.w.keys() {
		if !strings.HasPrefix(key, prefix) {
			continue
		}
		first := err
		if err != nil { // whatever its code, it may have deleted some
			first = errPerhaps
		}
		c.wrote(key, step{verb: deleteRow}, first)
		c.wrote(key, step{verb: deleteRow}, errPerhaps)
	}
	return err
}

var errPerhaps = errors.New("perhaps")

// wrote holds a write that failed to what its error says: after a definite one it was not made.
func (c client) wrote(key string, s step, err error) {
	w := c.w
	s.unknown = err != nil
	w.note(c.name, "APP %s %v, from %.4f: %v", key, s, c.began.Seconds(), err)
	if err == nil || !bt.Definite(err) {
		w.tables.Lock()
		defer w.tables.Unlock()
		w.writes = append(w.writes, write{by: c.process, key: key, step: s, began: c.began, ended: w.now(), trail: c.trail})
	}
}

func cellsOf(r bigtable.Row) (c cells) {
	columns := map[string]*int64{"d:a": &c.a, "d:b": &c.b, "e:n": &c.n, "f:x": &c.x}
	for _, items := range r {
		for _, item := range slices.Backward(items) { // the newest comes first
			if to := columns[item.Column]; to != nil && len(item.Value) == 8 {
				*to = int64(binary.BigEndian.Uint64(item.Value))
			} else {
				return cells{-1, -1, -1, -1} // nobody wrote that
			}
		}
	}
	return c
}

func filter(narrow bool) []bigtable.ReadOption {
	if narrow {
		return []bigtable.ReadOption{bigtable.RowFilter(bigtable.ColumnFilter("a"))}
	}
	return nil
}

func (c client) saw(key string, r bigtable.Row, narrow bool) {
	s := step{verb: read, saw: cellsOf(r), narrow: narrow}
	c.w.note(c.name, "APP %s %v, from %.4f", key, s, c.began.Seconds())
	if c.w.excusesRead(key, c.began) {
		c.w.count("reads excused: of a harmed row", 1)
		return
	}
	c.w.excuseColumnX(key, &s, c.began)
	c.w.add(key, s, span{c.began, c.w.now()}, span{c.began, c.w.now()})
}

func (c client) get(key string, narrow bool) error {
	r, err := c.table.ReadRow(c.ctx, key, filter(narrow)...)
	if err == nil {
		c.saw(key, r, narrow)
	}
	return err
}

// scan counts as a read of each row in its range, also of those that it does not return.
func (c client) scan(prefix string, narrow, reversed bool) error {
	opts := filter(narrow)
	rest := slices.DeleteFunc(c.w.keys(), func(key string) bool { return !strings.HasPrefix(key, prefix) })
	if reversed {
		opts = append(opts, bigtable.ReverseScan())
		slices.Reverse(rest)
	}
	pass := func(n int) {
		for _, key := range rest[:n] {
			acrossTenants := prefix == "" || c.w.function
			if !acrossTenants || !c.w.leftBehind(key) { // such a scan passes over those
				c.saw(key, nil, narrow)
			}
		}
		rest = rest[n:]
	}
	err := c.table.ReadRows(c.ctx, bigtable.PrefixRange(prefix), func(r bigtable.Row) bool {
		i := slices.Index(rest, r.Key())
		if i < 0 {
			c.w.fail("a scan of %q through %s returned %q, which is out of order or was never written", prefix, c.name, r.Key())
			return false
		}
		pass(i)
		c.saw(r.Key(), r, narrow)
		rest = rest[1:]
		return true
	}, opts...)
	if err == nil {
		pass(len(rest))
	}
	return err
}
