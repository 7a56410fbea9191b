package command

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// How much a status spells out.
const (
	detailedTenants = 10 // picked tenants get every gate
	tabledTenants   = 20 // tenants get a line each without --list
	shownJobs       = 8
)

// troubleMark starts each line that somebody should look at.
const troubleMark = "! "

func markIf(trouble bool) string {
	if trouble {
		return troubleMark
	}
	return "  "
}

// statusView is a status as text. What matters most comes first, as a watch cuts off the rest.
type statusView struct {
	*cutover.Status
	// picked means that the command line chose the tenants.
	picked, list bool
	cfg          config.Config
}

func (v statusView) render(w io.Writer) {
	if v.cfg.Finished {
		v.renderFinished(w)
		return
	}
	fmt.Fprintf(w, "%s: %s -> %s (%s), log entry %d, %s\n\n",
		v.Migration, path.Base(v.Source), path.Base(v.Target), v.Layout, v.Seq, phrase.Time(v.Time))
	v.summary(w)
	detailed := !v.list && (len(v.Tenants) == 1 || (v.picked && len(v.Tenants) <= detailedTenants))
	if detailed {
		for i := range v.Tenants {
			v.tenant(w, &v.Tenants[i])
		}
	} else {
		v.groups(w)
	}
	v.jobs(w)
	v.waves(w)
	if !detailed && len(v.Tenants) > 0 && (v.list || len(v.Tenants) <= tabledTenants) {
		v.table(w)
	}
}

func (v statusView) summary(w io.Writer) {
	t := output.NewTable(w)
	if v.picked {
		t.Row("  selected", v.stages())
	} else {
		t.Row("  tenants", v.stages())
	}
	if v.Progress != nil {
		for _, line := range phrase.Headlines(v.Progress, v.Time) {
			t.Row("  "+line.Topic, line.Words)
		}
	}
	if !slices.ContainsFunc(v.Tenants, func(t status.Tenant) bool { return t.ID == tenants.Everyone }) {
		t.Row("  '*'", string(v.Everyone.Stage)+" (every tenant that the log does not name)")
	}
	t.Row("  members", phrase.Fleet(v.Members))
	t.Row("  journal", phrase.Journal(v.Journal))
	if e := v.Exclusions; e != nil {
		t.Row("  left out", strings.Join(phrase.Rules(e), ", ")+": "+phrase.LeftOut(e))
	}
	if v.Next != "" {
		t.Row("  next", v.Next)
	} else if len(v.Tenants) == 0 && !v.picked {
		t.Row("  next", suggest.Advance.Line(v.cfg, "TENANT", "--to replicate"))
	}
	t.Flush()
	if len(v.Warnings) > 0 {
		fmt.Fprintln(w)
	}
	for _, warning := range v.Warnings {
		fmt.Fprintln(w, troubleMark+output.OneLine(warning))
	}
}

func (v statusView) stages() string {
	var parts []string
	for _, s := range v.Stages {
		if s.Tenants > 0 {
			parts = append(parts, humanize.Comma(int64(s.Tenants))+" "+string(s.Stage))
		}
	}
	switch {
	case len(parts) > 0:
		return strings.Join(parts, ", ")
	case v.picked:
		return "none"
	}
	return "none has moved yet"
}

func (v statusView) groups(w io.Writer) {
	for _, g := range v.Groups {
		fmt.Fprintf(w, "\n%s%s %s at %s: %s\n", markIf(g.Condition.Trouble()), humanize.Comma(int64(g.Count)), g.Condition,
			g.Stage, phrase.Names(g.Examples, g.Count))
		if why := phrase.Why(g); why != "" {
			fmt.Fprintf(w, "    %s\n", why)
		}
		if g.Next != "" {
			fmt.Fprintf(w, "    next: %s\n", output.OneLine(g.Next))
		}
	}
}

