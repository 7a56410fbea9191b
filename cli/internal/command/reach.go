package command

import (
	"context"

	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
)

// reachableConfig is config, for a command that is about to use the control table.
func (a *app) reachableConfig(ctx context.Context) (config.Config, error) {
	cfg, err := a.config()
	if err != nil {
		return cfg, err
	}
	return cfg, process.ReachEmulator(ctx, cfg)
}
