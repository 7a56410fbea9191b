package config

import (
	"fmt"
	"strings"
)

// suggest names the known key that is a slip of the finger away from key, or else lists them all.
func suggest(key string, known []string) string {
	best, least := "", 3
	for _, name := range known {
		if len(key) >= len(name)+least {
			continue
		}
		if d := editDistance(strings.ToLower(key), name); d < least && d < len(name) {
			best = name
			least = d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "the keys here are " + strings.Join(known, ", ")
}

// editDistance counts the bytes to insert, delete or replace to turn a into b.
func editDistance(a, b string) int {
	costs := make([]int, len(b)+1)
	for j := range costs {
		costs[j] = j
	}
	for i := range len(a) {
		diagonal := costs[0]
		costs[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, costs[j+1] = costs[j+1], min(diagonal, costs[j]+1, costs[j+1]+1)
		}
	}
	return costs[len(b)]
}
