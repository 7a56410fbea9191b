// Package workload makes traffic whose every answer is checked, for the tests and for selftest.
package workload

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
	ctx     context.Context
	clock   atomic.Int64
	stopped atomic.Bool
	clients sync.WaitGroup

	mu       sync.Mutex
	history  map[string][]porcupine.Operation
	failures []error
	requests int
}

// kinds are the requests, each as often as it is to be drawn.
var kinds = []string{"read", "read", "read", "set", "set", "increment", "increment", "swap", "swap", "delete"}

// Start runs two clients on each table, pausing for up to pause between requests. The end of ctx
// cuts their requests short. The caller must call [Workload.Stop].
func Start[T bigtable.TableAPI](
	ctx context.Context, seed uint64, keys []string, pause time.Duration, tables ...T,
) *Workload {
	w := &Workload{ctx: ctx, history: map[string][]porcupine.Operation{}}
	for id := range 2 * len(tables) {
		rng := rand.New(rand.NewPCG(seed, uint64(id)))
		w.clients.Go(func() {
			seen := map[string]string{}
			for n := 0; !w.stopped.Load() && ctx.Err() == nil; n++ {
				key := keys[rng.IntN(len(keys))]
				c := call{kind: kinds[rng.IntN(len(kinds))], value: fmt.Sprintf("v%dx%d", id, n), expect: seen[key]}
				got := w.do(id, tables[id/2], key, c)
				if c.kind == "read" {
					seen[key] = got.value
				}
				time.Sleep(1 + time.Duration(rng.Int64N(int64(pause))))
			}
		})
	}
	return w
}

func (w *Workload) do(id int, table bigtable.TableAPI, key string, c call) reply {
	ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
	defer cancel()
	op := porcupine.Operation{ClientId: id, Input: c, Call: w.clock.Add(1)}
	got, err := perform(ctx, table, key, c)
	op.Return = w.clock.Add(1)
	if err != nil {
		got = reply{unknown: true}
		op.Return = math.MaxInt64
	}
	op.Output = got
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests++
	if err != nil {
		w.failures = append(w.failures, fmt.Errorf("%s %s: %w", c.kind, key, err))
	}
	if err == nil || c.kind != "read" {
		w.history[key] = append(w.history[key], op)
	}
	return got
}

func perform(ctx context.Context, table bigtable.TableAPI, key string, c call) (got reply, err error) {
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
		set := bigtable.NewMutation()
		set.Set("d", "c", 1000, []byte(c.value))
		swap := bigtable.NewCondMutation(holds, set, nil)
		err = table.Apply(ctx, key, swap, bigtable.GetCondMutationResult(&got.matched))
	}
	for _, item := range slices.Concat(r["d"], r["e"]) {
		switch item.Column {
		case "d:c":
			got.value = string(item.Value)
		case "e:n":
			if len(item.Value) != 8 {
				return got, fmt.Errorf("the counter holds %q", item.Value)
			}
			got.count = int64(binary.BigEndian.Uint64(item.Value))
		}
	}
	return got, err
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
func (w *Workload) Check(table bigtable.TableAPI) error {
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
