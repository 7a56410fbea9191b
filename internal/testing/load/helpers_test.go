package load

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

var full = flag.Bool("full", false, "run at the size that docs/performance.md states")

// callTime is how long each call to Bigtable takes.
const callTime = 5 * time.Millisecond

// size picks a test's size.
func size[T any](small, large T) T {
	if *full {
		return large
	}
	return small
}

// slowCalls makes every call take callTime.
func slowCalls(b *testbed.Bed) (undo func()) {
	return b.Server.Inject(emulator.Fault{Latency: callTime})
}

// calls counts the calls to a table so far, or with "" to all.
func calls(b *testbed.Bed, table string) (n int) {
	for _, count := range b.Server.Stats(table).Calls {
		n += count
	}
	return n
}

type number interface{ ~int | ~int64 | ~float64 }

// atMost prints a figure, and fails the test if it is above its target.
func atMost[T number](t *testing.T, what string, got, target T) {
	t.Helper()
	figure(t, what, got, "at most "+show(target), got <= target)
}

// atLeast prints a figure, and fails the test if it is below its target.
func atLeast[T number](t *testing.T, what string, got, target T) {
	t.Helper()
	figure(t, what, got, "at least "+show(target), got >= target)
}

// measured prints a figure that has no target.
func measured(t *testing.T, what string, got any) {
	t.Helper()
	figure(t, what, got, "", true)
}

func figure(t *testing.T, what string, got any, target string, met bool) {
	t.Helper()
	if testing.Verbose() {
		fmt.Printf("| %s | %s | %s |\n", what, show(got), target)
	}
	if !met {
		t.Errorf("%s: %s, want %s", what, show(got), target)
	}
}

func show(v any) string {
	switch v := v.(type) {
	case float64:
		return fmt.Sprintf("%.2f", v)
	case time.Duration:
		return v.Round(time.Millisecond).String()
	}
	return fmt.Sprint(v)
}
