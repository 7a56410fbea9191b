package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// figure is a measured value and the way to show it.
type figure struct {
	value float64
	text  string
}

func latency(d time.Duration) figure {
	if d < time.Millisecond {
		return figure{d.Seconds(), fmt.Sprintf("%.0f µs", d.Seconds()*1e6)}
	}
	return figure{d.Seconds(), fmt.Sprintf("%.2f ms", d.Seconds()*1e3)}
}

func amount(value float64, unit string) figure {
	return figure{value, strings.TrimSpace(fmt.Sprintf("%.0f %s", value, unit))}
}

func (f figure) of(who string) figure { return figure{f.value, who + " " + f.text} }

// bound is a target for the ratio of our figure to the other.
type bound struct {
	ratio float64
	floor bool
}

func atLeast(ratio float64) bound { return bound{ratio, true} }
func atMost(ratio float64) bound  { return bound{ratio, false} }

// noTarget is for a figure that is only shown.
var noTarget bound

func (b bound) met(ratio float64) bool {
	if b.floor {
		return ratio >= b.ratio
	}
	return ratio <= b.ratio
}

func (b bound) String() string {
	if b.floor {
		return fmt.Sprintf(">= %.2f", b.ratio)
	}
	return fmt.Sprintf("<= %.2f", b.ratio)
}

// report prints figures as they come.
type report struct {
	out    io.Writer
	judged int
	missed []string
}

func (r *report) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

func (r *report) note(format string, args ...any) { r.printf("    "+format+"\n", args...) }

// judge prints our figure beside another, and whether their ratio meets its target.
func (r *report) judge(measure string, ours, other figure, target bound) {
	ratio, verdict := ours.value/other.value, "met"
	r.printf("  %-56s %14s  %-26s %5.2fx", measure, ours.text, other.text, ratio)
	if target == noTarget {
		r.printf("  no target\n")
		return
	}
	r.judged++
	if !target.met(ratio) {
		verdict = "NOT MET"
		r.missed = append(r.missed, measure)
	}
	r.printf("  %s  %s\n", target, verdict)
}

func (r *report) table(rows [][]string) {
	w := tabwriter.NewWriter(r.out, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		_, _ = fmt.Fprintln(w, "  "+strings.Join(cells, "\t"))
	}
	_ = w.Flush() // there is nowhere else to report it
}

func (r *report) summarise() {
	if r.judged == 0 {
		return
	}
	r.printf("\n%d of %d targets met\n", r.judged-len(r.missed), r.judged)
	for _, measure := range r.missed {
		r.printf("  not met: %s\n", measure)
	}
}
