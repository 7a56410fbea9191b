package probe

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Timing is how long one kind of request took.
type Timing struct {
	Name        string
	Requests    int
	Median, P95 time.Duration
}

// samples is how many requests of each kind are timed.
const samples = 200

// time makes n requests, one after another.
func (t *trial) time(name string, n int, request func(i int)) Timing {
	took := make([]time.Duration, n)
	for i := range took {
		took[i] = timed(func() { request(i) })
	}
	return summarize(name, took)
}

func timed(request func()) time.Duration {
	began := time.Now()
	request()
	return time.Since(began)
}

func summarize(name string, took []time.Duration) Timing {
	slices.Sort(took)
	return Timing{Name: name, Requests: len(took), Median: took[len(took)/2], P95: took[len(took)*95/100]}
}

// writeLatency takes the two kinds in turn, so that a passing load slows both alike. The conditional
// write is a sync's: the same kilobyte, on condition of the token.
func writeLatency(t *trial) {
	value := strings.Repeat("v", 1000)
	var plain, conditional []time.Duration
	for _, key := range numbered(samples) {
		plain = append(plain, timed(func() { t.write(key, set("c", 1000, value), setMeta("t", "1")) }))
		conditional = append(conditional, timed(func() {
			t.writeIf(key, tokenIs("1"), list(set("c", 1000, value), setMeta("t", "2")), nil)
		}))
	}
	t.outcome.Timings = []Timing{summarize("plain", plain), summarize("conditional", conditional)}
}

// hotRow shows what cleared intents cost a reader, who must pass over them until a compaction.
func hotRow(t *trial) {
	const intents = 4000
	filter := bt.Interleave(familiesLike(`[^_].*`), bt.Chain(anyIntent, bt.FirstCell))
	read := func(int) { t.read("row", filter) }
	t.write("row", set("c", 1000, strings.Repeat("v", 1000)), setMeta("t", "first"))
	before := t.time("before", samples, read)
	together(racers, func(writer int) {
		for i := writer; i < intents; i += racers {
			intent := fmt.Sprintf("i%020d", i)
			t.write("row", setMeta(intent, t.prefix+"row"))
			t.write("row", bt.DeleteColumn(metaFamily, []byte(intent), 0, 0), setMeta("t", intent))
		}
	})
	t.outcome.Timings = []Timing{before, t.time("after", samples, read)}
	t.notef("%d intents placed and cleared", intents)
}
