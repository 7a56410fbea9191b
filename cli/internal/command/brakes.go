package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/brakes"
)

const brakesHelp = `

JOB is backfill, sweep (or verify), audit (which finish runs) or reset; without it, all of them.
The setting is kept in the control table. It reaches running workers within seconds, wherever they
run, and holds for jobs that start later, until it is taken back.`

var jobNames = []string{string(jobs.Backfill), string(jobs.Sweep), "verify", string(jobs.Audit), string(jobs.Reset)}

// jobKind also takes the name of the command that runs a sweep.
func jobKind(name string) jobs.Kind {
	if name == "verify" {
		return jobs.Sweep
	}
	return jobs.Kind(name)
}

// brakeChange is one of the functions of package brakes.
type brakeChange func(context.Context, config.Config, brakes.Options) (brakes.Set, error)

func pauseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "pause [JOB]", Short: "Pause jobs",
		Long: "Pause jobs until `migratectl resume`. Their processes stay up." + brakesHelp,
	}
	return a.brakesCommand(cmd, func() (brakeChange, error) { return brakes.Pause, nil })
}

func resumeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume [JOB]", Short: "Let paused jobs go on",
		Long: "Let paused jobs go on. A job whose processes have ended is resumed by its own command instead." +
			brakesHelp,
	}
	return a.brakesCommand(cmd, func() (brakeChange, error) { return brakes.Resume, nil })
}

func throttleCommand(a *app) *cobra.Command {
	var set jobs.Brakes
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
	throttle := func(ctx context.Context, cfg config.Config, opts brakes.Options) (brakes.Set, error) {
		if set == (jobs.Brakes{}) {
			return brakes.Get(ctx, cfg)
		}
		return brakes.Throttle(ctx, cfg, opts, set.Rate, set.Workers)
	}
	return a.brakesCommand(cmd, func() (brakeChange, error) {
		switch {
		case flags.Changed("workers") && set.Workers < 1:
			pause := suggest.Pause.Line(a.fileOnly())
			return nil, usagef("--workers must be at least 1; to stop all work, use `%s`", pause)
		case lift:
			return brakes.Unthrottle, nil
		}
		return throttle, nil
	})
}

// fileOnly is as much of the configuration as a suggestion needs, before the file is read.
func (a *app) fileOnly() (cfg config.Config) {
	if len(a.files) == 1 && a.file() != defaultFile {
		cfg.File = a.file()
	}
	return cfg
}

// brakesCommand makes cmd apply the change that its flags ask for, and print the brakes.
func (a *app) brakesCommand(cmd *cobra.Command, asked func() (brakeChange, error)) *cobra.Command {
	var opts brakes.Options
	addDryRun(cmd, &opts.DryRun)
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.ValidArgs = jobNames
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			opts.Kind = jobKind(args[0])
			if !slices.Contains(jobNames, args[0]) {
				return usagef("%q is not a kind of job: give backfill, sweep, audit or reset, or nothing for all. "+
					"Brakes are not set by tenant", args[0])
			}
		}
		change, err := asked()
		if err != nil {
			return err
		}
		d, err := a.driver(cmd.Context()) // for the log's timings, whatever the file says
		if err != nil {
			return err
		}
		all, err := change(cmd.Context(), d.Config(), opts)
		if err != nil {
			return err
		}
		return a.printBrakes(all, opts.DryRun)
	}
	return cmd
}

func (a *app) printBrakes(all brakes.Set, dryRun bool) error {
	type line struct {
		Job     jobs.Kind `json:"job"`
		Paused  bool      `json:"paused"`
		Rate    jobs.Rate `json:"rate"`
		Workers int       `json:"workers"`
	}
	res := struct {
		Brakes []line `json:"brakes"`
		DryRun bool   `json:"dry_run"`
	}{DryRun: dryRun}
	for _, k := range jobs.Kinds() {
		res.Brakes = append(res.Brakes, line{k, all[k].Paused, all[k].Rate, all[k].Workers})
	}
	return a.print(res, func(w io.Writer) {
		const own = "its own"
		t := output.NewTable(w, "JOB", "PAUSED", "RATE", "WORKERS")
		for _, b := range res.Brakes {
			paused, workers := "no", own
			if b.Paused {
				paused = "yes"
			}
			if b.Workers > 0 {
				workers = strconv.Itoa(b.Workers)
			}
			t.Row(b.Job, paused, cmp.Or((*rateFlag)(&b.Rate).String(), own), workers)
		}
		t.Flush()
		if dryRun {
			fmt.Fprintln(w, "Dry run: nothing was changed.")
		}
	})
}
