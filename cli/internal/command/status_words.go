package command

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// phrases are the words that status, members and the report share. Users' bytes in them are escaped.
type phrases struct{}

var phrase phrases

// Age rounds to the largest unit that leaves a useful figure.
func (phrases) Age(now, then time.Time) string {
	switch d := max(0, now.Sub(then)); {
	case then.IsZero():
		return "-"
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}

func (phrases) Time(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// Rate shows a match rate as the gates do.
func (phrases) Rate(rate float64) string { return overview.Percent(rate) }

func (phrases) Latency(d time.Duration) string {
	return humanize.Ftoa(math.Round(d.Seconds()*1e5)/100) + "ms"
}

// Names shows the first few names, of count in all.
func (phrases) Names(names []string, count int) string {
	names = names[:min(len(names), 5)]
	if count > len(names) {
		return text.Some(names) + " and " + humanize.Comma(int64(count-len(names))) + " more"
	}
	return text.Some(names)
}

func (p phrases) Shadow(s *status.Shadow) string {
	words := fmt.Sprintf("%s match: %s compared, %s mismatched",
		p.Rate(s.MatchRate), humanize.Comma(s.Compared), humanize.Comma(s.Mismatched))
	var kinds []string
	for i, n := range []int64{s.Missing, s.Extra, s.Different, s.Unswept} {
		if n > 0 {
			kinds = append(kinds, humanize.Comma(n)+" "+[]string{"missing", "extra", "different", "before the sweep"}[i])
		}
	}
	if len(kinds) > 0 {
		words += " (" + strings.Join(kinds, ", ") + ")"
	}
	return words + ", " + text.Count(s.Errors, "error")
}

// Why says what holds a group up.
func (p phrases) Why(g status.Group) string {
	var parts []string
	if g.Condition == status.Mismatched && (g.Gate == nil || g.Gate.Name != tenants.GateMatchRate) {
		parts = append(parts, p.Shadow(g.Shadow))
	}
	if g.Note != "" && (g.Gate == nil || g.Gate.Name != tenants.GateHold) {
		parts = append(parts, "reason: "+output.OneLine(g.Note))
	}
	if g.Gate != nil {
		parts = append(parts, fmt.Sprintf("%s: %s, needs %s", g.Gate.Name, output.OneLine(g.Gate.Figure), g.Gate.Threshold))
	}
	return strings.Join(parts, "; ")
}

func (phrases) Fleet(members []status.Member) string {
	proxies, workers := map[status.Health]int{}, 0
	for _, m := range members {
		if m.Role == tenants.Proxy {
			proxies[m.Health]++
		} else if m.Health != status.Silent && m.Health != status.Leaving {
			workers++
		}
	}
	words := text.Count(proxies[status.Live], "live proxy")
	for _, health := range []status.Health{status.Leaving, status.Silent, status.Outdated} {
		if n := proxies[health]; n > 0 {
			words += fmt.Sprintf(", %d %s", n, health)
		}
	}
	if workers > 0 {
		words += ", " + text.Count(workers, "job worker")
	}
	return words
}

func (phrases) Journal(j status.Journal) string {
	switch {
	case j.Error != "":
		return "unreadable"
	case j.Capped:
		return "at least " + text.Count(j.Rows, "row") + " to repair"
	case j.Rows > 0:
		return text.Count(j.Rows, "row") + " to repair"
	}
	return "empty"
}

func (phrases) Job(j status.Job) string {
	if j.Mode != "" {
		return string(j.Kind) + " (" + j.Mode + ")"
	}
	return string(j.Kind)
}

// Progress rounds down, so that only the end shows as 100%.
func (phrases) Progress(fraction float64) string { return fmt.Sprintf("%d%%", int(100*fraction)) }

// Failures gives the first few keys that a job failed, each with its reason.
func (phrases) Failures(j status.Job) (lines []string) {
	for _, failed := range j.FailedKeys[:min(len(j.FailedKeys), 3)] {
		lines = append(lines, text.Show(failed.Key)+": "+output.OneLine(failed.Reason))
	}
	return lines
}

// Work gives a job's figures, and its brakes while they matter.
func (phrases) Work(j status.Job) string {
	parts := []string{text.Count(j.Counts.Rows, "row"), humanize.Bytes(uint64(max(0, j.Counts.Bytes)))}
	add := func(when bool, words string) {
		if when {
			parts = append(parts, words)
		}
	}
	add(j.Counts.Differences() > 0, humanize.Comma(j.Counts.Differences())+" differed")
	add(j.Counts.Repaired > 0, humanize.Comma(j.Counts.Repaired)+" repaired")
	add(j.Counts.Unfit > 0, humanize.Comma(j.Counts.Unfit)+" of no tenant")
	add(j.Counts.Failed > 0, humanize.Comma(j.Counts.Failed)+" failed")
	if b := j.Brakes; !j.Settled() {
		add(b.Rate.Rows > 0, "at most "+humanize.Commaf(b.Rate.Rows)+" rows/s")
		add(b.Rate.Bytes > 0, "at most "+humanize.Bytes(uint64(b.Rate.Bytes))+"/s")
		add(b.Workers > 0, "at most "+text.Count(b.Workers, "worker"))
	}
	return strings.Join(parts, ", ")
}

func (p phrases) Rules(e *status.Exclusions) (rules []string) {
	for i, names := range [][]string{e.Families, e.Columns, e.Keys} {
		for _, name := range names {
			rules = append(rules, []string{"family ", "column ", "keys "}[i]+text.Show(name))
		}
	}
	if !e.Before.IsZero() {
		rules = append(rules, "cells before "+p.Time(e.Before))
	}
	return rules
}

func (phrases) LeftOut(e *status.Exclusions) string {
	return fmt.Sprintf("%s (%s), including %s", text.Count(e.Cells, "cell"), humanize.Bytes(uint64(max(0, e.Bytes))),
		text.Count(e.Rows, "whole row"))
}

// Cell fills an empty cell of a table.
func (phrases) Cell(s string) string { return cmp.Or(s, "-") }
