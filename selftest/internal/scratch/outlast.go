package scratch

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/outlast"
)

// Outlast returns a context for creating tables, which ends a minute after ctx does. A creation that
// was cancelled on its way could still land, after the table's removal had found nothing.
func Outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	return outlast.By(ctx, time.Minute)
}
