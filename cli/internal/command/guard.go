package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/alert"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/rollout"
)

func guardCommand(a *app) *cobra.Command {
	var opts rollout.GuardOptions
	cmd := &cobra.Command{
		Use:   "guard [TENANT...]",
		Short: "Roll tenants back from switch-read when the target fails them",
		Long: `Watch the tenants at switch-read, and roll back to verify each one whose errors, mismatches or latency
pass the bounds under guard: in the migration's file. Each rollback is printed, recorded with its
reason and alerted. Rollouts and selectors then pass the tenant by until it is released.

With no tenants it watches all, and takes up each as it switches. It runs until it is stopped or the
migration has finished. Run it for as long as any tenant is at switch-read.`,
		Example: `  migratectl guard
  migratectl guard acme --dry-run`,
	}
	sel := a.addSelection(cmd)
	addDryRun(cmd, &opts.DryRun)
	process.AddMetricsFlag(cmd, &a.metricsListen)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		d, err := a.driver(cmd.Context())
		if err != nil {
			return err
		}
		picked, err := sel.pick(cmd.Context(), d.Config(), args, catalog.ForGuard)
		if err != nil {
			return err
		}
		opts.Tenants = picked.Names
		if picked.Given && len(picked.Names) == 0 {
			return usagef("no tenant is selected, so there is nobody to guard")
		}
		return a.runGuard(cmd.Context(), opts)
	}
	return cmd
}

type guardEvent struct {
	Time    time.Time     `json:"time"`
	DryRun  bool          `json:"dry_run"`
	Tenants []output.Name `json:"tenants"`
	Cause   rollout.Cause `json:"cause"`
	Reason  string        `json:"reason"`
}

// alertSenders returns the functions that send a guard's or a rollout's alerts to the configured channels, and
// resolve them.
func (a *app) alertSenders() (
	send func(context.Context, rollout.Alert) error, resolve func(context.Context, string) error, err error,
) {
	notifier, err := alert.FromEnv(a.env.Getenv)
	if err != nil {
		return nil, nil, usagef("%w", err)
	}
	send = func(ctx context.Context, news rollout.Alert) error {
		a.log.Log(ctx, process.LevelPage, "alert", "summary", news.Summary)
		return notifier.Send(ctx, alert.Alert{
			Key: news.Key, Summary: news.Summary, Severity: alert.Critical, Details: news.Details,
		})
	}
	return send, notifier.Resolve, nil
}

func (a *app) runGuard(ctx context.Context, opts rollout.GuardOptions) (err error) {
	opts.Alert, opts.Resolve, err = a.alertSenders()
	if err != nil {
		return err
	}
	d, err := a.driver(ctx)
	if err != nil {
		return err
	}
	cfg := d.Config()
	verb := "rolled back"
	if opts.DryRun {
		verb = "would roll back"
	}
	opts.OnRollback = func(r rollout.Rollback) {
		event := guardEvent{r.Time.UTC(), opts.DryRun, output.Names(r.Tenants), r.Cause, r.Reason}
		// A closed stdout is no reason to stop guarding.
		_ = a.print(event, func(w io.Writer) {
			fmt.Fprintf(w, "%s %s %s to verify: %s\n",
				event.Time.Format(time.RFC3339), verb, text.Some(r.Tenants), output.OneLine(r.Reason))
		})
	}
	bounds := cfg.Guard
	a.log.InfoContext(ctx, "guarding", "window", bounds.Window,
		"max_error_rate", bounds.MaxErrorRate, "max_mismatches", bounds.MaxMismatches,
		"max_latency_ratio", bounds.MaxLatencyRatio, "min_requests", bounds.MinRequests)
	err = rollout.Guard(ctx, cfg, opts)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
