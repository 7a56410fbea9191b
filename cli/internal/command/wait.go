package command

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// waiter waits for a stage, for the end of the final soak, or for a kind of job.
type waiter struct {
	stage      tenants.Stage
	finalSoak  bool
	kind       job.Kind
	maxStopped time.Duration
	since      int64 // the log's last entry when the wait began
}

func waitCommand(a *app) *cobra.Command {
	var stage, kind string
	var w waiter
	cmd := &cobra.Command{
		Use:   "wait TENANT... (--stage STAGE | --job JOB | --final-soak)",
		Short: "Wait for a stage, or for the end of a job or the final soak",
		Long: `Wait until tenants have reached a stage, or until a backfill has copied them or a sweep has proven
them, wherever that job runs and even if it has yet to start. With --final-soak, wait until a sweep can
count for stop-write. It changes nothing.

Exit codes: 0 reached, 1 the job failed or was left with no worker, 3 a tenant was rolled back or
skipped, 4 differences remain, 5 timed out.`,
		Example: `  migratectl wait acme --job backfill --timeout 48h
  migratectl wait acme globex --stage switch-read
  migratectl wait acme --final-soak && migratectl verify acme`,
	}
	selection, flags := a.addSelection(cmd), cmd.Flags()
	flags.StringVar(&stage, "stage", "", "wait until they are at `STAGE` or past it")
	flags.StringVar(&kind, "job", "", "wait for the end of their `JOB`: backfill, or sweep (or verify)")
	flags.BoolVar(&w.finalSoak, "final-soak", false, "wait until their final soak at switch-read has ended")
	flags.DurationVar(&w.maxStopped, "max-stopped", 10*time.Minute, "fail once the job has had no worker for `DURATION`")
	a.addTimeout(cmd)
	cmd.MarkFlagsOneRequired("stage", "job", "final-soak")
	cmd.MarkFlagsMutuallyExclusive("stage", "job", "final-soak")
	completeWith(cmd, "job", string(job.Backfill), string(job.Sweep))
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		w.kind = jobKind(kind)
		if flags.Changed("stage") {
			if w.stage, err = tenants.ParseStage(stage); err != nil {
				return usageError{err}
			}
		} else if !w.finalSoak && w.kind != job.Backfill && w.kind != job.Sweep {
			return usagef("--job is %q, and must be backfill or sweep", kind)
		}
		driver, err := a.driver(cmd.Context())
		if err != nil {
			return err
		}
		picked, err := selection.resolveAndWarn(cmd.Context(), driver, args, selectOptions{})
		if err != nil {
			return err
		}
		return w.run(cmd.Context(), a, picked.Names)
	}
	return cmd
}

func (w *waiter) goal() string {
	if w.finalSoak {
		return "past the final soak"
	}
	switch w.kind {
	case job.Backfill:
		return "backfilled"
	case job.Sweep:
		return "proven"
	default:
		return "at " + string(w.stage) + " or later"
	}
}

func (w *waiter) run(ctx context.Context, a *app, names []string) error {
	c, err := a.openControl(ctx)
	if err != nil {
		return err
	}
	timing, left := c.Config().Timing, names
	for logged := (time.Time{}); ; {
		now, err := w.left(ctx, c, names)
		if err != nil && ctx.Err() != nil {
			return fmt.Errorf("not yet %s: %s: %w", w.goal(), text.Some(left), err)
		} else if err != nil {
			return err
		}
		left = now
		if len(left) == 0 {
			break
		}
		if time.Since(logged) >= timing.Lease {
			logged = time.Now()
			a.log.InfoContext(ctx, "waiting", "until", w.goal(), "tenants", text.Some(left))
		}
		_ = bt.Sleep(ctx, interval.Look(timing)) // the next look reports it
	}
	res := struct {
		Tenants   []jsonName    `json:"tenants"`
		Stage     tenants.Stage `json:"stage,omitempty"`
		Job       job.Kind      `json:"job,omitempty"`
		FinalSoak bool          `json:"final_soak,omitempty"`
	}{jsonNames(names), w.stage, w.kind, w.finalSoak}
	return a.print(res, func(out io.Writer) {
		fmt.Fprintf(out, "%s %s: %s\n", counted(len(names), "tenant"), w.goal(), text.Some(names))
	})
}

