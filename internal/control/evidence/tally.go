package evidence

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
)

// Tally is what has been observed about one tenant.
type Tally struct {
	// Window is the tenant's ShadowSeq. Counts of an earlier window are void.
	Window int64 `json:"window,omitempty"`
	Counts

	// Unservable is the latest request that the layout could not serve from the target, and Stray
	// the latest write of a key that fits no tenant.
	Unservable Incident `json:"unservable,omitzero"`
	Stray      Incident `json:"stray,omitzero"`
	// Crowded is the latest row that was seen to be written too often for its layout.
	Crowded Incident `json:"crowded,omitzero"`
	// Stuck lists the latest few rows that could not be synced, latest first.
	Stuck []StuckRow `json:"stuck,omitempty"`
	// ExcludedReads and ExcludedWrites count requests that touched excluded data, last at ExcludedAt.
	ExcludedReads  int64     `json:"excluded_reads,omitempty"`
	ExcludedWrites int64     `json:"excluded_writes,omitempty"`
	ExcludedAt     time.Time `json:"excluded_at,omitzero"`
	// StopWrite is what the application has asked since the tenant's rows began to move home. No window voids it.
	StopWrite Traffic `json:"-"`
}

// Traffic counts requests, and those of them that the target failed.
type Traffic struct {
	// Requests may be estimated from a sample, whose errors cancel out over many tenants. Failures is exact.
	Requests int64 `json:"requests,omitempty"`
	Failures int64 `json:"failures,omitempty"`
}

// Plus returns the sum of t and o.
func (t Traffic) Plus(o Traffic) Traffic {
	return Traffic{Requests: t.Requests + o.Requests, Failures: t.Failures + o.Failures}
}

// Counts only ever grow within a window.
type Counts struct {
	// Shadow reads: those that matched, those that did not by kind, and those that failed.
	Matched   int64 `json:"matched,omitempty"`
	Missing   int64 `json:"missing,omitempty"`
	Extra     int64 `json:"extra,omitempty"`
	Different int64 `json:"different,omitempty"`
	Errors    int64 `json:"errors,omitempty"`
	// Unswept counts differences met before the sweep had proven the tenant. Backfill is allowed to
	// leave those, so they count as mismatches only until it has.
	Unswept int64 `json:"unswept,omitempty"`
	// Source and Target time the same shadow reads on each side.
	Source Histogram `json:"source,omitempty"`
	Target Histogram `json:"target,omitempty"`
	// Requests counts the application's requests at switch-read, and Failures those that the target
	// failed, whether or not the source then stood in. Only the guard's [Feed] is sure to have them.
	Requests int64 `json:"requests,omitempty"`
	Failures int64 `json:"failures,omitempty"`

	// first counts the reads that were picked as being among the tenant's first, and switched the mismatches
	// that were met at switch-read.
	first, switched int64
}

// Incident is something that a proxy met while its view of the log was at Seq.
type Incident struct {
	Seq  int64      `json:"seq"`
	What text.Bytes `json:"what"`
}

// StuckRow is a row that a proxy could not sync while its view of the log was at Seq.
type StuckRow struct {
	Seq int64      `json:"seq"`
	Key text.Bytes `json:"key"`
	Why text.Bytes `json:"why"`
}

// maxStuck is how many stuck rows a tally lists. The sweep finds the rest.
const maxStuck = 5

// AddStuck adds rows to those listed.
func (t *Tally) AddStuck(rows ...StuckRow) {
	if len(rows) == 0 {
		return
	}
	all := slices.Concat(rows, t.Stuck)
	slices.SortStableFunc(all, func(a, b StuckRow) int { return cmp.Compare(b.Seq, a.Seq) })
	t.Stuck = nil
	for _, r := range all {
		if len(t.Stuck) < maxStuck && !slices.ContainsFunc(t.Stuck, func(o StuckRow) bool { return o.Key == r.Key }) {
			t.Stuck = append(t.Stuck, r)
		}
	}
}

