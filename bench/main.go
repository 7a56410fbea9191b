// Command bench measures btmigrate beside what its users would otherwise run: the stock Bigtable
// client and LaunchDarkly's migration API. docs/performance.md gives the method and the figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
)

// line is one measurement that can be selected by its name.
type line struct {
	name string
	run  func(context.Context, *lab) error
}

// targets are the lines that have a figure to meet.
var targets = []line{
	{"backfill-copy", backfillCopy},
	{"backfill-pack", backfillPack},
	{"backfill-process", backfillProcess},
	{"sweep", sweep},
	{"scaling", scaling},
	{"scaling-default", scalingDefault},
	{"pending", pending},
	{"dual-write", dualWrite},
	{"shadow", shadowedRead},
	{"target", servedByTarget},
	{"packed-read", packedRead},
	{"stage-change", stageChange},
	{"large-row", largeRow},
	{"sidecar-cpu", onLinux(sidecarCPU)},
	{"sidecar-memory-copy", onLinux(sidecarMemory(copyLayout))},
	{"sidecar-memory-pack", onLinux(sidecarMemory(packLayout))},
}

// survey looks for gaps, and has no figures to meet.
var survey = []line{
	{"operations", surveyOperations},
	{"requests-copy", surveyRequests(setup{layout: copyLayout})},
	{"requests-pack", surveyRequests(setup{layout: packLayout})},
	{"requests-renamed", surveyRequests(setup{rows: renamedRows})},
	{"requests-shapes", surveyRequests(setup{rows: shapedRows})},
	{"cpu-copy", onLinux(surveyCPU(copyLayout))},
	{"cpu-pack", onLinux(surveyCPU(packLayout))},
	{"jobs", surveyJobs},
	{"commands", surveyCommands},
}

// options say what to run, and how long.
type options struct {
	lines      []line
	only       *regexp.Regexp
	cases      *regexp.Regexp
	scale      float64
	rounds     int
	migratectl string
	proxy      string
	// hurry shortens the migration's timings, which spoils the figures.
	hurry bool
}

func main() {
	serveIfChild()
	if err := start(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func start() error {
	opts := options{lines: targets, only: regexp.MustCompile(""), cases: regexp.MustCompile("")}
	flag.TextVar(opts.only, "only", opts.only, "run the lines whose names match this `regexp`")
	flag.TextVar(opts.cases, "cases", opts.cases, "run the cases whose names match this `regexp`")
	flag.Float64Var(&opts.scale, "scale", 1, "multiply the numbers of rows and requests by this")
	flag.IntVar(&opts.rounds, "rounds", 3, "how many turns each side gets at a job")
	flag.StringVar(&opts.migratectl, "migratectl", "", "the `binary` to time (default: one that is built now)")
	flag.StringVar(&opts.proxy, "proxy", "", "the `binary` of btmigrate-proxy (default: one that is built now)")
	wide := flag.Bool("survey", false, "run the wide survey in place of the targets")
	list := flag.Bool("list", false, "list the lines")
	profile := flag.String("cpuprofile", "", "write a profile to `file`, with each side's samples labelled")
	flag.Parse()
	if *wide {
		opts.lines = survey
	}
	if *list {
		for _, l := range opts.lines {
			fmt.Println(l.name)
		}
		return nil
	}
	if *profile != "" {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	return run(ctx, opts, os.Stdout)
}

// run fails if a side does not do its whole job. A missed target is printed, and is no failure.
func run(ctx context.Context, opts options, out io.Writer) error {
	lines := slices.DeleteFunc(slices.Clone(opts.lines), func(l line) bool { return !opts.only.MatchString(l.name) })
	switch {
	case len(lines) == 0:
		return fmt.Errorf("no line matches %q: see -list", opts.only)
	case !(opts.scale > 0) || opts.rounds < 1:
		return errors.New("-scale and -rounds must be above zero")
	}
	r := &report{out: out}
	r.printf("%s %s/%s, %d CPUs. Every figure comes from an emulator, which runs in another process.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, line := range lines {
		r.printf("\n%s\n", line.name)
		l, err := openLab(ctx, opts, r)
		if err == nil {
			err = errors.Join(line.run(ctx, l), l.close())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", line.name, err)
		}
	}
	r.summarise()
	return nil
}
