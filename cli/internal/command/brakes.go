package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/internal/job"
)

const brakesHelp = `

JOB is backfill, sweep (or verify), audit (which finish runs) or reset; without it, all of them.
The setting is kept in the control table. It reaches running workers within seconds, wherever they
run, and holds for jobs that start later, until it is taken back.`

var jobNames = []string{string(job.Backfill), string(job.Sweep), "verify", string(job.Audit), string(job.Clear)}

// jobKind also takes the name of the command that runs a sweep.
func jobKind(name string) job.Kind {
	if name == "verify" {
		return job.Sweep
	}
	return job.Kind(name)
}

func pauseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "pause [JOB]", Short: "Pause jobs", Long: "Pause jobs until `migratectl resume`. Their processes stay up." + brakesHelp}
	return a.brakesCommand(cmd, func() (func(*job.Brakes), error) {
		return func(b *job.Brakes) { b.Paused = true }, nil
	})
}

func resumeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume [JOB]", Short: "Let paused jobs go on",
		Long: "Let paused jobs go on. A job whose processes have ended is resumed by its own command instead." + brakesHelp,
	}
	return a.brakesCommand(cmd, func() (func(*job.Brakes), error) {
		return func(b *job.Brakes) { b.Paused = false }, nil
	})
}

func throttleCommand(a *app) *cobra.Command {
	var set job.Brakes
	var lift bool
	cmd := &cobra.Command{
		Use: "throttle [JOB]", Short: "Change the rate and the workers of running jobs",
		Long: "Set a rate or a number of workers in place of the jobs' own. With no flag, show what is set." + brakesHelp,
		Example: `  migratectl throttle backfill --rate 50MB
  migratectl throttle --clear`,
	}
	flags := cmd.Flags()
	flags.Var((*rateFlag)(&set.Rate), "rate", "each job reads at most "+rateUsage)
	flags.IntVar(&set.Workers, "workers", 0, "each process works on `N` shards at once")
	flags.BoolVar(&lift, "clear", false, "go back to each job's own --rate and --workers")
	cmd.MarkFlagsMutuallyExclusive("clear", "rate")
	cmd.MarkFlagsMutuallyExclusive("clear", "workers")
	return a.brakesCommand(cmd, func() (func(*job.Brakes), error) {
		switch {
		case flags.Changed("workers") && set.Workers < 1:
			return nil, usagef("--workers must be at least 1; to stop all work, use `migratectl pause`")
		case lift:
			return func(b *job.Brakes) { *b = job.Brakes{Paused: b.Paused} }, nil
		case set == job.Brakes{}:
			return nil, nil
		}
		return func(b *job.Brakes) {
			b.Rate = cmp.Or(set.Rate, b.Rate)
			b.Workers = cmp.Or(set.Workers, b.Workers)
		}, nil
	})
}

// brakesCommand makes cmd apply the change that its flags ask for, if any, and print the brakes.
func (a *app) brakesCommand(cmd *cobra.Command, asked func() (func(*job.Brakes), error)) *cobra.Command {
	var dryRun bool
	addDryRun(cmd, &dryRun)
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.ValidArgs = jobNames
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var kind job.Kind
		if len(args) > 0 {
			kind = jobKind(args[0])
			if !slices.Contains(jobNames, args[0]) {
				return usagef("%q is not a kind of job: give backfill, sweep, audit or reset, or nothing for all. Brakes are not set by tenant", args[0])
			}
		}
		change, err := asked()
		if err != nil {
			return err
		}
		all, err := a.setBrakes(cmd.Context(), kind, change, dryRun)
		if err != nil {
			return err
		}
		return a.printBrakes(all, dryRun)
	}
	return cmd
}

func (a *app) setBrakes(ctx context.Context, kind job.Kind, change func(*job.Brakes), dryRun bool) (map[job.Kind]job.Brakes, error) {
	c, err := a.openControl(ctx)
	if err != nil {
		return nil, err
	}
	if change != nil && !dryRun {
		return job.SetBrakes(ctx, c, kind, change)
	}
	now, err := job.GetBrakes(ctx, c)
	all := map[job.Kind]job.Brakes{}
	for _, k := range job.Kinds() {
		b := now[k]
		if change != nil && cmp.Or(kind, k) == k {
			change(&b)
		}
		all[k] = b
	}
	return all, err
}

func (a *app) printBrakes(all map[job.Kind]job.Brakes, dryRun bool) error {
	type line struct {
		Job     job.Kind `json:"job"`
		Paused  bool     `json:"paused"`
		Rate    job.Rate `json:"rate"`
		Workers int      `json:"workers"`
	}
	res := struct {
		Brakes []line `json:"brakes"`
		DryRun bool   `json:"dry_run"`
	}{DryRun: dryRun}
	for _, k := range job.Kinds() {
		res.Brakes = append(res.Brakes, line{k, all[k].Paused, all[k].Rate, all[k].Workers})
	}
	return a.print(res, func(w io.Writer) {
		const own = "its own"
		t := newTable(w, "JOB", "PAUSED", "RATE", "WORKERS")
		for _, b := range res.Brakes {
			paused, workers := "no", own
			if b.Paused {
				paused = "yes"
			}
			if b.Workers > 0 {
				workers = strconv.Itoa(b.Workers)
			}
			t.row(b.Job, paused, cmp.Or((*rateFlag)(&b.Rate).String(), own), workers)
		}
		t.flush()
		if dryRun {
			fmt.Fprintln(w, "Dry run: nothing was changed.")
		}
	})
}
