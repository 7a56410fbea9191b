// Package outlast lets work that must not be left half done go on for a while after its caller has gone.
package outlast

import (
	"context"
	"time"
)

// By returns a context that ends a while after ctx does. It has ctx's values, and no deadline.
func By(ctx context.Context, while time.Duration) (context.Context, context.CancelFunc) {
	return Until(ctx, while, time.Time{})
}

// Until is [By] with a deadline of its own, unless that is zero.
func Until(ctx context.Context, while time.Duration, deadline time.Time) (context.Context, context.CancelFunc) {
	longer, cancel := detach(ctx, deadline)
	if ctx.Done() == nil {
		return longer, cancel
	}
	stop := context.AfterFunc(ctx, func() {
		defer cancel()
		select {
		case <-longer.Done():
		case <-time.After(while):
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
}

func detach(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return context.WithCancel(context.WithoutCancel(ctx))
	}
	return context.WithDeadline(context.WithoutCancel(ctx), deadline)
}
