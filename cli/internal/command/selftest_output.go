package command

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/selftest"
)

// selftestPlan is what a test will create.
type selftestPlan struct {
	ID       string   `json:"id"`
	Instance string   `json:"instance"`
	Emulator bool     `json:"emulator"`
	Tables   []string `json:"tables"`
	Shared   string   `json:"shared_table,omitempty"`
}

func (p selftestPlan) render(w io.Writer) {
	fmt.Fprintf(w, "selftest will create and then remove %s in %s:\n", text.Count(len(p.Tables), "table"), p.Instance)
	for _, id := range p.Tables {
		fmt.Fprintln(w, " ", id)
	}
	if p.Shared != "" {
		fmt.Fprintf(w, "It will also add and remove rows of its own in %s, which all migrations share.\n", p.Shared)
		fmt.Fprintln(w, "That table is created if need be, and stays.")
	}
	fmt.Fprintf(w, "If selftest is killed, run it with --clean %s to remove what it left.\n", p.ID)
}

type selftestResult struct {
	selftestPlan
	OK        bool            `json:"ok"`
	Checks    []selftestCheck `json:"checks"`
	Leftovers []string        `json:"leftovers"`
	Seconds   float64         `json:"seconds"`
}

type selftestCheck struct {
	Kind     selftest.Kind    `json:"kind"`
	Name     string           `json:"name"`
	About    string           `json:"about"`
	Status   selftest.Status  `json:"status"`
	Detail   string           `json:"detail,omitempty"`
	Requests int              `json:"requests,omitempty"`
	Timings  []selftestTiming `json:"timings,omitempty"`
}

type selftestTiming struct {
	Name     string  `json:"name"`
	Requests int     `json:"requests"`
	Median   float64 `json:"median_seconds"`
	P95      float64 `json:"p95_seconds"`
}

func newSelftestResult(plan selftestPlan, report selftest.Report, ok bool) selftestResult {
	result := selftestResult{
		selftestPlan: plan, OK: ok, Checks: []selftestCheck{},
		Leftovers: append([]string{}, report.Leftovers...), Seconds: report.Elapsed.Seconds(),
	}
	for _, res := range report.Results {
		check := selftestCheck{
			Kind: res.Kind, Name: res.Name, About: res.About,
			Status: res.Status, Detail: res.Detail, Requests: res.Requests,
		}
		for _, t := range res.Timings {
			timing := selftestTiming{t.Name, t.Requests, t.Median.Seconds(), t.P95.Seconds()}
			check.Timings = append(check.Timings, timing)
		}
		result.Checks = append(result.Checks, check)
	}
	return result
}

// renderSelftestLine has columns of fixed widths, as each line is printed when its check ends.
func renderSelftestLine(w io.Writer, res selftest.Result) {
	words := res.Detail
	if res.Status == selftest.OK {
		words = describeSelftestResult(res)
	}
	fmt.Fprintf(w, "%-7s  %-19s  %s\n", res.Status, res.Name, output.OneLine(words))
}

func describeSelftestResult(res selftest.Result) string {
	var timings, notes []string
	for _, t := range res.Timings {
		timings = append(timings, fmt.Sprintf("%s %s (p95 %s)", t.Name, milliseconds(t.Median), milliseconds(t.P95)))
	}
	if res.Requests > 0 {
		notes = append(notes, text.Count(res.Requests, "request"))
	}
	if res.Detail != "" {
		notes = append(notes, res.Detail)
	}
	switch {
	case len(timings) > 0:
		return strings.Join(append([]string{"median " + strings.Join(timings, ", ")}, notes...), "; ")
	case len(notes) > 0:
		return res.About + " (" + strings.Join(notes, ", ") + ")"
	}
	return res.About
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

func (r selftestResult) renderSummary(w io.Writer) {
	counts := map[selftest.Status]int{}
	for _, check := range r.Checks {
		counts[check.Status]++
	}
	fmt.Fprintf(w, "\n%s in %.1f s: %d ok, %s, %d failed, %d skipped.\n", text.Count(len(r.Checks), "check"), r.Seconds,
		counts[selftest.OK], text.Count(counts[selftest.Warning], "warning"),
		counts[selftest.Failed], counts[selftest.Skipped])
	if len(r.Leftovers) == 0 {
		fmt.Fprintln(w, "The scratch tables are removed.")
	}
	if r.Emulator {
		fmt.Fprintln(w, "This was an emulator, so it says nothing of Bigtable itself.")
	}
}
