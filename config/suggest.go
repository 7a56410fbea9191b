package config

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// suggest names the known key that is a slip of the finger away from key, or else lists them all.
func suggest(key string, known []string) string {
	best, least := "", 3
	for _, name := range known {
		if len(key) >= len(name)+least {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(key), name); d < least && d < len(name) {
			best = name
			least = d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "the keys here are " + strings.Join(known, ", ")
}
