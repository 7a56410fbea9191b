package command

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func rolloutCommands(a *app) []*cobra.Command {
	return []*cobra.Command{tenantsCommand(a), rolloutCommand(a), guardCommand(a)}
}

func rolloutCommand(a *app) *cobra.Command {
	var opts rollout.Options
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Drive the declared waves of tenants through the stages",
		Long: `Take the waves under rollout: in the migration's file to switch-read, a slice at a time: replicate,
one backfill, verify, one sweep, the soak and the gates. A guard runs beside it.

With --confirm it then takes them on through the final soak and sweep to stop-write, which cannot
be undone. Tenants that are held, rolled back or skipped are passed by.

It halts at the first wave that fails, and alerts. The same command resumes it, but after a
rollback by a guard only once you have released or held those tenants.`,
		Example: `  migratectl rollout --dry-run
  migratectl rollout
  migratectl rollout --confirm users`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runRollout(cmd.Context(), opts) },
	}
	cmd.Flags().StringVar(&opts.Confirm, "confirm", "", "the migration's `NAME`, to go on to stop-write")
	cmd.Flags().IntVar(&opts.Workers, "workers", 8, "work on `N` shards of each backfill and sweep at once")
	cmd.Flags().Var((*rateFlag)(&opts.Rate), "rate", "each backfill and sweep reads at most "+rateUsage)
	addDryRun(cmd, &opts.DryRun)
	a.addTimeout(cmd)
	return cmd
}

func (a *app) runRollout(ctx context.Context, opts rollout.Options) error {
	if opts.Workers < 1 {
		return usagef("--workers is %d, and must be at least 1", opts.Workers)
	}
	send, err := a.alertSender()
	if err != nil {
		return err
	}
	cfg, err := a.reachableConfig(ctx)
	if err != nil {
		return err
	}
	opts.Alert = send
	opts.OnStep = func(s rollout.Step) { a.log.InfoContext(ctx, stepInWords(s), "wave", s.Wave) }
	report, err := rollout.Run(ctx, cfg, opts)
	if report.Goal == "" {
		return err
	}
	res := newRolloutResult(report, opts.DryRun)
	if err == nil {
		res.Next = afterRollout(cfg, report)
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
		return fmt.Sprintf("wait for working hours, until %s, to take %s to %s", until, who, s.To)
	case rollout.Watch:
		return fmt.Sprintf("watch %s until %s", who, until)
	default:
		return fmt.Sprintf("%s %s", s.Action, who)
	}
}

// afterRollout says what is left for the operator once no step is.
func afterRollout(cfg config.Config, r rollout.Report) string {
	left := len(r.Unassigned) > 0 || !r.Waves[len(r.Waves)-1].Rest
	for _, w := range r.Waves {
		left = left || len(w.Parked) > 0
	}
	switch {
	case r.Next != nil:
		return ""
	case r.Goal == tenants.SwitchRead:
		return fmt.Sprintf("keep %s running; to go on to stop-write, %s",
			suggest.Guard.Line(cfg), suggest.Rollout.Line(cfg, "--confirm", text.Arg(cfg.Name)))
	case left:
		return suggest.Status.Line(cfg) + ", for the tenants that the waves have left"
	}
	return suggest.Finish.Line(cfg)
}

type rolloutResult struct {
	DryRun     bool          `json:"dry_run"`
	Goal       tenants.Stage `json:"goal"`
	Done       bool          `json:"done"`
	Waves      []waveResult  `json:"waves"`
	Unassigned []output.Name `json:"unassigned"`
	NextStep   string        `json:"next_step,omitempty"`
	Next       string        `json:"next,omitempty"`

	report rollout.Report
}

type waveResult struct {
	Name     string        `json:"name"`
	Tenants  []output.Name `json:"tenants"`
	Bytes    int64         `json:"bytes"`
	Slice    int           `json:"slice"`
	Done     int           `json:"done"`
	Parked   []output.Name `json:"parked"`
	Everyone tenants.Stage `json:"everyone,omitempty"`
}

func newRolloutResult(r rollout.Report, dryRun bool) rolloutResult {
	res := rolloutResult{
		DryRun: dryRun, Goal: r.Goal, Done: r.Next == nil, Unassigned: output.Names(r.Unassigned), report: r,
	}
	for _, w := range r.Waves {
		res.Waves = append(res.Waves, waveResult{
			Name: w.Name, Tenants: output.Names(w.Tenants), Bytes: w.Bytes, Slice: w.Slice,
			Done: w.Done, Parked: output.Names(w.Parked), Everyone: w.Everyone,
		})
	}
	if r.Next != nil {
		res.NextStep = fmt.Sprintf("wave %s: %s", text.Show(r.Next.Wave), stepInWords(*r.Next))
	}
	return res
}

func (r rolloutResult) render(w io.Writer) {
	t := output.NewTable(w, "WAVE", "TENANTS", "SIZE", "SLICE", "AT "+strings.ToUpper(string(r.Goal)), "WHO")
	var parked []string
	for _, wave := range r.report.Waves {
		who := text.Some(wave.Tenants)
		if wave.Rest && who != "" {
			who += ", then "
		}
		if wave.Rest {
			who += fmt.Sprintf("* (at %s)", wave.Everyone)
		}
		t.Row(text.Show(wave.Name), len(wave.Tenants), config.Bytes(wave.Bytes), wave.Slice, wave.Done, who)
		parked = append(parked, wave.Parked...)
	}
	t.Flush()
	if len(parked) > 0 {
		fmt.Fprintln(w, "Passed by, as held, rolled back or skipped:", text.Some(parked))
	}
	if left := r.report.Unassigned; len(left) > 0 {
		fmt.Fprintln(w, "In no wave:", text.Some(left))
	}
	if r.NextStep != "" {
		fmt.Fprintln(w, "Next step:", r.NextStep)
	}
	if r.DryRun {
		fmt.Fprintln(w, "Dry run: nothing was changed.")
	}
	if r.Next != "" {
		fmt.Fprintln(w, "Next:", r.Next)
	}
}
