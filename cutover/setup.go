package cutover

import (
	"context"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/setup"
	"github.com/btmigrate/btmigrate/status"
)

// InitOptions configure [InitWith].
type InitOptions struct {
	// Confirm must be the migration's name for an amendment that voids a backfill or removes rows, and for a
	// change that removes data from the target once a tenant is past switch-read.
	Confirm string
	// DryRun returns what would be done, and changes nothing.
	DryRun bool
}

// Init creates the control, journal and target tables, starts the log, and returns what it did.
//
// It is safe to repeat. It then takes on the source's changed families, a new layout version and changed
// timings, and returns when every member has followed. It also upgrades a migration that an earlier release
// began, and rebuilds a control table that is lost or out of date.
//
// While no tenant is past replicate, another key, layout, exclusion or target amends the migration: the
// target is cleared, and every backfill is void. After an [Abort], it begins the migration again.
func Init(ctx context.Context, cfg config.Config) ([]string, error) {
	return InitWith(ctx, cfg, InitOptions{})
}

// InitWith is [Init] with options.
func InitWith(ctx context.Context, cfg config.Config, opts InitOptions) ([]string, error) {
	if cfg.Finished {
		return finished.Init(ctx, cfg, opts.DryRun)
	}
	d, err := dialLeniently(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return d.setup.Init(ctx, setup.InitOptions(opts))
}

// Doctor checks the configuration, and the assumptions that can be checked, against the real tables.
// It can run before [Init]. It changes nothing but a scratch cell of the control table.
func Doctor(ctx context.Context, cfg config.Config) ([]status.Check, error) {
	if cfg.Finished {
		return finished.Doctor(ctx, cfg)
	}
	d, err := dialLeniently(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return append(d.setup.Examine(ctx), d.setup.CheckTemplate(ctx), setup.CheckSizes(ctx, d.cfg)), ctx.Err()
}
