package command

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// shownKeys is how many keys of one kind a result for people lists.
const shownKeys = 20

// jobResult is what backfill, verify and reset print.
type jobResult struct {
	Job     jobs.Kind     `json:"job"`
	Tenants []output.Name `json:"tenants"`
	// Achieved lists the tenants that are now backfilled, proven or cleared.
	Achieved   []output.Name `json:"achieved"`
	DryRun     bool          `json:"dry_run"`
	Quick      bool          `json:"quick"`
	Resumed    bool          `json:"resumed"`
	Counts     jobCounts     `json:"counts"`
	FailedKeys []rowNote     `json:"failed_keys"`
	Bypassed   []rowNote     `json:"bypassed,omitempty"`
	Billed     *int64        `json:"query_bytes,omitempty"`
	Elapsed    float64       `json:"elapsed_seconds"`
	CPU        float64       `json:"cpu_seconds"`
	PeakMemory int64         `json:"peak_memory_bytes"`
	Error      string        `json:"error,omitempty"`
}

// jobCounts is [jobs.Counts] with its zeros, so that a script finds every figure.
type jobCounts struct {
	Rows          int64 `json:"rows"`
	Bytes         int64 `json:"bytes"`
	Scanned       int64 `json:"scanned"`
	ScannedBytes  int64 `json:"scanned_bytes"`
	TargetBytes   int64 `json:"target_bytes"`
	Copied        int64 `json:"copied"`
	Deleted       int64 `json:"deleted"`
	Matching      int64 `json:"matching"`
	Missing       int64 `json:"missing"`
	Extra         int64 `json:"extra"`
	Different     int64 `json:"different"`
	Repaired      int64 `json:"repaired"`
	InFlight      int64 `json:"in_flight"`
	AtHome        int64 `json:"at_home"`
	Settled       int64 `json:"settled"`
	Excluded      int64 `json:"excluded"`
	ExcludedCells int64 `json:"excluded_cells"`
	ExcludedBytes int64 `json:"excluded_bytes"`
	Unfit         int64 `json:"unfit"`
	Failed        int64 `json:"failed"`
}

type rowNote struct {
	Key    output.Name `json:"key"`
	Tenant output.Name `json:"tenant"`
	Reason string      `json:"reason"`
}

func rowNotes(notes []jobs.Finding) []rowNote {
	list := make([]rowNote, len(notes))
	for i, n := range notes {
		list[i] = rowNote{output.Name(n.Key), output.Name(n.Tenant), n.Reason}
	}
	return list
}

// report logs the closing line, and prints what came of a job that ended or stopped with failure.
func (r *jobRun) report(o jobs.Result, elapsed time.Duration, failure error) error {
	t, elapsed := r.task, elapsed.Round(time.Millisecond)
	cpu, peak := resourceUsage()
	r.a.log.Info("summary", "job", string(t.Kind),
		"rows", o.Rows, "bytes", o.Bytes, "copied", o.Copied, "deleted", o.Deleted,
		"scanned", o.Scanned, "scanned_bytes", o.ScannedBytes,
		"differences", o.Differences(), "repaired", o.Repaired, "excluded", o.Excluded, "failed", o.Failed,
		"elapsed", elapsed, "cpu", cpu.Round(time.Millisecond), "peak_memory_bytes", peak)
	res := jobResult{
		Job: t.Kind, Tenants: output.Names(t.Tenants), Achieved: output.Names(task.Achieved(o)),
		DryRun: t.DryRun, Quick: t.Quick(), Resumed: o.Resumed, Counts: jobCounts(o.Counts),
		FailedKeys: rowNotes(o.FailedKeys), Bypassed: rowNotes(o.Bypassed), Billed: r.billed,
		Elapsed: elapsed.Seconds(), CPU: cpu.Seconds(), PeakMemory: peak,
	}
	if failure != nil {
		res.Error = failure.Error()
	}
	return r.a.print(res, func(w io.Writer) {
		if o.Ran && r.billed == nil {
			r.printCounts(w, o.Counts)
			r.found.print(w, o.Differences(), r.out)
			printNotes(w, "Failed keys, which the same command retries:", o.FailedKeys, o.Failed)
			printNotes(w, "Changed behind the proxy:", o.Bypassed, int64(len(o.Bypassed)))
			fmt.Fprintf(w, "This process took %v, with %v of CPU and at most %s of memory.\n",
				elapsed, cpu.Round(time.Millisecond), size(peak))
		}
		r.printVerdict(w, o, failure)
	})
}

