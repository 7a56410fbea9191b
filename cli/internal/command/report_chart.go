package command

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/status"
)

// The most samples in a chart, and the plot's edges within the template's viewBox.
const (
	chartSamples                             = 120
	plotLeft, plotRight, plotTop, plotBottom = 56.0, 468.0, 10.0, 130.0
)

// reportChart is a chart over time, in SVG coordinates.
type reportChart struct {
	Lines          []chartLine
	Values, Times  []chartMark
	Alarms         []chartMark
	samples        []status.Sample
	lowest, height float64
}

type chartLine struct{ Class, Path string }

type chartMark struct {
	X, Y  float64
	Label string
}

// newReportChart lays out axes that reach from lowest to highest.
func newReportChart(samples []status.Sample, lowest, highest float64, unit string) *reportChart {
	c := &reportChart{samples: samples, lowest: lowest, height: highest - lowest}
	for _, v := range []float64{lowest, (lowest + highest) / 2, highest} {
		c.Values = append(c.Values, chartMark{X: plotLeft, Y: c.y(v), Label: humanize.Ftoa(v) + unit})
	}
	first, span := samples[0].Time, c.span()
	format := "Jan 2 15:04"
	if span < 10*time.Minute {
		format = "15:04:05"
	}
	for _, t := range slices.Compact([]time.Time{first, first.Add(span / 2), first.Add(span)}) {
		c.Times = append(c.Times, chartMark{X: c.x(t), Label: t.UTC().Format(format)})
	}
	return c
}

func (c *reportChart) span() time.Duration {
	return c.samples[len(c.samples)-1].Time.Sub(c.samples[0].Time)
}

func (c *reportChart) x(t time.Time) float64 {
	share := 0.5
	if c.span() > 0 {
		share = float64(t.Sub(c.samples[0].Time)) / float64(c.span())
	}
	return math.Round(plotLeft + share*(plotRight-plotLeft))
}

func (c *reportChart) y(v float64) float64 {
	return math.Round(plotBottom - (v-c.lowest)/c.height*(plotBottom-plotTop))
}

// plot adds a line. It breaks where nothing was measured, and a lone sample is a dot.
func (c *reportChart) plot(class string, value func(status.Sample) (v float64, measured bool)) {
	steps := []time.Duration{0}
	for i := 1; i < len(c.samples); i++ {
		steps = append(steps, c.samples[i].Time.Sub(c.samples[i-1].Time))
	}
	usual := slices.Sorted(slices.Values(steps))[len(steps)/2]
	var path strings.Builder
	drawing := false
	for i, s := range c.samples {
		v, measured := value(s)
		if measured && (!drawing || steps[i] > 3*usual) {
			fmt.Fprintf(&path, "M%g %gh0", c.x(s.Time), c.y(v))
		} else if measured {
			fmt.Fprintf(&path, "L%g %g", c.x(s.Time), c.y(v))
		}
		drawing = measured
	}
	c.Lines = append(c.Lines, chartLine{Class: class, Path: path.String()})
}

// roundUpScale returns the least of 1, 2 or 5 times a power of ten that is at least v.
func roundUpScale(v float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(v)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*unit >= v {
			return factor * unit
		}
	}
	return 10 * unit
}

// matchRateChart leaves out the differences met before a sweep, as the gates do after it.
func matchRateChart(samples []status.Sample) *reportChart {
	if len(samples) == 0 {
		return nil
	}
	rate := func(s status.Sample) (float64, bool) {
		reads := s.Compared + s.Errors - s.Unswept
		return 100 * float64(s.Compared-s.Mismatched) / float64(max(1, reads)), reads > 0
	}
	shortfall := 0.1
	for _, s := range samples {
		if v, measured := rate(s); measured {
			shortfall = max(shortfall, 100-v)
		}
	}
	c := newReportChart(samples, 100-roundUpScale(shortfall), 100, "%")
	c.plot("rate", rate)
	for _, s := range samples {
		if v, _ := rate(s); s.Unexplained()+s.Errors > 0 {
			label := fmt.Sprintf("%s: %d mismatched, %s", phrase.Time(s.Time), s.Unexplained(), text.Count(s.Errors, "error"))
			c.Alarms = append(c.Alarms, chartMark{X: c.x(s.Time), Y: c.y(v), Label: label})
		}
	}
	return c
}

func latencyChart(samples []status.Sample) *reportChart {
	var slowest time.Duration
	for _, s := range samples {
		slowest = max(slowest, s.SourceP95, s.TargetP95)
	}
	if slowest == 0 {
		return nil
	}
	millis := func(d time.Duration) (float64, bool) { return 1000 * d.Seconds(), d > 0 }
	highest, _ := millis(slowest)
	c := newReportChart(samples, 0, roundUpScale(highest), "ms")
	c.plot("source", func(s status.Sample) (float64, bool) { return millis(s.SourceP95) })
	c.plot("target", func(s status.Sample) (float64, bool) { return millis(s.TargetP95) })
	return c
}
