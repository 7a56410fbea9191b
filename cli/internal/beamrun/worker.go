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

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
)

// A worker must know the DoFns before Beam takes its process over. They get few elements, so reflection will do: Beam's
// generic registration takes ten seconds to compile.
func init() {
	beam.RegisterDoFn(&countFn{})
	beam.RegisterDoFn(&workFn{})
}

// model returns the pipeline of n elements, for an environment of Beam's.
func model(ctx context.Context, o order, n int, urn, settings string) (*pipepb.Pipeline, error) {
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	p, scope := beam.NewPipelineWithRoot()
	numbers := beam.ParDo(scope, &countFn{N: n}, beam.Impulse(scope))
	// Without the shuffle the elements would be fused into one bundle, and run one after another.
	beam.ParDo0(scope.Scope(string(o.Task.Kind)), &workFn{Order: text}, beam.Reshuffle(scope, numbers))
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

// countFn makes the elements, so that their number does not add to the pipeline's size.
type countFn struct {
	N int `json:"n"`
}

// ProcessElement emits 1 to N.
func (f *countFn) ProcessElement(_ []byte, emit func(int)) {
	for i := range f.N {
		emit(i + 1)
	}
}

// workFn is one worker for each element.
type workFn struct {
	// Order is JSON, as Beam wants a schema for each field's type.
	Order []byte `json:"order"`
}

// ProcessElement outlasts outages, and leaves the job's own errors on the ticket. It returns only those that
// may be this machine's, for Dataflow to try the element elsewhere.
func (f *workFn) ProcessElement(ctx context.Context, number int) (err error) {
	var o order
	if err := json.Unmarshal(f.Order, &o); err != nil {
		return fmt.Errorf("read the launcher's order: %w", err)
	}
	if _, over := spent.Load(o.Ticket); over {
		return nil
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
	if err := o.work(ctx, c, t); err != nil {
		return err
	}
	spent.Store(o.Ticket, nil)
	return nil
}

// spent holds the tickets that this process has seen the end of, so that its other elements ask nothing.
var spent sync.Map

// work runs t, which is the order's task with whatever a launcher in this process has lent it.
func (o order) work(ctx context.Context, c *control.Control, t task.Task) error {
	var rec control.Record
	var end *ending
	err := throughOutages(ctx, c.Config(), func() (err error) {
		var wanted bool
		if rec, wanted, err = o.wanted(ctx, c); wanted {
			end, err = o.attempt(ctx, c, t)
		}
		return err
	})
	if end == nil {
		return err
	}
	return throughOutages(ctx, c.Config(), func() error {
		if err := writeTicket(ctx, c, rec, end); !errors.Is(err, control.ErrConflict) {
			return err
		}
		return nil
	})
}

// attempt runs t once, and returns how the job ended. It returns nothing if the ticket was withdrawn.
func (o order) attempt(ctx context.Context, c *control.Control, t task.Task) (*ending, error) {
	cfg := c.Config()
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
	if withdrawn {
		return nil, nil
	}
	if err == nil && !outcome.Ran { // the job has just ended, and only those who ran it have its counts
		waiting, cancel := context.WithTimeout(ctx, cfg.LiveTiming().Settle())
		defer cancel()
		awaitEnd(waiting, c, o)
	}
	if end := endingOf(outcome, err); end != nil {
		return end, nil
	}
	return nil, err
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
