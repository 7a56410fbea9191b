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

	// surveyedKeys is how many keys a survey reads at each place.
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
		found, err := firstKeys(ctx, table, opts, row.Clip(s.Bounds(), row.Range{Start: start}), surveyedKeys)
		if err != nil {
			return nil, err
		}
		switch prefixes := s.countPrefixes(found); {
		case len(found) == surveyedKeys && prefixes <= 2: // neither need have been seen whole
			density = append(density, math.Inf(1))
		case prefixes > 0:
			density = append(density, float64(len(found))/float64(prefixes))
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
