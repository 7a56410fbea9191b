package command

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/status"
)

const notKnown = "unknown"

// headline is one figure about the whole migration.
type headline struct{ Topic, Words string }

// Headlines sums a migration's progress up.
func (p phrases) Headlines(progress *status.Progress, now time.Time) []headline {
	always := []headline{{"saving", p.saving(progress.Saving)}, {"ETA", p.wholeETA(progress, now)}}
	if progress.WholeTable {
		return always
	}
	return append([]headline{{"bytes", p.bytesByStage(progress)}, {"done", p.done(progress)}}, always...)
}

func (phrases) bytesByStage(p *status.Progress) string {
	switch {
	case p.ListedAt.IsZero():
		return notKnown + ": no list of tenants is stored, which the tenants command does"
	case p.Total.Bytes == 0:
		return notKnown + ": the stored list has no sizes"
	}
	var parts []string
	for _, s := range p.Stages {
		if s.Bytes > 0 {
			parts = append(parts, size(s.Bytes)+" "+string(s.Stage))
		}
	}
	words := strings.Join(parts, ", ")
	if p.Unsized > 0 {
		words += ", and " + text.Count(p.Unsized, "tenant") + " of unknown size"
	}
	return words
}

func (p phrases) done(progress *status.Progress) string {
	done, total := progress.Done, progress.Total
	if progress.ListedAt.IsZero() {
		return text.Count(done.Tenants, "tenant") + ", of an unknown number"
	}
	words := fmt.Sprintf("%s of %s (%s)", humanize.Comma(int64(done.Tenants)), text.Count(total.Tenants, "tenant"),
		p.share(int64(done.Tenants), int64(total.Tenants)))
	if total.Bytes > 0 {
		words += fmt.Sprintf(", %s of %s (%s)", size(done.Bytes), size(total.Bytes), p.BytesDone(progress.Headway))
	}
	return words
}

func (phrases) saving(s *status.Saving) string {
	if s == nil {
		return notKnown + ": no backfill has measured it"
	}
	words := fmt.Sprintf("%s backfilled as %s", size(s.SourceBytes), size(s.TargetBytes))
	switch percent := math.Round(100 * s.Share); {
	case percent == 0:
		return "none: " + words
	case percent < 0:
		return fmt.Sprintf("none, the target is %.0f%% larger: %s", -percent, words)
	case s.ProjectedBytes > 0:
		return fmt.Sprintf("%.0f%%: %s; about %s saved in all", percent, words, size(s.ProjectedBytes))
	default:
		return fmt.Sprintf("%.0f%%: %s", percent, words)
	}
}

func (p phrases) wholeETA(progress *status.Progress, now time.Time) string {
	if progress.ETAUnknown != "" {
		return notKnown + ": " + progress.ETAUnknown
	}
	words := "the waves have nobody left to move"
	if !progress.ETA.IsZero() {
		words = p.ETA(progress.Headway, now) + " for stop-write, if the rollout runs without a break"
	}
	if progress.Parked > 0 {
		words += "; not counting " + humanize.Comma(int64(progress.Parked)) + " held, rolled back or skipped"
	}
	if progress.Unassigned > 0 {
		words += "; " + text.Count(progress.Unassigned, "tenant") + " in no wave"
	}
	return words
}

// ETA is short enough for a table.
func (p phrases) ETA(h status.Headway, now time.Time) string {
	switch {
	case h.ETAUnknown != "":
		return notKnown
	case !h.ETA.IsZero():
		return fmt.Sprintf("%s (in %s)", p.Minute(h.ETA), p.Age(h.ETA, now))
	case h.Parked > 0:
		return humanize.Comma(int64(h.Parked)) + " passed by"
	}
	return "done"
}

// Minute is [phrases.Time] for an estimate.
func (phrases) Minute(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// Size gives the bytes of some tenants, which are a lower bound while any has no size.
func (phrases) Size(h status.Headway) string {
	switch {
	case h.Unsized == 0:
		return size(h.Total.Bytes)
	case h.Total.Bytes == 0:
		return notKnown
	}
	return "at least " + size(h.Total.Bytes)
}

func (p phrases) BytesDone(h status.Headway) string { return p.share(h.Done.Bytes, h.Total.Bytes) }

func (p phrases) share(part, all int64) string {
	if all == 0 {
		return "-"
	}
	return fmt.Sprintf("%d%%", int(p.Percent(part, all)))
}

// Percent is exact for whole percentages, so that one which is then rounded down does not lose a point.
func (phrases) Percent(part, all int64) float64 { return 100 * float64(part) / float64(max(all, 1)) }

// ByStage counts some tenants at each stage that has any.
func (p phrases) ByStage(h status.Headway) string {
	var parts []string
	for _, s := range h.Stages {
		if s.Tenants > 0 {
			parts = append(parts, humanize.Comma(int64(s.Tenants))+" "+string(s.Stage))
		}
	}
	return p.Cell(strings.Join(parts, ", "))
}

func (v statusView) waves(w io.Writer) {
	if v.Progress == nil || len(v.Progress.Waves) < 2 { // the summary says all about a single one
		return
	}
	fmt.Fprintln(w)
	t := output.NewTable(w, "  WAVE", "TENANTS", "SIZE", "BYTES DONE", "ETA", "STAGES")
	for _, wave := range v.Progress.Waves {
		h := wave.Headway
		t.Row("  "+text.Show(wave.Name), humanize.Comma(int64(h.Total.Tenants)), phrase.Size(h), phrase.BytesDone(h),
			phrase.ETA(h, v.Time), phrase.ByStage(h))
	}
	t.Flush()
}
