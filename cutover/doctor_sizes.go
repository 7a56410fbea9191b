package cutover

import (
	"context"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/plan"
)

// checkSizes looks for target rows near Bigtable's limits. It only ever warns, and may read much, so
// the gate before replicate leaves it out.
func checkSizes(ctx context.Context, cfg config.Config) Check {
	const name = "sizes"
	large, err := plan.FindLarge(ctx, cfg)
	switch {
	case len(large) > 1:
		return found(name, Warning, "%v; `migratectl plan` lists %d more", large[0], len(large)-1)
	case len(large) == 1:
		return found(name, Warning, "%v", large[0])
	case err != nil:
		return found(name, Warning, "cannot tell whether a target row is near the limit: %v", err)
	}
	return found(name, OK, "no target row at the sampled split points is halfway to Bigtable's limit on a row or a cell")
}
