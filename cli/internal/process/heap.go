package process

import (
	"os"
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"sync"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// goLeastHeap is the smallest goal that Go gives its heap at GOGC=100. It scales with the percentage.
const goLeastHeap = 4 << 20

var pacing sync.Once

// PaceCollector lets the heap grow by about floor bytes between collections, in place of doubling: a small heap is
// collected less often, and large rows leave little garbage. It does nothing if GOGC is set, or a second time.
func PaceCollector(floor uint64) {
	if os.Getenv("GOGC") != "" {
		return
	}
	pacing.Do(func() {
		pace(floor)
		// A huge row arrives in thousands of frames. The gaps that they leave are of no use to its next copy.
		bt.AfterHugeMessage(debug.FreeOSMemory)
	})
}

// pace sets the next goal, and runs again after the next collection.
func pace(floor uint64) {
	debug.SetGCPercent(readHeap().growth(floor))
	runtime.AddCleanup(new(*byte), pace, floor)
}

// heapSizes are in bytes.
type heapSizes struct {
	live     uint64
	pointers uint64 // the part that a collection has to look through
}

func readHeap() heapSizes {
	samples := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	runtimemetrics.Read(samples)
	return heapSizes{live: samples[0].Value.Uint64(), pointers: samples[1].Value.Uint64()}
}

// growth returns a percentage of the live heap. What holds pointers may still double, so that collecting never
// costs more than Go would let it. Values cost next to nothing to collect.
func (h heapSizes) growth(floor uint64) int {
	const leastPercent = 5
	return leastPercent + int(100*(floor+min(h.pointers, h.live))/max(h.live, goLeastHeap))
}
