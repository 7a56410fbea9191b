package testbed

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/bigtable"
	"github.com/anishathalye/porcupine"
)

// Workload is concurrent sets, deletes, increments, conditional writes and reads of a few rows,
// recorded so that they can be checked for linearizability. The rows must start absent, in a table
// with the families "d" and "e".
type Workload struct {
	clock   atomic.Int64
	stopped atomic.Bool
	clients sync.WaitGroup

	mu       sync.Mutex
	history  map[string][]porcupine.Operation
	failures []error
	requests int
}

// rowState is what a row holds: the newest cell of d:c, and the counter e:n.
type rowState struct {
	value string
	count int64
}

type call struct {
	kind          string
	value, expect string
}

type reply struct {
	rowState
	matched bool
	unknown bool // the write failed, and may or may not have happened
}

// StartWorkload runs two clients on each table, pausing for up to pause between requests.
func StartWorkload(seed uint64, keys []string, pause time.Duration, tables ...Table) *Workload {
	w := &Workload{history: map[string][]porcupine.Operation{}}
	for id := range 2 * len(tables) {
		rng := rand.New(rand.NewPCG(seed, uint64(id)))
		w.clients.Go(func() {
			seen := map[string]string{}
			for n := 0; !w.stopped.Load(); n++ {
				key := keys[rng.IntN(len(keys))]
				kinds := []string{"read", "read", "read", "set", "set", "increment", "increment", "swap", "swap", "delete"}
				c := call{kind: kinds[rng.IntN(len(kinds))], value: fmt.Sprintf("v%dx%d", id, n), expect: seen[key]}
				if got := w.do(id, tables[id/2], key, c); c.kind == "read" {
					seen[key] = got.value
				}
				time.Sleep(1 + time.Duration(rng.Int64N(int64(pause))))
			}
		})
	}
	return w
}

func (w *Workload) do(id int, table Table, key string, c call) reply {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	op := porcupine.Operation{ClientId: id, Input: c, Call: w.clock.Add(1)}
	got, err := perform(ctx, table, key, c)
	if op.Return = w.clock.Add(1); err != nil {
		got, op.Return = reply{unknown: true}, math.MaxInt64
	}
	op.Output = got
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.requests++; err != nil {
		w.failures = append(w.failures, fmt.Errorf("%s %s: %w", c.kind, key, err))
	}
	if err == nil || c.kind != "read" {
		w.history[key] = append(w.history[key], op)
	}
	return got
}

func perform(ctx context.Context, table Table, key string, c call) (got reply, err error) {
	// A set at server time keeps the stock client from retrying, which could apply a write twice
	// with or without a proxy.
	mut := bigtable.NewMutation()
	mut.DeleteCellsInColumn("e", "once")
	mut.Set("e", "once", bigtable.ServerTime, nil)
	var r bigtable.Row
	switch c.kind {
	case "read":
		r, err = table.ReadRow(ctx, key, bigtable.RowFilter(bigtable.LatestNFilter(1)))
	case "increment":
		rmw := bigtable.NewReadModifyWrite()
		rmw.Increment("e", "n", 1)
		r, err = table.ApplyReadModifyWrite(ctx, key, rmw)
	case "set":
		mut.Set("d", "c", 1000, []byte(c.value))
		err = table.Apply(ctx, key, mut)
	case "delete":
		mut.DeleteRow()
		err = table.Apply(ctx, key, mut)
	case "swap":
		holds := bigtable.ChainFilters(bigtable.FamilyFilter("d"), bigtable.ValueFilter(c.expect))
		err = table.Apply(ctx, key, bigtable.NewCondMutation(holds, SetValue(c.value), nil), bigtable.GetCondMutationResult(&got.matched))
	}
	for _, item := range slices.Concat(r["d"], r["e"]) {
		switch item.Column {
		case "d:c":
			got.value = string(item.Value)
		case "e:n":
			got.count = int64(binary.BigEndian.Uint64(item.Value))
		}
	}
	return got, err
}

var rowModel = porcupine.Model{
	Init: func() any { return rowState{} },
	Step: func(state, input, output any) (bool, any) {
		s, c, got := state.(rowState), input.(call), output.(reply)
		switch c.kind {
		case "read":
			return got.rowState == s, s
		case "increment":
			s.count++
			return got.unknown || got.count == s.count, s
		case "set":
			s.value = c.value
		case "delete":
			s = rowState{}
		case "swap":
			matches := s.value != "" && s.value == c.expect
			if matches {
				s.value = c.value
			}
			return got.unknown || got.matched == matches, s
		}
		return true, s
	},
}

// Requests returns how many requests have ended so far.
func (w *Workload) Requests() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.requests
}

// Stop waits for the clients, and returns the requests that failed.
func (w *Workload) Stop() (failures []error) {
	w.stopped.Store(true)
	w.clients.Wait()
	return w.failures
}

// Check reads each row once more through table, and returns an error for the first whose history
// is not linearizable. Call it after Stop.
func (w *Workload) Check(table Table) error {
	for _, key := range slices.Sorted(maps.Keys(w.history)) {
		if w.do(0, table, key, call{kind: "read"}).unknown {
			return w.failures[len(w.failures)-1]
		}
		if !porcupine.CheckOperations(rowModel, w.history[key]) {
			return fmt.Errorf("the %d requests for row %q are not linearizable", len(w.history[key]), key)
		}
	}
	return nil
}
