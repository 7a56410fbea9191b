package command

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

type rolloutResult struct {
	DryRun     bool          `json:"dry_run"`
	Goal       tenants.Stage `json:"goal"`
	Done       bool          `json:"done"`
	Waves      []waveResult  `json:"waves"`
	Unassigned []output.Name `json:"unassigned"`
	Cost       *costResult   `json:"cost,omitempty"`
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
	Later    bool          `json:"later,omitempty"`
	Cost     *costResult   `json:"cost,omitempty"`
}

// costResult is what a dry run finds that one wave costs, or all together.
type costResult struct {
	Passes  int       `json:"passes"`
	Bytes   int64     `json:"bytes"`
	Tables  float64   `json:"tables"`
	Hours   float64   `json:"hours"`
	Unsized bool      `json:"unsized,omitempty"`
	End     time.Time `json:"end,omitzero"`
}

func newCostResult(c *rollout.Cost) *costResult {
	if c == nil {
		return nil
	}
	return &costResult{
		Passes: c.Passes, Bytes: int64(c.Bytes), Tables: c.Tables, Hours: c.Hours, Unsized: c.Unsized,
		End: c.End.UTC().Truncate(time.Second),
	}
}

func newRolloutResult(r rollout.Report, dryRun bool) rolloutResult {
	res := rolloutResult{
		DryRun: dryRun, Goal: r.Goal, Done: r.Next == nil, Unassigned: output.Names(r.Unassigned), report: r,
		Cost: newCostResult(r.Cost),
	}
	for _, w := range r.Waves {
		res.Waves = append(res.Waves, waveResult{
			Name: w.Name, Tenants: output.Names(w.Tenants), Bytes: w.Bytes, Slice: w.Slice,
			Done: w.Done, Parked: output.Names(w.Parked), Everyone: w.Everyone, Later: w.Later, Cost: newCostResult(w.Cost),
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
	if later := r.laterWaves(); len(later) > 0 {
		fmt.Fprintln(w, "Left as they are, as they come after --wave:", text.Some(later))
	}
	r.renderCosts(w)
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

func (r rolloutResult) laterWaves() (names []string) {
	for _, wave := range r.Waves {
		if wave.Later {
			names = append(names, wave.Name)
		}
	}
	return names
}

func (r rolloutResult) renderCosts(w io.Writer) {
	if r.Cost == nil || r.Cost.Passes == 0 {
		return
	}
	rate := rateFlag(r.report.Rate)
	fmt.Fprintf(w, "\nScans of the source that are left before stop-write, at %s (--rate):\n", rate.String())
	arrival := "AT " + strings.ToUpper(string(r.Goal)) + " BY"
	t := output.NewTable(w, "WAVE", "PASSES", "READS", "TIMES THE TABLE", "HOURS", arrival)
	row := func(name string, c *costResult) {
		end := "-"
		if !c.End.IsZero() {
			end = phrase.Minute(c.End)
		}
		if c.Unsized {
			t.Row(name, c.Passes, notKnown, notKnown, notKnown, notKnown)
			return
		}
		t.Row(name, c.Passes, size(c.Bytes), fmt.Sprintf("%.2f", c.Tables), fmt.Sprintf("%.1f", c.Hours), end)
	}
	for _, wave := range r.Waves {
		if wave.Cost != nil {
			row(text.Show(wave.Name), wave.Cost)
		}
	}
	row("(all)", r.Cost)
	t.Flush()
	if r.Cost.Unsized {
		fmt.Fprintln(w, "The tenants command stores the sizes that are lacking.")
	}
	fmt.Fprint(w, "A sweep reads the target as well. The dates allow for soaks, pauses and working hours.\n\n")
}
