package command

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func rolloutCommands(a *app) []*cobra.Command {
	return []*cobra.Command{tenantsCommand(a), rolloutCommand(a), guardCommand(a)}
}

func rolloutCommand(a *app) *cobra.Command {
	var opts rollout.Options
	// The flags that a rollout shares with the jobs, and what they lead to.
	shared := &jobRun{a: a}
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Drive the declared waves of tenants through the stages",
		Long: `Take the waves under rollout: in the migration's file to switch-read: replicate, one backfill, verify,
one sweep, the soak and the gates. A wave shares its scans, and moves a slice at a time. A guard runs
beside it.

With --confirm it then takes them on through the final soak and sweep to stop-write, which cannot
be undone. Each wave stays there for gates.final_soak before the next follows. Tenants that are held,
rolled back or skipped are passed by.

It halts at the first wave that fails, and alerts. The same command resumes it, but after a rollback
by a guard, or errors at stop-write, only once you have decided about those tenants.`,
		Example: `  migratectl rollout --dry-run
  migratectl rollout
  migratectl rollout --wave internal --confirm users
  migratectl rollout --runner dataflow --max-workers 40 --region us-central1 --staging gs://ops/tmp`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// What an unset variable in a script leaves must not come to mean every wave.
			if cmd.Flags().Changed("wave") && opts.Wave == "" {
				return usagef("--wave is empty")
			}
			if err := shared.checkFlags(cmd); err != nil {
				return err
			}
			return a.runRollout(cmd.Context(), opts, shared)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Confirm, "confirm", "", "the migration's `NAME`, to go on to stop-write")
	flags.StringVar(&opts.Wave, "wave", "", "stop after the wave of this `NAME`")
	flags.IntVar(&shared.task.Workers, "workers", job.DefaultWorkers,
		"work on `N` shards of each backfill and sweep at once")
	flags.Var((*rateFlag)(&opts.Rate), "rate", "each backfill and sweep reads at most "+rateUsage)
	shared.addQueryFlags(cmd)
	shared.addRunnerFlags(cmd)
	addDryRun(cmd, &opts.DryRun)
	a.addTimeout(cmd)
	return cmd
}

func (a *app) runRollout(ctx context.Context, opts rollout.Options, shared *jobRun) error {
	send, resolve, err := a.alertSenders()
	if err != nil {
		return err
	}
	cfg, err := a.reachableConfig(ctx)
	if err != nil {
		return err
	}
	shared.fillDefaults(cfg)
	run, err := shared.chosenRunner()
	if err != nil {
		return err
	}
	opts.Runner = func(ctx context.Context, cfg config.Config, j rollout.Job) (jobs.Result, error) {
		return run(ctx, cfg, task.Task(j), shared.cluster)
	}
	opts.Workers = shared.task.Workers
	opts.KeysQuery = shared.task.Query
	opts.KeysArePrefixes = shared.task.KeysArePrefixes
	opts.Alert = send
	opts.Resolve = resolve
	opts.OnStep = func(s rollout.Step) { a.log.InfoContext(ctx, stepInWords(s), "wave", s.Wave) }
	report, err := rollout.Run(ctx, cfg, opts)
	if report.Goal == "" {
		return err
	}
	res := newRolloutResult(report, opts.DryRun)
	if err == nil {
		res.Next = afterRollout(cfg, report, opts.Wave)
	}
	return a.conclude(err, res, res.render)
}

func stepInWords(s rollout.Step) string {
	who := text.Count(len(s.Tenants), "tenant")
	if len(s.Tenants) <= 3 {
		who = text.Some(s.Tenants)
	}
	switch until := s.Until.UTC().Format(time.DateTime + " MST"); s.Action {
	case rollout.Advance:
		return fmt.Sprintf("advance %s to %s", who, s.To)
	case rollout.Soak:
		if s.To == tenants.StopWrite {
			return fmt.Sprintf("soak %s for %s, until %s; the final sweep follows", who, s.To, until)
		}
		return fmt.Sprintf("soak %s for %s, until %s", who, s.To, until)
	case rollout.AwaitHours:
		return fmt.Sprintf("wait until %s, to take %s to %s in the working hours", until, who, s.To)
	case rollout.Watch:
		return fmt.Sprintf("watch %s at %s until %s", who, s.To, until)
	case rollout.AwaitGate:
		return fmt.Sprintf("wait until %s at the latest to take %s to %s: %s", until, who, s.To, s.Shut)
	default:
		return fmt.Sprintf("%s %s", s.Action, who)
	}
}

// afterRollout says what is left for the operator once no step is.
func afterRollout(cfg config.Config, r rollout.Report, wave string) string {
	left := len(r.Unassigned) > 0 || !r.Waves[len(r.Waves)-1].Rest
	for _, w := range r.Waves {
		left = left || len(w.Parked) > 0
	}
	switch {
	case r.Next != nil:
		return ""
	case r.Waves[len(r.Waves)-1].Everyone == tenants.Finished:
		return "nothing, as the migration has finished"
	case r.Waves[len(r.Waves)-1].Later && r.Goal == tenants.SwitchRead:
		return fmt.Sprintf("keep %s running; for the later waves, %s; to take these to stop-write first, %s",
			suggest.Guard.Line(cfg), suggest.Rollout.Line(cfg),
			suggest.Rollout.Line(cfg, "--wave", text.Arg(wave), "--confirm", text.Arg(cfg.Name)))
	case r.Waves[len(r.Waves)-1].Later:
		return "for the later waves, " + suggest.Rollout.Line(cfg)
	case r.Goal == tenants.SwitchRead:
		return fmt.Sprintf("keep %s running; to go on to stop-write, %s",
			suggest.Guard.Line(cfg), suggest.Rollout.Line(cfg, "--confirm", text.Arg(cfg.Name)))
	case left:
		return suggest.Status.Line(cfg) + ", for the tenants that the waves have left"
	}
	return suggest.Finish.Line(cfg)
}