// Mismatched returns the shadow reads that found a difference.
func (c Counts) Mismatched() int64 { return c.Missing + c.Extra + c.Different + c.Unswept }

// Compared returns the shadow reads that got an answer from both sides.
func (c Counts) Compared() int64 { return c.Matched + c.Mismatched() }

// MatchRate counts errors against it. It is 0 when nothing has been compared, which is no rate to show.
func (c Counts) MatchRate() float64 {
	if all := c.Compared() + c.Errors; all > 0 {
		return float64(c.Matched) / float64(all)
	}
	return 0
}

// Plus returns c + sign*o.
func (c Counts) Plus(o Counts, sign int64) Counts {
	return Counts{
		Matched: c.Matched + sign*o.Matched, Missing: c.Missing + sign*o.Missing, Extra: c.Extra + sign*o.Extra,
		Different: c.Different + sign*o.Different, Errors: c.Errors + sign*o.Errors, Unswept: c.Unswept + sign*o.Unswept,
		Source: c.Source.plus(o.Source, sign), Target: c.Target.plus(o.Target, sign),
		Requests: c.Requests + sign*o.Requests, Failures: c.Failures + sign*o.Failures,
		first: c.first + sign*o.first, switched: c.switched + sign*o.switched,
	}
}

// add returns the sum of two tallies, whatever their windows.
func add(a, b Tally) Tally {
	a.Counts = a.Plus(b.Counts, 1)
	a.ExcludedReads += b.ExcludedReads
	a.ExcludedWrites += b.ExcludedWrites
	if b.ExcludedAt.After(a.ExcludedAt) {
		a.ExcludedAt = b.ExcludedAt
	}
	a.StopWrite = a.StopWrite.Plus(b.StopWrite)
	if b.Unservable.Seq > a.Unservable.Seq {
		a.Unservable = b.Unservable
	}
	a.AddStuck(b.Stuck...)
	if b.Crowded.Seq > a.Crowded.Seq {
		a.Crowded = b.Crowded
	}
	if b.Stray.Seq > a.Stray.Seq {
		a.Stray = b.Stray
	}
	return a
}

// merge returns the sum of two tallies, with only the counts of the later window.
func merge(a, b Tally) Tally {
	window := max(a.Window, b.Window)
	return add(a.in(window), b.in(window))
}

// in returns the tally as it stands in a window.
func (t Tally) in(window int64) Tally {
	if t.Window != window {
		t.Window = window
		t.Counts = Counts{}
	}
	return t
}

// hasFinding reports whether the tally holds something that must never be lost.
func (t *Tally) hasFinding() bool {
	return t.Mismatched() > 0 || t.Unservable.Seq > 0 || len(t.Stuck) > 0
}

// badKinds returns a bit for each kind of thing in the tally that may shut a gate.
func (t *Tally) badKinds() (kinds uint8) {
	counts := [...]int64{
		t.Mismatched() - t.Unswept, t.Unswept, t.Errors, t.Unservable.Seq, t.Stray.Seq, int64(len(t.Stuck)),
	}
	for i, n := range counts {
		if n > 0 {
			kinds |= 1 << i
		}
	}
	return kinds
}

// badNews returns the part of the tally that opens no gate by being counted twice.
func (t Tally) badNews() Tally {
	t.Counts = Counts{
		Missing: t.Missing, Extra: t.Extra, Different: t.Different, Unswept: t.Unswept, Errors: t.Errors,
		switched: t.switched,
	}
	t.StopWrite.Requests = 0
	return t
}

const format = 1

type stored struct {
	Format int `json:"format"`
	Tally
}

func encode(t Tally) []byte {
	data, _ := json.Marshal(stored{Format: format, Tally: t}) // numbers and escaped text cannot fail
	return data
}

func decode(data []byte) (Tally, error) {
	var s stored
	err := versioned.Unmarshal(data, &s, &s.Format, format)
	return s.Tally, err
}