// left returns the tenants that are still to be waited for, or why waiting is of no use.
func (w *waiter) left(ctx context.Context, c *control.Control, names []string) (left []string, err error) {
	var jobs []job.Status
	if w.kind != "" {
		if jobs, err = job.List(ctx, c); err != nil {
			return nil, err
		}
	}
	state, err := c.State(ctx) // after the jobs, so that it holds the proof of each that has ended
	if err != nil {
		return nil, err
	}
	if w.since == 0 {
		w.since = state.Seq
	}
	for _, name := range names {
		s := state.Of(name)
		latest := w.latestJob(jobs, name, s)
		if w.reached(s, latest, c.Config()) {
			continue
		}
		if err := w.hopeless(name, s, latest, c.Config().Now()); err != nil {
			return nil, err
		}
		left = append(left, name)
	}
	return left, nil
}

// latestJob returns the newest job that can count for a tenant where it stands, or the zero Status.
func (w *waiter) latestJob(jobs []job.Status, name string, s log.Standing) job.Status {
	for _, j := range jobs {
		_, named := slices.BinarySearch(j.Tenants, name)
		_, everyone := slices.BinarySearch(j.Tenants, tenants.Everyone)
		covers := named || (everyone && (s.NamedSeq == 0 || s.NamedSeq > j.Under))
		current := j.State == job.Starting || j.Under > max(s.ReplicateSeq, s.VerifySeq, s.SwitchSeq)
		if j.Kind == w.kind && j.Mode == "" && j.State != job.Void && covers && current {
			return j
		}
	}
	return job.Status{}
}

func (w *waiter) reached(s log.Standing, latest job.Status, cfg config.Config) bool {
	if w.finalSoak {
		soaked := cfg.Now().Sub(s.SoakAt) >= cfg.Gates.FinalSoak
		return s.Rung > tenants.RungSwitchRead || (s.Rung == tenants.RungSwitchRead && soaked)
	}
	switch w.kind {
	case job.Backfill:
		return s.Backfilled
	case job.Sweep: // an older proof does not hide a sweep that is under way, or has failed
		proven := s.Swept && (s.SweptAtSwitch || s.Rung < tenants.RungSwitchRead)
		return proven && (latest.ID == "" || latest.State == job.Done)
	default:
		return s.Rung >= w.stage.Rung()
	}
}

func (w *waiter) hopeless(name string, s log.Standing, latest job.Status, now time.Time) error {
	refuse := func(reason string) error {
		return &tenants.Refusal{Gate: "stage", Tenants: []string{name}, Reason: reason, Next: text.Command("history", []string{name})}
	}
	switch {
	case s.Skipped:
		return refuse("it has been skipped, and will not be migrated")
	case s.RolledBack && s.MoveSeq > w.since:
		return refuse(fmt.Sprintf("it was rolled back to %s during the wait", s.Stage()))
	case latest.State == job.Failed:
		return fmt.Errorf("the %s of %s has ended, and %w (%d); `migratectl status` lists them", w.kind, text.Show(name), job.ErrFailedKeys, latest.Failed)
	case latest.State == job.Done && w.kind == job.Sweep:
		return fmt.Errorf("the sweep has ended, and %s is not proven: %w", text.Show(name), verify.ErrDifferences)
	case latest.State == job.Stopped && now.Sub(latest.Heartbeat) > w.maxStopped:
		return fmt.Errorf("the %s of %s is unfinished, and has had no worker for %v; its own command resumes it",
			w.kind, text.Show(name), now.Sub(latest.Heartbeat).Round(time.Second))
	}
	return nil
}
