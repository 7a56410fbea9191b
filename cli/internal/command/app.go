package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

const defaultFile = process.DefaultFile

// app is one run of migratectl: its global flags, and what its commands share.
type app struct {
	env Env
	// stderr is env.Stderr, safe for concurrent use. It lets control characters through, for progress bars.
	stderr io.Writer
	// log writes to stderr in the format that the flags ask for.
	log *slog.Logger

	files     []string
	json      bool
	logFormat string
	verbose   bool
	timeout   time.Duration
	// detailedCodes is --detailed-exit-codes, and metricsListen --metrics-listen.
	detailedCodes bool
	metricsListen string
	// encoding is the --encoding of a command that takes tenants.
	encoding text.Encoding

	running   bool // the command line was accepted
	printed   bool // a JSON result is on stdout
	partial   any  // what a command that failed had done, for its JSON error
	loaded    *config.Config
	opened    *cutover.Driver
	telemetry *process.Telemetry
	closers   []func()
}

func newApp(env Env, args []string) *app {
	if env.Stdin == nil {
		env.Stdin = strings.NewReader("")
	}
	if env.Getenv == nil {
		env.Getenv = func(string) string { return "" }
	}
	// A bad flag stops the parser before it reaches --json, and that error is owed in JSON too.
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return &app{
		env: env, stderr: &lockedWriter{w: env.Stderr}, log: slog.New(slog.DiscardHandler),
		json: slices.Contains(args, "--json"), detailedCodes: slices.Contains(args, "--"+detailedCodesFlag),
	}
}

func (a *app) addGlobalFlags(root *cobra.Command) {
	asJSON := a.json
	detailed := a.detailedCodes
	process.AddSharedFlags(root, &a.files, &a.json, &a.logFormat, &a.verbose)
	root.PersistentFlags().BoolVar(&a.detailedCodes, detailedCodesFlag, false,
		"exit with 64 for bad usage and 65 for rows that a job failed, so that 1 and 2 are worth a retry")
	a.json = asJSON
	a.detailedCodes = detailed
	_ = root.MarkPersistentFlagFilename("file", "yaml", "yml") // fails only for an unknown flag
	completeWith(root, "log-format", "text", "json")
}

func (a *app) startLogging() error {
	log, err := process.NewLogger(a.stderr, a.logFormat, a.verbose)
	if err == nil {
		a.log = log
	}
	return err
}

// completeWith has the shell offer fixed values for one of cmd's flags.
func completeWith(cmd *cobra.Command, flag string, values ...string) {
	offer := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(flag, offer) // fails only for an unknown flag
}

// addDryRun gives cmd the flag --dry-run.
func addDryRun(cmd *cobra.Command, dryRun *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "say what would be done, and change nothing")
}

// addTimeout gives cmd the flag --timeout, which ends cmd.Context() and makes the exit code 5.
func (a *app) addTimeout(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&a.timeout, "timeout", 0, "give up after `DURATION`, with exit code 5 (default: no limit)")
}

func (a *app) withinTimeout(cmd *cobra.Command, run func() error) error {
	if a.timeout < 0 {
		return usagef("--timeout is negative: %v", a.timeout)
	}
	if a.timeout == 0 {
		return run()
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), a.timeout)
	defer cancel()
	cmd.SetContext(ctx)
	err := run()
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, errTimedOut) {
		return fmt.Errorf("%w after %v: %w", errTimedOut, a.timeout, err)
	}
	return err
}

// file returns the path of the migration's file.
func (a *app) file() string {
	if len(a.files) == 0 {
		return defaultFile
	}
	return a.files[0]
}

// config loads the migration's file once, with the logger and metrics in place.
func (a *app) config() (config.Config, error) {
	if len(a.files) > 1 {
		return config.Config{}, usagef("-f was given %d times, and only proxy takes several migrations", len(a.files))
	}
	if a.loaded == nil {
		cfg, err := a.load(a.file())
		if err != nil {
			return cfg, err
		}
		a.loaded = &cfg
	}
	return *a.loaded, nil
}

func (a *app) load(path string) (config.Config, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return cfg, err
	}
	return a.equip(cfg)
}

// brakeConfig is config, but passes over a timing section that is not valid, since a driver takes its
// timings from the log.
func (a *app) brakeConfig() (config.Config, error) {
	cfg, err := a.config()
	if !errors.Is(err, config.ErrInvalid) {
		return cfg, err
	}
	untimed, untimedErr := config.LoadWithoutTiming(a.file())
	if untimedErr != nil {
		return cfg, err
	}
	a.log.Warn("the file's timings are not valid, so the migration's are used instead", "problem", err)
	return a.equip(untimed)
}

// equip gives cfg the logger and the metrics of this run.
func (a *app) equip(cfg config.Config) (_ config.Config, err error) {
	if a.telemetry == nil {
		if a.telemetry, err = process.StartTelemetry(context.Background(), a.log, a.metricsListen); err != nil {
			return cfg, err
		}
	}
	a.telemetry.Equip(&cfg)
	if a.file() != defaultFile {
		cfg.File = a.file()
	}
	if a.env.Configure != nil {
		a.env.Configure(&cfg)
	}
	return cfg, nil
}

// steppingDriver is driver, for a command that takes the migration forward or runs a job. It refuses
// a file whose timings are not the log's.
func (a *app) steppingDriver(ctx context.Context) (*cutover.Driver, error) {
	if _, err := a.config(); err != nil {
		return nil, err
	}
	d, err := a.driver(ctx)
	if err != nil {
		return nil, err
	}
	return d, d.MayStepUp()
}

// driver opens the migration once, with the log's timings whatever the file says. It is closed when
// the command ends.
func (a *app) driver(ctx context.Context) (*cutover.Driver, error) {
	if a.opened != nil {
		return a.opened, nil
	}
	cfg, err := a.brakeConfig()
	if err != nil {
		return nil, err
	}
	if err := process.ReachEmulator(ctx, cfg); err != nil {
		return nil, err
	}
	a.opened, err = cutover.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	a.onExit(func() { _ = a.opened.Close() }) // hanging up cannot change the result
	return a.opened, nil
}

// onExit runs f when the command has ended, before anything that was registered earlier.
func (a *app) onExit(f func()) { a.closers = append(a.closers, f) }

func (a *app) close() {
	for _, f := range slices.Backward(a.closers) {
		f()
	}
	if a.telemetry != nil {
		a.telemetry.Close()
	}
}

type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}
