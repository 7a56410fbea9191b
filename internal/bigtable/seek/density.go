package seek

import (
	"context"
	"math"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

const (
	// A node scans about seekRows rows for the price of one small read. Up to fewPrefixes, only that
	// load matters.
	seekRows    = 13
	fewPrefixes = 1024
	// Beyond them time matters too, and a stream brings about roundTripRows rows in one round trip.
	roundTripRows = 500
	// rangesPerRow is how many more ranges in a request cost as much as one row.
	rangesPerRow = 4

	// surveyedKeys is the most keys that a survey reads at each place.
	surveyedKeys = 2000
)

// leastRows is how many rows each of so many prefixes must have for seeking to be cheaper than scanning.
func leastRows(prefixes float64, tenants int) int {
	if prefixes <= fewPrefixes {
		return seekRows + tenants/rangesPerRow
	}
	return roundTripRows + tenants/rangesPerRow
}

// Density is how many rows a prefix has, at several places in a table.
type Density []float64

// Survey measures the density from each of some keys on.
func (s *Seeker) Survey(ctx context.Context, table *bt.Table, opts bt.ReadOptions, places []string) (Density, error) {
	var density Density
	for _, start := range places {
		ranges := row.Clip(s.Bounds(), row.Range{Start: start})
		found, sizes, err := s.readOn(ctx, table, opts, ranges, surveyedKeys, checkedPrefixes+1)
		if err != nil {
			return nil, err
		}
		switch whole := len(sizes) - 2; { // the first and the last may have been seen in part
		case whole > 0:
			density = append(density, float64(len(found)-sizes[0]-sizes[whole+1])/float64(whole))
		case len(found) == surveyedKeys:
			density = append(density, math.Inf(1))
		}
	}
	return density, nil
}

// Scanned returns the share of a table of so many rows in which a job of so many tenants would not seek.
func (d Density) Scanned(rows float64, tenants int) float64 {
	crowded := 0
	for _, perPrefix := range d {
		if perPrefix < float64(leastRows(rows/perPrefix, tenants)) {
			crowded++
		}
	}
	return float64(crowded) / float64(max(len(d), 1))
}
