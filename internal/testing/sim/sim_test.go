package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
)

var (
	seedRange = flag.String("seeds", "19-37", "the seeds to simulate: N, or FIRST-LAST")
	traceAll  = flag.Bool("trace", false, "print every call and event of each seed")
	onlyUpset = flag.String("upset", "", "give every seed the first upset whose name contains this")
)

// maxFailures ends a long run that has already shown enough.
const maxFailures = 20

func TestSeeds(t *testing.T) {
	from, to, isRange := strings.Cut(*seedRange, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 63)
	last, errLast := strconv.ParseUint(to, 10, 63)
	if errFirst != nil || errLast != nil || first > last {
		t.Fatalf("-seeds %q is neither N nor FIRST-LAST", *seedRange)
	}
	if _, known := upsetNamed(*onlyUpset); *onlyUpset != "" && !known {
		t.Fatalf("-upset %q is part of none of %q", *onlyUpset, upsets)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // the live heap is tiny
	total, failures := map[string]int{}, 0
	allowed := maxFailures
	if flag.Lookup("test.failfast").Value.String() == "true" {
		allowed = 1
	}
	for seed := first; seed <= last && failures < allowed; seed++ {
		s := newScenario(seed)
		if s.shapes {
			total["seeds with shapes"]++
		}
		if s.function {
			total["seeds with a tenant function"]++
		}
		r := simulate(t, s)
		for what, n := range r.counts {
			total[what] += n
		}
		total["seeds"]++
		if *traceAll {
			t.Logf("seed %d:\n%s", seed, strings.Join(r.trace, "\n"))
		}
		if len(r.problems) > 0 {
			failures++
			t.Errorf("seed %d (%v):\n%s\nreplay: %s", seed, s, strings.Join(r.problems, "\n"), replay(seed))
		}
	}
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%10d %s", total[what], what)
	}
}

func replay(seed uint64) string {
	command := fmt.Sprintf("go test ./internal/testing/sim -run Seeds -seeds %d -count 20 -failfast -trace", seed)
	if *onlyUpset != "" {
		command += fmt.Sprintf(" -upset %q", *onlyUpset)
	}
	return command
}

// simulate runs one seed. Histories are checked outside the bubble, where a timeout is real.
func simulate(t *testing.T, s scenario) *record {
	r := &record{counts: map[string]int{}}
	func() {
		defer func() {
			if p := recover(); p != nil { // how synctest reports goroutines that outlive the run
				r.problems = append(r.problems, fmt.Sprint(p))
			}
		}()
		synctest.Test(t, func(t *testing.T) { newWorld(t, s, r).run() })
	}()
	r.checkHistories()
	return r
}
