package plan

import (
	"context"

	"github.com/btmigrate/btmigrate/config"
)

// FindLargeInSmallTable is [FindLarge] with limits that a few megabytes reach.
func FindLargeInSmallTable(ctx context.Context, cfg config.Config) ([]Entity, error) {
	return findLarge(ctx, cfg, limits{row: 4 << 20, cell: 1 << 20, readEach: 6 << 20, readAll: 16 << 20})
}

// Hours is how long a job takes to read a size at a rate.
var Hours = Size.hours