func (r *jobRun) printCounts(w io.Writer, c jobs.Counts) {
	would := ""
	if r.task.DryRun {
		would = "would be "
	}
	var parts []string
	add := func(always bool, n int64, what string) {
		if always || n > 0 {
			parts = append(parts, humanize.Comma(n)+" "+what)
		}
	}
	sweep := r.task.Kind == jobs.Sweep
	add(r.task.Kind == jobs.Backfill, c.Copied, would+"copied")
	add(r.task.Kind == jobs.Reset, c.Deleted, would+"deleted")
	add(sweep, c.Matching, "matching")
	add(sweep, c.Missing, "missing")
	add(sweep, c.Extra, "extra")
	add(sweep, c.Different, "different")
	add(sweep, c.Repaired, "repaired")
	add(false, c.InFlight, "being written")
	add(false, c.AtHome, "at home in the target")
	add(true, c.Failed, "failed")
	read := text.Count(c.Rows, "row")
	if c.Bytes > 0 {
		read += " (" + size(c.Bytes) + ")"
	}
	fmt.Fprintf(w, "Read %s: %s.\n", read, strings.Join(parts, ", "))
	if c.Scanned > 0 {
		fmt.Fprintf(w, "Bigtable scanned %s (%s) for that.\n", text.Count(c.Scanned, "row"), size(c.ScannedBytes))
	}
	if c.Excluded > 0 || c.ExcludedCells > 0 {
		fmt.Fprintf(w, "Excluded %s, and in all %s (%s).\n",
			text.Count(c.Excluded, "whole row"), text.Count(c.ExcludedCells, "cell"), size(c.ExcludedBytes))
	}
	if c.Unfit > 0 {
		fmt.Fprintf(w, "Left in the source: %s that the template %q does not fit.\n",
			text.Count(c.Unfit, "key"), r.cfg.KeyText())
	}
}

func printNotes(w io.Writer, title string, notes []jobs.Finding, total int64) {
	if len(notes) == 0 {
		return
	}
	fmt.Fprintln(w, title)
	t := output.NewTable(w)
	for _, n := range notes[:min(len(notes), shownKeys)] {
		t.Row("  "+text.Show(n.Key), n.Reason)
	}
	t.Flush()
	if total > shownKeys {
		fmt.Fprintf(w, "  and %s more; --json lists up to %s\n",
			humanize.Comma(total-shownKeys), humanize.Comma(job.MaxListed))
	}
}

// printProofs says which tenants a full sweep has proven, and which of them must be swept again.
func (r *jobRun) printProofs(w io.Writer, o jobs.Result) {
	if len(o.Proven) > 0 {
		fmt.Fprintf(w, "Proven: %s.\n", text.Some(o.Proven))
	}
	if len(r.soaking) > 0 {
		fmt.Fprintf(w, "Stop-write needs another sweep of %s, begun after the final soak. To wait for that: %s\n",
			text.Some(r.soaking), suggest.Wait.For(r.cfg, r.soaking, "--final-soak"))
	}
	var bypassed []string
	for _, note := range o.Bypassed {
		bypassed = append(bypassed, note.Tenant)
	}
	if len(bypassed) > 0 {
		fmt.Fprintf(w, "Not proven: %s. Find what writes without the proxy and stop it, then: %s\n",
			text.Some(bypassed), suggest.Status.For(r.cfg, bypassed))
	}
}

// printVerdict says what the run counts for, and what comes next.
func (r *jobRun) printVerdict(w io.Writer, o jobs.Result, failure error) {
	t := r.task
	switch {
	case len(t.Tenants) == 0:
		fmt.Fprintln(w, "No tenant was selected.")
	case t.DryRun && r.billed != nil && o.Ran:
		fmt.Fprintf(w, "Dry run: --keys-query would bill %s (the cap is %s a query). It was not run, so no rows were read.\n",
			size(*r.billed), &r.maxBilled)
	case t.DryRun && o.Ran:
		fmt.Fprintln(w, "Dry run: nothing was written.")
	case exitCode(failure) == exitRefused: // the refusal says what comes next
	case failure != nil && !task.ReachedEnd(failure) && !errors.As(failure, new(*tenants.UnknownError)):
		fmt.Fprintln(w, "Unfinished. The same command resumes from the last checkpoint.")
	case t.Quick():
		fmt.Fprintf(w, "This was a quick check, which proves nothing. For a proof: %s\n",
			suggest.Verify.For(r.cfg, t.Tenants))
	case t.NoRepair:
		fmt.Fprintf(w, "Nothing was repaired or proven. For both: %s\n", suggest.Verify.For(r.cfg, t.Tenants))
	case t.Kind == jobs.Sweep:
		r.printProofs(w, o)
	case len(o.Complete) == 0:
	case t.Kind == jobs.Reset:
		fmt.Fprintf(w, "Cleared from the target: %s.\n", text.Some(o.Complete))
	default:
		verb := "Backfilled"
		if !o.Ran {
			verb = "Already backfilled"
		}
		fmt.Fprintf(w, "%s: %s. Next: %s\n", verb, text.Some(o.Complete),
			suggest.Advance.For(r.cfg, o.Complete, "--to", "verify"))
	}
}
