package setup

import (
	"context"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/status"
)

// CheckSizes looks for target rows near Bigtable's limits. It only ever warns, and may read much, so
// the gate before replicate leaves it out.
func CheckSizes(ctx context.Context, cfg config.Config) status.Check {
	const name = "sizes"
	large, err := plan.FindLarge(ctx, cfg)
	switch {
	case len(large) > 1:
		return warned(name, "%v; `%s` lists %d more", large[0], suggest.Plan.Line(cfg), len(large)-1)
	case len(large) == 1:
		return warned(name, "%v", large[0])
	case err != nil:
		return warned(name, "cannot tell whether a target row is near the limit: %v", err)
	}
	return passed(name, "no target row at the sampled split points is halfway to Bigtable's limit on a row or a cell")
}
