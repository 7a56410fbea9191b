package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Key is the template that the keys of a [Comparison] fit.
const Key = "{tenant}#{user}#{period}"

const (
	requestTimeout = time.Minute
	// requestGap gives each request a millisecond of its own, so that both tables keep the same
	// number of versions of a cell that they stamp themselves.
	requestGap = 2 * time.Millisecond
)

// ErrDiffers means that a valid request was answered differently.
var ErrDiffers = errors.New("the answers differ")

// Setup describes a [Comparison].
type Setup struct {
	// Seed and Name fix the requests.
	Seed uint64
	Name string
	// Reference is a plain table with the same families as the one under migration, in the same order.
	Reference *Table
	// Aggregates says that the tables have [SumFamily] and [MaxFamily].
	Aggregates bool
	// OtherTenant has rows that somebody else writes meanwhile, and that the reference lacks.
	OtherTenant string
}

// Comparison sends the same random requests to a table under migration and to a plain table, on
// real time and through the gates. It is not safe for concurrent use.
type Comparison struct {
	// Compared counts the requests so far.
	Compared int
	// Leniencies describes the invalid requests that only one side refused, or that the two refused
	// with different codes. An application that works sends none of them.
	Leniencies []string

	setup Setup
	g     *generator
}

// NewComparison returns a comparison of two empty tables.
func NewComparison(setup Setup) *Comparison {
	g := newGenerator(setup.Seed, setup.Name, traits{fields: nasty, aggregates: setup.Aggregates, live: true})
	return &Comparison{setup: setup, g: g}
}

// Fill writes the same rows to both tables: those that requests will meet, and more that only scans do.
func (c *Comparison) Fill(ctx context.Context, table *Table, more int) error {
	req := &pb.MutateRowsRequest{}
	for _, key := range c.g.allKeys() {
		entry := &pb.MutateRowsRequest_Entry{RowKey: key, Mutations: c.g.mutations(false, false)}
		req.Entries = append(req.Entries, entry)
	}
	for i := range more {
		key := fmt.Appendf(nil, "filler#u%d#%d", i/10, i%10)
		set := setCell("d", "a", timestamps[1], string(key))
		req.Entries = append(req.Entries, &pb.MutateRowsRequest_Entry{RowKey: key, Mutations: []*pb.Mutation{set}})
	}
	req.Entries = append(req.Entries, c.rowWithEveryFamily())
	return cmp.Or(send(ctx, table, req).err, send(ctx, c.setup.Reference, req).err)
}

// rowWithEveryFamily shows the order of the table's families to whoever reads it.
func (c *Comparison) rowWithEveryFamily() *pb.MutateRowsRequest_Entry {
	entry := &pb.MutateRowsRequest_Entry{RowKey: []byte("filler#all#0")}
	for _, family := range PlainFamilies() {
		entry.Mutations = append(entry.Mutations, setCell(family, "a", timestamps[1], family))
	}
	if c.setup.Aggregates {
		entry.Mutations = append(entry.Mutations, c.g.addToCell(SumFamily), c.g.addToCell(MaxFamily))
	}
	return entry
}

// Send compares the answers to n requests, each through one of the proxies.
func (c *Comparison) Send(ctx context.Context, n int, proxies ...*Table) error {
	for range n {
		if err := bt.Sleep(ctx, requestGap); err != nil {
			return err
		}
		req, mistaken := c.next()
		if err := c.compare(ctx, pick(c.g, proxies...), req, mistaken); err != nil {
			return err
		}
	}
	return nil
}

// CompareAll compares every row.
func (c *Comparison) CompareAll(ctx context.Context, proxy *Table) error {
	return c.compare(ctx, proxy, &pb.ReadRowsRequest{}, false)
}

// next returns a request, and whether it has a mistake. It writes only keys that fit, as others
// would keep the migration from finishing.
func (c *Comparison) next() (req proto.Message, mistaken bool) {
	g := c.g
	before := g.mistakes
	switch kind := g.IntN(20); {
	case kind < 9:
		req = g.read()
	case kind < 12:
		req = g.mutateRow(g.fitting())
	case kind < 14:
		bulk := g.mutateRows(g.fitting, false)
		if g.mistakes > before || len(bulk.Entries) == 0 { // the service may fail an entry for another's mistake
			return c.next()
		}
		req = bulk
	case kind < 18:
		req = g.checkAndMutate(g.fitting())
	default:
		req = g.readModifyWrite(g.fitting())
	}
	return req, g.mistakes > before
}

func (c *Comparison) compare(ctx context.Context, table *Table, req proto.Message, mistaken bool) error {
	got := send(ctx, table, req)
	want := send(ctx, c.setup.Reference, req)
	for _, err := range []error{got.err, want.err} {
		if bt.Transient(err) && !mistaken {
			return fmt.Errorf("a request failed, so its outcome is unknown: %w", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	c.Compared++
	want, got = c.comparable(req, want, got)
	switch {
	case want.equal(got):
		return nil
	case want.err == nil && (got.err == nil || !mistaken):
		return fmt.Errorf("%w: %s", ErrDiffers, difference(req, want, got))
	}
	c.Leniencies = append(c.Leniencies, difference(req, want, got))
	return c.realign(ctx, table, req)
}

// realign deletes from both tables a row whose write only one of them may have made.
func (c *Comparison) realign(ctx context.Context, table *Table, req proto.Message) error {
	write, ok := req.(interface{ GetRowKey() []byte })
	hasRow := ok && bt.CheckKey(write.GetRowKey()) == nil
	if !hasRow {
		return nil
	}
	erase := &pb.MutateRowRequest{RowKey: write.GetRowKey(), Mutations: []*pb.Mutation{deleteRow()}}
	return errors.Join(send(ctx, table, erase).err, send(ctx, c.setup.Reference, erase).err)
}

// send repeats a read after a transient error, and never a write.
func send(ctx context.Context, table *Table, req proto.Message) (a answer) {
	if _, isRead := req.(*pb.ReadRowsRequest); isRead {
		a.err = bt.Do(ctx, requestTimeout, func(ctx context.Context) error {
			a = table.do(ctx, req)
			return a.err
		})
		return a
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return table.do(ctx, req)
}
