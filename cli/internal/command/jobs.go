package command

import (
	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/jobs"
)

func jobCommands(a *app) []*cobra.Command {
	return []*cobra.Command{
		planCommand(a), backfillCommand(a), verifyCommand(a), waitCommand(a),
		pauseCommand(a), resumeCommand(a), throttleCommand(a), resetCommand(a),
	}
}

const sharedJobHelp = `

It is safe to stop at any moment: the same command resumes it. Started in several places, the same
command shares the work and the rate. Use pause, resume and throttle to slow it down while it runs.

Failures and a missed --sla are sent to BTMIGRATE_SLACK_WEBHOOK and BTMIGRATE_PAGERDUTY_KEY, if set.`

func backfillCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backfill TENANT...",
		Short: "Copy the rows that tenants already have",
		Long: `Copy the rows of tenants at replicate to the target. A key list spares the scan of the whole
table when the tenant does not lead the key; verify later finds any row that the list missed.` + sharedJobHelp,
		Example: `  migratectl backfill acme globex --rate 200MB --sla 12h
  migratectl backfill acme --keys-query 'SELECT key FROM ops.row_keys WHERE tenant = @tenant'
  migratectl backfill '*' --runner dataflow --max-workers 40 --region us-central1 --staging gs://ops/tmp`,
	}
	r := newJobRun(a, cmd, jobs.Backfill)
	r.addKeyFlags(cmd)
	r.addRunnerFlags(cmd)
	return cmd
}

func verifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify TENANT...",
		Short: "Sweep both tables, repair what differs, and record the proof",
		Long: `Compare every row of tenants at verify or later, repair those that differ, and record the proof.
With --sample or a key list it is a quick check of some rows, which proves nothing.

The exit code is 4 if differences remain. It is also 4 if a tenant had any from switch-read on: its
rows are repaired, but it is not proven, and its final soak starts again. Stop-write needs a sweep
that began after the final soak, and ended within the last day.` + sharedJobHelp,
		Example: `  migratectl verify acme
  migratectl verify acme --no-repair --out differences.jsonl
  migratectl verify acme --sample 0.001`,
	}
	r := newJobRun(a, cmd, jobs.Sweep)
	r.addKeyFlags(cmd)
	r.addRunnerFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&r.task.NoRepair, "no-repair", false,
		"only report; this proves nothing, and a difference takes an earlier proof away")
	flags.Float64Var(&r.task.Sample, "sample", 0, "check only this `SHARE` of the rows, such as 0.01")
	flags.StringVar(&r.out, "out", "", "list every differing key in `FILE`, as lines of JSON")
	cmd.MarkFlagsMutuallyExclusive("sample", "keys-file", "keys-query")
	return cmd
}

func resetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset TENANT...",
		Short: "Clear pending tenants from the target",
		Long: `Delete what the target holds of tenants that are pending, such as after a rollback, so that they can
be migrated afresh. The source is never touched. Selectors include tenants that were rolled back, and
'*', and pass by those that are not pending.` + sharedJobHelp,
		Example: `  migratectl rollback acme --to pending
  migratectl reset acme`,
	}
	newJobRun(a, cmd, jobs.Reset)
	return cmd
}
