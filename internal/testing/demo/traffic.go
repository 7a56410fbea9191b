package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// Traffic counts what the application asked for, and what came of it.
type Traffic struct {
	Reads  int64 `json:"reads"`
	Writes int64 `json:"writes"`
	// Failed counts errors, and Wrong the answers that differed from what had been written.
	Failed int64 `json:"failed"`
	Wrong  int64 `json:"wrong"`
}

// Requests returns the number of reads and writes.
func (t Traffic) Requests() int64 { return t.Reads + t.Writes }

// scoreboard is the clients' shared tally.
type scoreboard struct {
	mu      sync.Mutex
	traffic Traffic
	first   error // the first failure or wrong answer
}

func (s *scoreboard) record(write, right bool, key string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if write {
		s.traffic.Writes++
	} else {
		s.traffic.Reads++
	}
	switch {
	case err != nil:
		s.traffic.Failed++
		err = fmt.Errorf("a request for %q failed: %w", key, err)
	case !right:
		s.traffic.Wrong++
		err = fmt.Errorf("the answer for %q differed from what had been written", key)
	}
	if s.first == nil {
		s.first = err
	}
}

func (s *scoreboard) read() (Traffic, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.traffic, s.first
}

// account is what one user's rows must hold, by period.
type account struct {
	prefix string
	rows   [Periods]row.Row
}

// client is one thread of the application. Nobody else writes its users' rows, so it knows exactly
// what each read must return. It sends each request to either proxy, so it also reads through one
// what it has just written through the other.
type client struct {
	tables   []bigtable.TableAPI
	accounts []*account
	rng      *rand.Rand
	score    *scoreboard
	clock    time.Time // stamps its writes
}

// newClients shares the users out among n clients.
func newClients(n int, data Data, tables []bigtable.TableAPI, score *scoreboard) []*client {
	clients := make([]*client, n)
	for i := range clients {
		c := &client{tables: tables, rng: rand.New(rand.NewPCG(data.Seed, uint64(i))), score: score, clock: month(Periods)}
		for _, tenant := range data.Tenants {
			for user := i; user < data.Users; user += n {
				acc := &account{prefix: Prefix(tenant, user)}
				for period := range Periods {
					acc.rows[period] = data.Row(tenant, user, period)
				}
				c.accounts = append(c.accounts, acc)
			}
		}
		clients[i] = c
	}
	return clients
}

// run sends requests until stop ends. That does not cut a request short; ctx does.
func (c *client) run(ctx, stop context.Context, pause time.Duration) {
	for bt.Sleep(stop, pause) == nil {
		c.request(ctx)
	}
}

func (c *client) request(ctx context.Context) {
	acc := pick(c.rng, c.accounts)
	if c.rng.IntN(2) == 0 { // a few users are busy, so that reads meet rows that were just written
		acc = c.accounts[c.rng.IntN(3)*len(c.accounts)/3]
	}
	r := &acc.rows[c.rng.IntN(Periods)]
	c.clock = c.clock.Add(time.Second)
	switch n := c.rng.IntN(100); {
	case n < 45:
		c.readRow(ctx, r)
	case n < 60:
		c.readUser(ctx, acc)
	case n < 85:
		c.track(ctx, r)
	case n < 98:
		c.toggle(ctx, r)
	default:
		c.erase(ctx, r)
	}
}

func (c *client) table() bigtable.TableAPI { return pick(c.rng, c.tables) }

func (c *client) readRow(ctx context.Context, want *row.Row) {
	got, err := c.table().ReadRow(ctx, want.Key)
	c.score.record(false, row.Equal(fromClient(got).Cells, want.Cells), want.Key, err)
}

func (c *client) readUser(ctx context.Context, acc *account) {
	var got []row.Row
	err := c.table().ReadRows(ctx, bigtable.PrefixRange(acc.prefix), func(r bigtable.Row) bool {
		got = append(got, fromClient(r))
		return true
	})
	want := slices.DeleteFunc(slices.Clone(acc.rows[:]), func(r row.Row) bool { return len(r.Cells) == 0 })
	same := slices.EqualFunc(got, want, func(a, b row.Row) bool { return a.Key == b.Key && row.Equal(a.Cells, b.Cells) })
	c.score.record(false, same, acc.prefix, err)
}

// track adds an event, and replaces the time at which the user was last seen.
func (c *client) track(ctx context.Context, r *row.Row) {
	event, _ := newVisit(c.rng).event(c.rng, c.clock)
	seen := c.stat("last_seen", strconv.FormatInt(c.clock.Unix(), 10))
	mut := setCells(event, seen)
	mut.DeleteTimestampRange(Stats, "last_seen", 0, bigtable.Timestamp(seen.Timestamp))
	c.score.record(true, true, r.Key, c.table().Apply(ctx, r.Key, mut))
	r.Cells = append(without(r.Cells, seen), event, seen)
	row.Sort(r.Cells)
}

// toggle is a conditional write: it clears a flag if it is set, and otherwise sets it.
func (c *client) toggle(ctx context.Context, r *row.Row) {
	flag, unset := c.stat("reviewed", "true"), bigtable.NewMutation()
	unset.DeleteCellsInColumn(Stats, "reviewed")
	var matched bool
	err := c.table().Apply(ctx, r.Key, bigtable.NewCondMutation(bigtable.ColumnFilter("reviewed"), unset, setCells(flag)),
		bigtable.GetCondMutationResult(&matched))
	before := len(r.Cells)
	r.Cells = without(r.Cells, flag)
	wasSet := len(r.Cells) < before
	if !wasSet {
		r.Cells = append(r.Cells, flag)
		row.Sort(r.Cells)
	}
	c.score.record(true, matched == wasSet, r.Key, err)
}

func (c *client) erase(ctx context.Context, r *row.Row) {
	mut := bigtable.NewMutation()
	mut.DeleteRow()
	c.score.record(true, true, r.Key, c.table().Apply(ctx, r.Key, mut))
	r.Cells = nil
}

func (c *client) stat(name, value string) row.Cell {
	return row.Cell{Family: Stats, Qualifier: []byte(name), Timestamp: c.clock.UnixMicro(), Value: []byte(value)}
}

func without(cells []row.Cell, column row.Cell) []row.Cell {
	return slices.DeleteFunc(cells, func(c row.Cell) bool { return row.SameColumn(c, column) })
}
