package beamrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	beamlog "github.com/apache/beam/sdks/v2/go/pkg/beam/log"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
)

// A worker must know the DoFn before Beam takes its process over.
func init() { register.DoFn2x1[context.Context, int, error](&workFn{}) }

// model returns the pipeline of n workers, for an environment of Beam's.
func model(ctx context.Context, o order, n int, urn, settings string) (*pipepb.Pipeline, error) {
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	p, scope := beam.NewPipelineWithRoot()
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i + 1
	}
	// Without the shuffle the elements would be fused into one bundle, and run one after another.
	beam.ParDo0(scope.Scope(string(o.Task.Kind)), &workFn{Order: text},
		beam.Reshuffle(scope, beam.CreateList(scope, numbers)))
	edges, _, err := p.Build()
	if err != nil {
		return nil, fmt.Errorf("build the pipeline: %w", err)
	}
	env, err := graphx.CreateEnvironment(ctx, urn, func(context.Context) string { return settings })
	if err != nil {
		return nil, fmt.Errorf("build the pipeline: %w", err)
	}
	return graphx.Marshal(edges, &graphx.Options{Environment: env})
}

// workFn is one worker for each element.
type workFn struct {
	// Order is JSON, as Beam wants a schema for each field's type.
	Order []byte `json:"order"`
}

// ProcessElement returns an error only if it is worth another attempt, which Dataflow then makes.
func (f *workFn) ProcessElement(ctx context.Context, number int) (err error) {
	var o order
	if err := json.Unmarshal(f.Order, &o); err != nil {
		return fmt.Errorf("read the launcher's order: %w", err)
	}
	cfg, err := o.config()
	if err != nil {
		return err
	}
	cfg.Logger = slog.New(slog.NewTextHandler(beamWriter{ctx}, nil))
	t := o.Task.task()
	if here, ok := neighbours.Load(o.Ticket); ok {
		here.(neighbour).lend(&cfg, &t)
	}
	cfg.Logger = cfg.Logger.With("worker", number)
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	return o.work(ctx, c, t)
}

// work runs t, which is the order's task with whatever a launcher in this process has lent it.
func (o order) work(ctx context.Context, c *control.Control, t task.Task) error {
	cfg := c.Config()
	rec, wanted, err := o.wanted(ctx, c)
	if !wanted {
		return err
	}
	working, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer stop()
		for bt.Sleep(working, interval.BeamLook(cfg.LiveTiming())) == nil {
			// The job itself notices a control table that is out of reach.
			if now, err := c.Get(working, o.Ticket); err == nil && now.Version == "" {
				return
			}
		}
	})
	outcome, err := task.Run(working, cfg, t)
	withdrawn := working.Err() != nil && ctx.Err() == nil
	stop()
	watcher.Wait()
	end := endingOf(outcome, err)
	if withdrawn {
		return nil
	} else if end == nil {
		return err
	}
	if err := writeTicket(ctx, c, rec, end); !errors.Is(err, control.ErrConflict) {
		return err
	}
	return nil
}

// wanted returns the ticket's record, and whether there is still work to do. If a sweep ended a
// moment ago, it gives the workers time to write that on the ticket, or this one would begin another.
func (o order) wanted(ctx context.Context, c *control.Control) (control.Record, bool, error) {
	cfg := c.Config()
	justEnded := func(s job.Status) bool {
		return s.Kind == jobs.Sweep && o.Task.task().Matches(s) && s.State == job.Done && s.Under > o.Seq &&
			cfg.Now().Sub(s.Ended) < cfg.LiveTiming().Settle()
	}
	for {
		list, err := job.List(ctx, c)
		if err != nil {
			return control.Record{}, false, err
		}
		tk, rec, err := readTicket(ctx, c, o.Ticket)
		if wanted := err == nil && rec.Version != "" && tk.End == nil; !wanted || !slices.ContainsFunc(list, justEnded) {
			return rec, wanted, err
		}
		if err := bt.Sleep(ctx, interval.Look(cfg.LiveTiming())); err != nil {
			return rec, false, err
		}
	}
}

// neighbours holds, by ticket, the launchers whose workers run in their own process.
var neighbours sync.Map

// neighbour is what a launcher has that cannot travel in an order.
type neighbour struct {
	cfg  config.Config
	opts jobs.Options
}

func (n neighbour) lend(cfg *config.Config, t *task.Task) {
	cfg.Logger = n.cfg.Logger
	cfg.Metrics = n.cfg.Metrics
	cfg.ClientOptions = n.cfg.ClientOptions
	t.Keys = n.opts.Keys
	t.OnDifference = n.opts.OnDifference
}

// beamWriter passes a text logger's lines to the runner's logs.
type beamWriter struct{ ctx context.Context }

func (w beamWriter) Write(p []byte) (int, error) {
	_, line, _ := strings.Cut(strings.TrimSpace(string(p)), " level=")
	level, line, _ := strings.Cut(line, " ")
	severity := beamlog.SevError
	switch level {
	case slog.LevelInfo.String():
		severity = beamlog.SevInfo
	case slog.LevelWarn.String():
		severity = beamlog.SevWarn
	}
	beamlog.Output(w.ctx, severity, 1, line)
	return len(p), nil
}
