package command

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// The exit codes. Scripts rely on them.
const (
	exitDone        = process.ExitDone
	exitFailed      = process.ExitFailed
	exitUsage       = process.ExitUsage
	exitRefused     = 3
	exitDifferences = 4
	exitTimedOut    = 5

	// With --detailed-exit-codes, these two part what a retry cannot mend from what it may: a crash, which Go ends
	// with code 2, and other failures.
	exitDetailedUsage      = 64
	exitDetailedFailedKeys = 65
)

const detailedCodesFlag = "detailed-exit-codes"

// errTimedOut means that a wait which the operator bounded ran out. A request that Bigtable did not
// answer in time is a failure instead.
var errTimedOut = errors.New("timed out")

// usagef returns an error with exit code 2.
func usagef(format string, args ...any) error { return process.Usagef(format, args...) }

func exitCode(err error) int {
	_, refused := errors.AsType[*tenants.Refusal](err)
	switch {
	case errors.Is(err, errTimedOut):
		return exitTimedOut
	case refused:
		return exitRefused
	case errors.Is(err, verify.ErrDifferences):
		return exitDifferences
	case process.IsUsage(err):
		return exitUsage
	}
	return exitFailed
}

func detailedExitCode(err error) int {
	switch code := exitCode(err); {
	case code == exitUsage:
		return exitDetailedUsage
	case code == exitFailed && errors.Is(err, jobs.ErrFailedKeys):
		return exitDetailedFailedKeys
	default:
		return code
	}
}

// failure is an error as --json prints it. Gate, Tenants, Figure and Next describe a refusal, and
// Tenants also lists names that nothing knows.
type failure struct {
	Error   string        `json:"error"`
	Code    int           `json:"exit_code"`
	Gate    tenants.Gate  `json:"gate,omitempty"`
	Tenants []output.Name `json:"tenants,omitempty"`
	Figure  string        `json:"figure,omitempty"`
	Next    string        `json:"next,omitempty"`
	Result  any           `json:"result,omitempty"`
}

// fail reports err on stderr, and under --json on stdout too, and returns the exit code.
func (a *app) fail(ctx context.Context, cmd *cobra.Command, err error) int {
	if !a.running {
		err = usagef("%w\nSee `%s --help`.", err, cmd.CommandPath())
	}
	f := failure{Error: err.Error(), Code: exitCode(err), Result: a.partial}
	if a.detailedCodes {
		f.Code = detailedExitCode(err)
	}
	if ctx.Err() != nil && f.Code == exitFailed {
		f.Error = "interrupted: " + f.Error
	}
	if errors.Is(err, control.ErrNoLog) {
		f.Error += "\nIf the control table was lost, init rebuilds it from the target."
	}
	if problem, ok := errors.AsType[*tenants.UnknownError](err); ok {
		f.Error += "\n" + unknownAdvice(cmd)
		f.Tenants = output.Names(problem.Names())
	}
	refusal, refused := errors.AsType[*tenants.Refusal](err)
	if refused {
		f.Gate = refusal.Gate
		f.Tenants = output.Names(refusal.Tenants)
		f.Figure = refusal.Reason
		f.Next = refusal.Next
	}
	switch {
	case a.running && a.logFormat == "json":
		a.log.Error(f.Error, "exit_code", f.Code)
	case refused && err.Error() == refusal.Error():
		a.explain(refusal)
	default:
		a.notef("migratectl: %s", f.Error)
	}
	if a.json && !a.printed {
		_ = a.printJSON(f) // stderr has it too
	}
	return f.Code
}

func (a *app) explain(r *tenants.Refusal) {
	a.notef("migratectl: refused")
	t := output.NewTable(a.stderr)
	t.Row("  gate:", r.Gate)
	if len(r.Tenants) > 0 {
		t.Row("  tenants:", text.Some(r.Tenants))
	}
	t.Row("  found:", r.Reason)
	if r.Next != "" {
		t.Row("  next:", r.Next)
	}
	t.Flush()
}
