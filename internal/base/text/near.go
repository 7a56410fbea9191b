package text

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the candidate that is a slip of the finger away from name, or "" if none is.
func Nearest(name string, candidates []string) string {
	const mostSlips = 2
	name = strings.ToLower(name)
	best, fewest := "", mostSlips+1
	for _, candidate := range candidates {
		if max(len(name)-len(candidate), len(candidate)-len(name)) >= fewest {
			continue
		}
		slips := levenshtein.ComputeDistance(name, strings.ToLower(candidate))
		if slips < fewest && 2*slips <= len(candidate) {
			best = candidate
			fewest = slips
		}
	}
	return best
}
