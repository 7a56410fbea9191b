package roster

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/control"
)

// Forget removes the stored roster.
func Forget(ctx context.Context, c *control.Control) error { return c.Delete(ctx, recordKey) }
