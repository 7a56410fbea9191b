package scratch

import (
	"context"
	"time"
)

// Outlast returns a context for creating tables, which ends a minute after ctx does. A creation that
// was cancelled on its way could still land, after the table's removal had found nothing.
func Outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		defer cancel()
		select {
		case <-longer.Done():
		case <-time.After(time.Minute):
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
}
