package command

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

type waitResult struct {
	Tenants   []output.Name `json:"tenants"`
	Stage     tenants.Stage `json:"stage,omitempty"`
	Job       jobs.Kind     `json:"job,omitempty"`
	FinalSoak bool          `json:"final_soak,omitempty"`
}

func waitCommand(a *app) *cobra.Command {
	var stage, kind string
	var finalSoak bool
	var maxStopped time.Duration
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
	flags.BoolVar(&finalSoak, "final-soak", false, "wait until their final soak at switch-read has ended")
	flags.DurationVar(&maxStopped, "max-stopped", 10*time.Minute, "fail once the job has had no worker for `DURATION`")
	a.addTimeout(cmd)
	cmd.MarkFlagsOneRequired("stage", "job", "final-soak")
	cmd.MarkFlagsMutuallyExclusive("stage", "job", "final-soak")
	completeWith(cmd, "job", string(jobs.Backfill), string(jobs.Sweep))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		res := waitResult{Stage: tenants.Stage(stage), Job: jobKind(kind), FinalSoak: finalSoak}
		var goal catalog.Goal
		switch {
		case flags.Changed("stage"):
			if _, err := tenants.ParseStage(stage); err != nil {
				return usagef("%w", err)
			}
			goal = catalog.AtStage(res.Stage)
		case finalSoak:
			goal = catalog.PastFinalSoak()
		case res.Job == jobs.Backfill:
			goal = catalog.Backfilled()
		case res.Job == jobs.Sweep:
			goal = catalog.Proven()
		default:
			return usagef("--job is %q, and must be backfill or sweep", kind)
		}
		ctx := cmd.Context()
		d, err := a.driver(ctx)
		if err != nil {
			return err
		}
		picked, err := selection.pickAndWarn(ctx, d, args, catalog.ForAdvance)
		if err != nil {
			return err
		}
		if err := catalog.Wait(ctx, d.Config(), picked.Names, goal, maxStopped); err != nil {
			return err
		}
		res.Tenants = output.Names(picked.Names)
		return a.print(res, func(w io.Writer) {
			fmt.Fprintf(w, "%s %s: %s\n", text.Count(len(picked.Names), "tenant"), goal, text.Some(picked.Names))
		})
	}
	return cmd
}
