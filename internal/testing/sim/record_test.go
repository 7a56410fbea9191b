package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
)

// record is what a run leaves behind.
type record struct {
	began time.Time

	mu        sync.Mutex
	counts    map[string]int
	trace     []string
	problems  []string
	histories map[string][]porcupine.Operation // by row
	guesses   map[string][]porcupine.Operation // the same, with narrower times
	cuts      map[string]time.Duration         // by row, from when its history is excused
	issued    []time.Duration                  // when each value was first used, from 1 on
}

// nextValue returns a value that has never been written. Values rise with time.
func (r *record) nextValue() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.issued = append(r.issued, r.now())
	return int64(len(r.issued))
}

// lastValueBy returns the highest value that was in use by some time.
func (r *record) lastValueBy(t time.Duration) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	n, _ := slices.BinarySearch(r.issued, t+1)
	return int64(n)
}

// cut excuses a row's history from some time on.
func (r *record) cut(key string, since time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cuts == nil {
		r.cuts = map[string]time.Duration{}
	}
	r.cuts[key] = since
}

func (r *record) now() time.Duration { return time.Since(r.began) }

func (r *record) count(what string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[what] += n
}

func (r *record) note(who, format string, args ...any) {
	if *traceAll {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.trace = append(r.trace, fmt.Sprintf("%9.4f %-10s %s", r.now().Seconds(), who, fmt.Sprintf(format, args...)))
	}
}

// fail keeps the first few problems, as the rest tend to follow from them.
func (r *record) fail(format string, args ...any) {
	r.note("PROBLEM", format, args...)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.problems) < 3 {
		r.problems = append(r.problems, fmt.Sprintf("at %.4f s: %s", r.now().Seconds(), fmt.Sprintf(format, args...)))
	}
}

// cells is a row as one table would hold it: the newest value in each column, or zero.
type cells struct{ a, b, n, x int64 }

type verb uint8

const (
	read verb = iota
	setA
	setB
	setBoth
	deleteA
	deleteRow
	increment
	setBIfA // sets b if a exists, and otherwise a
	setX
)

var verbNames = [...]string{
	"read", "set a", "set b", "set both", "delete a", "delete row", "increment", "set b if a", "set x",
}

// step is one request to one row, with its answer.
type step struct {
	verb  verb
	value int64
	// stamped makes a write replace its columns at a timestamp of its own, so that it can be replayed.
	stamped bool
	// unknown marks a write that failed, and may or may not have been made.
	unknown bool
	// Of a read, saw is the row, or just its column a if narrow is set. Of an increment, it is the sum.
	saw     cells
	narrow  bool
	matched bool
	// expired is the highest value of column x that a read may find to be gone.
	expired int64
}

func (s step) String() string {
	switch {
	case s.unknown:
		return fmt.Sprintf("%s %d: unknown", verbNames[s.verb], s.value)
	case s.verb == read:
		return fmt.Sprintf("read: %+v narrow=%v", s.saw, s.narrow)
	}
	return fmt.Sprintf("%s %d: sum=%d matched=%v", verbNames[s.verb], s.value, s.saw.n, s.matched)
}

// apply returns the row after s, and whether one table could have given s's answer.
func (s step) apply(c cells) (cells, bool) {
	switch s.verb {
	case read:
		want := c
		if s.saw.x == 0 && c.x <= s.expired {
			want.x = 0
		}
		return c, s.saw == want || (s.narrow && s.saw == cells{a: c.a})
	case setX:
		c.x = s.value
	case setA:
		c.a = s.value
	case setB:
		c.b = s.value
	case setBoth:
		c.a, c.b = s.value, s.value
	case deleteA:
		c.a = 0
	case deleteRow:
		c = cells{}
	case increment:
		c.n += s.value
		return c, s.saw.n == c.n
	case setBIfA:
		if c.a != 0 {
			c.b = s.value
			return c, s.matched
		}
		c.a = s.value
		return c, !s.matched
	}
	return c, true
}

