package row_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/row"
)

// allKeys lists every key of up to n bytes over an alphabet that holds both extremes.
func allKeys(n int) []string {
	keys := []string{""}
	for i := 0; i < len(keys); i++ {
		if len(keys[i]) < n {
			for _, b := range []string{"\x00", "\x01", "a", "b", "\xfe", "\xff"} {
				keys = append(keys, keys[i]+b)
			}
		}
	}
	return keys
}

func TestCommonPrefixHoldsForEveryKeyInTheRange(t *testing.T) {
	bounds, keys := allKeys(2), allKeys(3)
	for _, start := range bounds {
		if got := row.Prefix(start).CommonPrefix(); got != start {
			t.Errorf("Prefix(%q).CommonPrefix() = %q", start, got)
		}
		for _, end := range bounds {
			r := row.Range{Start: start, End: end}
			prefix := r.CommonPrefix()
			for _, key := range keys {
				if r.Contains(key) && !strings.HasPrefix(key, prefix) {
					t.Fatalf("%q holds %q, which lacks the common prefix %q", r, key, prefix)
				}
			}
		}
	}
}

func TestMergeKeepsTheSameKeys(t *testing.T) {
	rng, bounds := rand.New(rand.NewPCG(1, 2)), allKeys(2)
	for range 500 {
		ranges := make([]row.Range, rng.IntN(5))
		for i := range ranges {
			ranges[i] = row.Range{Start: bounds[rng.IntN(len(bounds))], End: bounds[rng.IntN(len(bounds))]}
		}
		merged := row.Merge(slices.Clone(ranges))
		for _, key := range bounds {
			want := slices.ContainsFunc(ranges, func(r row.Range) bool { return r.Contains(key) })
			if got := row.Covers(merged, key); got != want {
				t.Fatalf("Merge(%q) = %q: covers %q is %v, want %v", ranges, merged, key, got, want)
			}
		}
	}
}
