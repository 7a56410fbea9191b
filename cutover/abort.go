package cutover

import (
	"cmp"
	"context"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/setup"
	"github.com/btmigrate/btmigrate/tenants"
)

// AbortOptions configure [Abort].
type AbortOptions struct {
	// Confirm must be the migration's name.
	Confirm string
	// Reason is recorded in the log.
	Reason string
	// DryRun returns what would be done, and changes nothing.
	DryRun bool
}

// AbortResult is what [Abort] did, and what is left.
type AbortResult struct {
	// Actions says in words what was done.
	Actions []string
	// Kept names each table that stays for good, and says why.
	Kept []string
	// Members lists the processes that must go before the control table can.
	Members []string
	// Complete means that another call has nothing to do.
	Complete bool
}

// Abort ends a migration in which no tenant has begun stop-write. It rolls every tenant back, and removes the
// target, the journal and the claim on the source. Once it has returned nil, the application depends only on the
// source, and proxies pass its requests through. Call it again when they have gone, to remove the control table;
// until then, [Init] begins the migration again.
//
// It never touches the source. Of a table that init did not create, it removes only the migration's cells. It
// refuses to remove the target while a silent proxy may still need it. It is safe to repeat, and goes by the log
// wherever cfg has another key, layout or target. The result is valid beside an error too.
func Abort(ctx context.Context, cfg config.Config, opts AbortOptions) (AbortResult, error) {
	d, err := dialLeniently(ctx, cfg)
	if err != nil {
		return AbortResult{}, err
	}
	defer d.Close()
	rollBack := func(ctx context.Context, names []string) error {
		move := Move{Tenants: names, To: tenants.Replicate, Reason: cmp.Or(opts.Reason, "abort")}
		return (&mover{Driver: d, Move: move}).walk(ctx, false)
	}
	res, err := d.setup.Abort(ctx, setup.AbortOptions(opts), rollBack)
	return AbortResult(res), err
}
