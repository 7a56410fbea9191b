package job

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/control"
)

// Forget removes the records of every job, with their checkpoints and findings. The brakes stay as they are set.
func Forget(ctx context.Context, c *control.Control) error {
	var keys []string
	err := c.Each(ctx, "job/", func(rec control.Record) error {
		if rec.Key != brakesKey {
			keys = append(keys, rec.Key)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("list the records of jobs: %w", err)
	}
	return c.Delete(ctx, keys...)
}