func (v statusView) tenant(w io.Writer, t *status.Tenant) {
	fmt.Fprintf(w, "\n%s%s: %s\n", markIf(t.Condition().Trouble()), text.Show(t.ID), v.standing(t))
	if t.Note != "" {
		fmt.Fprintf(w, "    reason: %s\n", output.OneLine(t.Note))
	}
	if s := t.Shadow; s != nil {
		fmt.Fprintf(w, "    shadow reads: %s\n", phrase.Shadow(s))
		if s.TargetP95 > 0 {
			fmt.Fprintf(w, "    p95 latency: %s on the source, %s on the target\n",
				phrase.Latency(s.SourceP95), phrase.Latency(s.TargetP95))
		}
	}
	if len(t.Gates) > 0 {
		fmt.Fprintf(w, "    gates into %s:\n", t.NextStage)
		gates := output.NewTable(w)
		for _, g := range t.Gates {
			state := "      open"
			if !g.Passed {
				state = "      SHUT"
			}
			gates.Row(state, g.Name, g.Figure+"; needs "+g.Threshold)
		}
		gates.Flush()
	}
	if t.Next != "" {
		fmt.Fprintf(w, "    next: %s\n", output.OneLine(t.Next))
	}
}

func (v statusView) standing(t *status.Tenant) string {
	words := string(t.Stage)
	if !t.Since.IsZero() && t.MovingTo == "" {
		words += " for " + phrase.Age(v.Time, t.Since)
	}
	add := func(when bool, more string) {
		if when {
			words += ", " + more
		}
	}
	add(t.MovingTo != "", "moving to "+string(t.MovingTo))
	add(t.FollowsEveryone, "follows '*'")
	add(t.Held, "held")
	add(t.RolledBack, "rolled back")
	add(t.Skipped, "skipped")
	add(t.BlockedBy != "" && !t.Held, "blocked by "+string(t.BlockedBy))
	add(t.Condition() == status.Ready, "ready")
	return words
}

func (v statusView) jobs(w io.Writer) {
	open := slices.DeleteFunc(slices.Clone(v.Jobs), func(j status.Job) bool { return j.Settled() })
	if len(open) > 0 {
		fmt.Fprintln(w)
	}
	for _, j := range open[:min(len(open), shownJobs)] {
		fmt.Fprintf(w, "%s%s %s at %s: %s\n    %s\n", markIf(!j.Live() || j.Counts.Failed > 0),
			phrase.Job(j), j.State, phrase.Progress(j.Fraction), phrase.Names(j.Tenants, len(j.Tenants)), phrase.Work(j))
		for _, failed := range phrase.Failures(j) {
			fmt.Fprintf(w, "    %s\n", failed)
		}
		if !j.Live() {
			fmt.Fprintf(w, "    next: run its command again; it was last heard of %s ago\n", phrase.Age(v.Time, j.Heartbeat))
		}
	}
	if len(open) > shownJobs {
		fmt.Fprintf(w, "  and %s; --json has them all\n", text.Count(len(open)-shownJobs, "older job"))
	}
}

func (v statusView) table(w io.Writer) {
	fmt.Fprintln(w)
	rows := output.NewTable(w, "  TENANT", "STAGE", "FOR", "CONDITION", "GATE", "MATCH", "READS", "P95 SOURCE/TARGET")
	for i := range v.Tenants {
		t := &v.Tenants[i]
		rate := "-"
		reads := "-"
		latency := "-"
		if s := t.Shadow; s != nil {
			rate = phrase.Rate(s.MatchRate)
			reads = humanize.Comma(s.Compared)
			latency = phrase.Latency(s.SourceP95) + "/" + phrase.Latency(s.TargetP95)
		}
		rows.Row(markIf(t.Condition().Trouble())+text.Show(t.ID), t.Stage, phrase.Age(v.Time, t.Since), t.Condition(),
			phrase.Cell(string(t.BlockedBy)), rate, reads, latency)
	}
	rows.Flush()
}
