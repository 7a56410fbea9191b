// Package cutover sets a migration up and moves its tenants along the ladder.
//
// What to do next is decided by pure functions of the log and of what is read beside it. The
// [Driver] only reads, appends and waits. Each entry is appended on condition that it follows the
// state that was checked, so a driver may be killed at any step, and several may run at once.
package cutover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/setup"
)

// Driver operates one migration. It is safe for concurrent use. An error that a gate or a rule
// caused is a [*tenants.Refusal]; one that the request caused wraps [config.ErrInvalid].
type Driver struct {
	cfg      config.Config
	m        *protocol.Migration
	control  *control.Control
	setup    *setup.Manager
	observer *overview.Observer
}

// Open reads the migration's log, and fails if cfg disagrees with it in anything but its timings,
// or if the target shows it to be out of date.
// The driver goes by the log's timings, and follows a change of them. If cfg has others it logs a warning,
// and if init has never recorded those it refuses steps up. The caller must close the driver.
func Open(ctx context.Context, cfg config.Config) (*Driver, error) {
	d, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if _, err := d.m.Load(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	if err := d.checkLog(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.control.WarnOfTimings(ctx)
	return d, nil
}

func resolve(cfg config.Config) (config.Config, error) {
	cfg, err := cfg.Resolved()
	if err == nil && cfg.Finished {
		err = protocol.ErrTranslator
	}
	return cfg, err
}

func dial(ctx context.Context, cfg config.Config) (*Driver, error) {
	cfg, err := resolve(cfg)
	if err != nil {
		return nil, err
	}
	m, err := protocol.Open(ctx, cfg, tables.Serving)
	if err != nil {
		return nil, err
	}
	cfg = m.Config
	d := &Driver{cfg: cfg, m: m, control: m.Tables.Control, setup: setup.NewManager(cfg, m)}
	d.observer = overview.New(cfg, m, d.setup)
	return d, nil
}

// dialLeniently is dial for a command that deals with a changed key, layout, exclusion or target itself.
func dialLeniently(ctx context.Context, cfg config.Config) (*Driver, error) {
	d, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	d.control.Accept(control.AnyDefinition)
	return d, nil
}

// Close hangs up.
func (d *Driver) Close() error {
	return errors.Join(d.m.Close(context.Background()), d.setup.Close())
}

// Config returns the configuration that the driver goes by, which has the log's timings.
func (d *Driver) Config() config.Config {
	cfg := d.cfg
	cfg.Timing = d.control.Wanted()
	return cfg
}

// MayStepUp returns an error if the driver was opened with timings that init has never recorded.
func (d *Driver) MayStepUp() error { return d.control.MayStepUp() }

// check returns names sorted and without repeats, or an error if any could not be a tenant.
func (d *Driver) check(names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, fmt.Errorf("%w: name at least one tenant", config.ErrInvalid)
	}
	for _, name := range names {
		if err := d.m.Mapper.Tenants.Check(name); err != nil {
			return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}
