package beamrun

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/universal/extworker"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/universal/runnerlib"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/outlast"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
)

// prismServer listens on loopback for the rest of the process's life, as Beam has no way to stop it.
var prismServer = sync.OnceValues(func() (jobpb.JobServiceClient, error) {
	hooks.DisableHook(harness.DefaultRemoteLoggingHook) // the workers are in this process
	return prism.CreateJobServer(context.Background(), prism.Options{})
})

// runOnPrism runs the runner and its workers in this process.
func runOnPrism(ctx context.Context, cfg config.Config, t task.Task, on task.Cluster) (jobs.Result, error) {
	return launch(ctx, cfg, t, func(ctx context.Context, o order) error {
		neighbours.Store(o.Ticket, neighbour{cfg, t.Options})
		defer neighbours.Delete(o.Ticket)
		// The workers would end with the process, so they get time to save their checkpoints.
		lasting, cancel := outlast.By(ctx, cfg.LiveTiming().Lease)
		defer cancel()
		start(cfg.Logger)
		pool, err := extworker.StartLoopback(lasting, 0)
		if err == nil {
			err = errors.Join(submitToPrism(lasting, o, on.MaxWorkers, pool.EnvironmentConfig(ctx)), pool.Stop(ctx))
		}
		if err != nil {
			return fmt.Errorf("run on Prism: %w", err)
		}
		return nil
	})
}

// submitToPrism runs the pipeline in the processes that the worker pool at an address provides.
func submitToPrism(ctx context.Context, o order, workers int, pool string) error {
	client, err := prismServer()
	if err != nil {
		return err
	}
	graph, err := model(ctx, o, workers, graphx.URNEnvExternal, pool)
	if err != nil {
		return err
	}
	id, _, token, err := runnerlib.Prepare(ctx, client, graph,
		&runnerlib.JobOptions{Name: string(o.Task.Kind), Loopback: true})
	if err != nil {
		return err
	}
	if id, err = runnerlib.Submit(ctx, client, id, token); err != nil {
		return err
	}
	return runnerlib.WaitForCompletion(ctx, client, id)
}

var initBeam = sync.OnceFunc(beam.Init)

// start readies Beam, which logs to the process's default logger. What goes wrong also comes back
// as an error, so its logs are shown only as details.
func start(log *slog.Logger) {
	initBeam() // it sets a default logger of its own
	slog.SetDefault(slog.New(details{log.With("from", "beam").Handler()}))
}

// details turns records of level Info and above into Debug ones, and drops the rest.
type details struct{ slog.Handler }

func (d details) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && d.Handler.Enabled(ctx, slog.LevelDebug)
}

func (d details) Handle(ctx context.Context, r slog.Record) error {
	if !d.Enabled(ctx, r.Level) {
		return nil
	}
	r.Level = slog.LevelDebug
	return d.Handler.Handle(ctx, r)
}

func (d details) WithAttrs(attrs []slog.Attr) slog.Handler {
	return details{d.Handler.WithAttrs(attrs)}
}
func (d details) WithGroup(name string) slog.Handler { return details{d.Handler.WithGroup(name)} }
