package control

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// fleetSample is how many members are counted exactly. Beyond it the estimate is within about an eighth.
const fleetSample = 64

// FleetSize estimates how many members there are, those that have yet to be pruned included, from one small read.
// Ids are random, so the lower the id at which the sample ends, the more of them there are.
func (c *Control) FleetSize(ctx context.Context) (int, error) {
	read := c.read(row.Prefix(memberPrefix), bt.KeysOnly)
	read.Page = fleetSample
	found, last := 0, ""
	err := c.table.Each(ctx, read, func(r row.Row) error {
		found++
		last = strings.TrimPrefix(r.Key, memberPrefix)
		if found == fleetSample {
			return bt.ErrStop
		}
		return nil
	})
	if err != nil && !errors.Is(err, bt.ErrStop) {
		return 0, fmt.Errorf("count the members: %w", err)
	}
	if found < fleetSample {
		return found, nil
	}
	return int(math.Ceil(fleetSample / shareOfIDsUpTo(last))), nil
}

// shareOfIDsUpTo returns the share, above zero, of all possible ids that do not sort after id.
func shareOfIDsUpTo(id string) float64 {
	const sorted = "234567abcdefghijklmnopqrstuvwxyz"
	share, step := 0.0, 1.0
	for _, digit := range id[:min(len(id), 4)] {
		step /= float64(len(sorted))
		share += step * float64(max(0, strings.IndexRune(sorted, digit)))
	}
	return share + step
}
