package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/cli/internal/beamrun"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
)

// Cluster says where a [Runner] starts its workers, as the flags beside --runner do: MaxWorkers, and for Dataflow
// Project, Region, Staging, WorkerBinary, MachineType, ServiceAccount, Subnetwork, Image and PrivateIPs.
type Cluster = task.Cluster

// Runner returns what --runner names, "dataflow" or "prism", for [rollout.Options]. On Dataflow the workers are
// on.WorkerBinary, a migratectl for Linux, or else this program, which must then call [Main] when it is one.
//
// Beam replaces the default logger of package slog when the first job starts.
func Runner(name string, on Cluster) (rollout.Runner, error) {
	run := beamrun.Runners()[name]
	switch {
	case run == nil:
		return nil, fmt.Errorf("%w: a runner is dataflow or prism, and not %q", config.ErrInvalid, name)
	case on.MaxWorkers < 1:
		return nil, fmt.Errorf("%w: MaxWorkers is %d, and must be at least 1", config.ErrInvalid, on.MaxWorkers)
	}
	return func(ctx context.Context, cfg config.Config, j rollout.Job) (jobs.Result, error) {
		where := on
		where.Project = cmp.Or(on.Project, cfg.Source.Project)
		return run(ctx, cfg, task.Task(j), where)
	}, nil
}
