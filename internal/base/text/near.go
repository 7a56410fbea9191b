package text

import "strings"

// Nearest returns the candidate that is a slip of the finger away from name, or "" if none is.
func Nearest(name string, candidates []string) string {
	const mostSlips = 2
	name = strings.ToLower(name)
	best, fewest := "", mostSlips+1
	for _, candidate := range candidates {
		if max(len(name)-len(candidate), len(candidate)-len(name)) >= fewest {
			continue
		}
		slips := editDistance(name, strings.ToLower(candidate))
		if slips < fewest && 2*slips <= len(candidate) {
			best = candidate
			fewest = slips
		}
	}
	return best
}

// editDistance counts the bytes to insert, delete or replace to turn a into b.
func editDistance(a, b string) int {
	above, current := make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range above {
		above[j] = j
	}
	for i := range len(a) {
		current[0] = i + 1
		for j := range len(b) {
			replace := above[j]
			if a[i] != b[j] {
				replace++
			}
			current[j+1] = min(replace, above[j+1]+1, current[j]+1)
		}
		above, current = current, above
	}
	return above[len(b)]
}