var oneRow = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{cells{}} },
	Step: func(state, input, _ any) []any {
		s := input.(step)
		next, ok := s.apply(state.(cells))
		switch {
		case s.unknown:
			return []any{state, next}
		case ok:
			return []any{next}
		}
		return nil
	},
}).ToModel()

type span struct{ from, to time.Duration }

// add records a step that must take effect, if at all, within allowed. likely is a guess inside it.
func (r *record) add(key string, s step, allowed, likely span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.histories == nil {
		r.histories, r.guesses = map[string][]porcupine.Operation{}, map[string][]porcupine.Operation{}
	}
	r.histories[key] = append(r.histories[key],
		porcupine.Operation{Input: s, Call: int64(allowed.from), Return: int64(allowed.to)})
	r.guesses[key] = append(r.guesses[key],
		porcupine.Operation{Input: s, Call: int64(likely.from), Return: int64(likely.to)})
	r.counts["row operations checked"]++
}

// withLateWrites guesses that each write which succeeded took effect just before its answer, as those that queue
// for a packed row do.
func withLateWrites(history []porcupine.Operation) []porcupine.Operation {
	guesses := slices.Clone(history)
	for i, op := range guesses {
		if s := op.Input.(step); s.verb != read && !s.unknown {
			guesses[i].Call = max(op.Call, op.Return-int64(20*time.Millisecond))
		}
	}
	return guesses
}

func (r *record) checkHistories() {
	for key, history := range r.histories {
		if since, excused := r.cuts[key]; excused {
			history = upTo(history, int64(since))
			r.guesses[key] = history
		}
		// Writes that wait for one intent overlap by the dozen, and have too many orders to try. Any
		// order that fits the guesses also fits the history.
		guessed := porcupine.CheckOperationsTimeout(oneRow, r.guesses[key], 30*time.Second)
		if guessed == porcupine.Ok ||
			porcupine.CheckOperationsTimeout(oneRow, withLateWrites(history), 30*time.Second) == porcupine.Ok {
			continue
		}
		switch porcupine.CheckOperationsTimeout(oneRow, history, 30*time.Second) {
		case porcupine.Illegal:
			r.problems = append(r.problems, fmt.Sprintf(
				"row %s is not linearizable; its history up to the first wrong answer ends:\n%s", key, describe(history)))
		case porcupine.Unknown:
			problem := fmt.Sprintf("the history of row %s is too tangled to check", key)
			if guessed == porcupine.Illegal {
				problem += "; with guessed times, it goes wrong at the end of:\n" + describe(r.guesses[key])
			}
			r.problems = append(r.problems, problem)
		}
	}
}

// upTo returns a history as it stood at some time, when the writes still going on had no known outcome.
func upTo(history []porcupine.Operation, end int64) (prefix []porcupine.Operation) {
	for _, op := range history {
		s := op.Input.(step)
		s.unknown = s.unknown || op.Return > end
		if op.Call <= end && (!s.unknown || s.verb != read) {
			prefix = append(prefix, porcupine.Operation{Input: s, Call: op.Call, Return: op.Return})
		}
	}
	return prefix
}

// describe lists the last steps of the shortest prefix of history that is not linearizable.
func describe(history []porcupine.Operation) string {
	slices.SortFunc(history, func(a, b porcupine.Operation) int { return int(a.Return - b.Return) })
	var prefix []porcupine.Operation
	for _, last := range history {
		prefix = upTo(history, last.Return)
		if !porcupine.CheckOperations(oneRow, prefix) {
			break
		}
	}
	slices.SortFunc(prefix, func(a, b porcupine.Operation) int { return int(a.Call - b.Call) })
	var lines []string
	for _, op := range prefix[max(0, len(prefix)-12):] {
		lines = append(lines,
			fmt.Sprintf("  %9.4f to %9.4f  %v", time.Duration(op.Call).Seconds(), time.Duration(op.Return).Seconds(), op.Input))
	}
	return strings.Join(lines, "\n")
}
