// Package pods runs a fleet of light proxies on a test bed's virtual time. Each is a real member, with the real
// observer, sampler and recorder. Their requests reach no table: what each comes to is made up. They share one
// connection and one reading of the log, which is what lets a machine hold a thousand.
package pods

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// Caller is the name under which the pods connect, which faults can match.
const Caller = "pods"

// Options describe a fleet.
type Options struct {
	Pods int
	// Tenants share the requests evenly. Name one several times to give it more.
	Tenants []string
	// Rate is each pod's requests a second. All are reads.
	Rate float64
}

// Fault is what goes wrong with a request.
type Fault struct {
	// Mismatch makes it differ if it is shadowed, and Slow makes the target take that much longer.
	Mismatch bool
	Slow     time.Duration
	// Fail makes the target fail it, from switch-read on.
	Fail       bool
	Unservable bool
}

// Stats count what the pods have done since the fleet started, those that have gone included.
type Stats struct {
	Requests, Shadowed, Mismatches int64
}

// Fleet is the pods. Its methods fail the test on error, and it stops when the test ends.
type Fleet struct {
	bed     *testbed.Bed
	control *control.Control
	tenants []string
	rate    atomic.Pointer[float64]
	fault   atomic.Pointer[func(tenant string) Fault]

	requests, shadowed, mismatches atomic.Int64

	mu      sync.Mutex
	pods    []*pod
	started uint64
}

// Start starts a fleet. The pods join over the time of one poll, so that they do not run in step.
func Start(b *testbed.Bed, opts Options) *Fleet {
	b.T.Helper()
	c, err := control.Open(b.Ctx, b.As(Caller))
	b.Must(err)
	f := &Fleet{bed: b, control: c, tenants: opts.Tenants}
	f.SetRate(opts.Rate)
	f.Break(nil)
	b.T.Cleanup(func() {
		f.Stop()
		_ = c.Close()
	})
	_, err = c.State(b.Ctx) // or each pod would fold the whole log
	b.Must(err)
	var joining sync.WaitGroup
	f.pods = make([]*pod, opts.Pods)
	for i := range f.pods {
		joining.Go(func() { f.pods[i] = f.join() })
		time.Sleep(b.Config.Timing.Poll / time.Duration(opts.Pods))
	}
	joining.Wait()
	return f
}

// SetRate sets each pod's requests a second.
func (f *Fleet) SetRate(rate float64) { f.rate.Store(&rate) }

// Break has fault asked about each request from now on, concurrently. Nil mends everything.
func (f *Fleet) Break(fault func(tenant string) Fault) {
	if fault == nil {
		fault = func(string) Fault { return Fault{} }
	}
	f.fault.Store(&fault)
}

// Stats returns the counts so far.
func (f *Fleet) Stats() Stats {
	return Stats{Requests: f.requests.Load(), Shadowed: f.shadowed.Load(), Mismatches: f.mismatches.Load()}
}

// Add starts one more pod.
func (f *Fleet) Add() {
	p := f.join()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pods = append(f.pods, p)
}

// Replace starts a new pod in place i, and has the old one leave as a deployment would.
func (f *Fleet) Replace(i int) { f.swap(i).leave() }

// Kill starts a new pod in place i, and has the old one die without a word.
func (f *Fleet) Kill(i int) { f.swap(i).die() }

func (f *Fleet) swap(i int) (old *pod) {
	p := f.join()
	f.mu.Lock()
	defer f.mu.Unlock()
	old = f.pods[i]
	f.pods[i] = p
	return old
}

// Stop has every pod leave.
func (f *Fleet) Stop() {
	f.mu.Lock()
	pods := f.pods
	f.pods = nil
	f.mu.Unlock()
	var leaving sync.WaitGroup
	for _, p := range pods {
		leaving.Go(p.leave)
	}
	leaving.Wait()
}

func (f *Fleet) random() *rand.Rand {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.started++
	return rand.New(rand.NewPCG(f.started, 0))
}

// Writes count the rows that pods have written to the control table.
type Writes struct {
	Rows, Bytes int64
	// Largest is the bytes of the largest, and Hottest how often the most written row was.
	Largest, Hottest int64
	// ByKind counts the rows by what their keys have before the first slash.
	ByKind map[string]int64
}

// CountWrites counts the pods' writes until the function that it returns is called.
func (f *Fleet) CountWrites() (stop func() Writes) {
	var mu sync.Mutex
	writes, byRow := Writes{ByKind: map[string]int64{}}, map[string]int64{}
	count := func(key []byte, write proto.Message) {
		size := int64(proto.Size(write))
		kind, _, _ := strings.Cut(string(key), "/")
		mu.Lock()
		defer mu.Unlock()
		byRow[string(key)]++
		writes.ByKind[kind]++
		writes.Rows++
		writes.Bytes += size
		writes.Largest = max(writes.Largest, size)
		writes.Hottest = max(writes.Hottest, byRow[string(key)])
	}
	remove := f.bed.Server.Intercept(func(c emulator.Call) emulator.Fault {
		if c.Caller != Caller {
			return emulator.Fault{}
		}
		switch req := c.Request.(type) {
		case *pb.MutateRowsRequest:
			for _, entry := range req.Entries {
				count(entry.RowKey, entry)
			}
		case interface{ GetRowKey() []byte }:
			count(req.GetRowKey(), c.Request)
		}
		return emulator.Fault{}
	})
	return func() Writes {
		remove()
		mu.Lock()
		defer mu.Unlock()
		return writes
	}
}
