package evidence

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/golden"
)

func TestAStoredTallyStillOpens(t *testing.T) {
	want := Tally{
		Window: 1, Unservable: Incident{2, "a range"}, Stray: Incident{3, "\xff"}, ExcludedReads: 4, ExcludedWrites: 5,
		Counts: Counts{Matched: 6, Missing: 7, Extra: 8, Different: 9, Errors: 10, Unswept: 11, Requests: 12, Failures: 13},
	}
	want.Source.Observe(time.Millisecond)
	want.Target.Observe(time.Second)
	if got, err := decode(golden.Check(t, "tally.v1.json", encode(want))); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
}

func TestAStoredTallyWithStuckRowsStillOpens(t *testing.T) {
	want := Tally{Window: 1, Stuck: []StuckRow{
		{Seq: 3, Key: "acme#\xff", Why: "too large"},
		{Seq: 2, Key: "acme#100%", Why: "not JSON"},
	}}
	got, err := decode(golden.Check(t, "tally-stuck.v1.json", encode(want)))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
}

func TestEvidenceIsStoredUnderThePinnedKeys(t *testing.T) {
	at := time.Unix(1e9, 0)
	keys := []string{
		tallyPrefix, columnOf("acme"), tableColumn, intervalKey(seriesPrefix, at), intervalKey(sharedSeriesPrefix, at),
	}
	golden.Check(t, "keys.v1.txt", []byte(strings.Join(keys, "\n")+"\n"))
}

func TestQuantilesAreWithinABucket(t *testing.T) {
	var h Histogram
	for ms := range 1000 {
		h.Observe(time.Duration(ms+1) * time.Millisecond)
	}
	if got := h.Quantile(0.95); got < 950*time.Millisecond || got > 1040*time.Millisecond {
		t.Errorf("the p95 of 1 to 1,000 ms is %v", got)
	}
	if rest := (Counts{Source: h}).Plus(Counts{Source: h}, -1); rest.Source.Count() != 0 || h.Count() != 1000 {
		t.Errorf("a histogram less itself holds %d", rest.Source.Count())
	}
}

func TestAFewSlowReadsDoNotDecideTheLatencyRatio(t *testing.T) {
	ratio := func(fast, slow int) float64 {
		var c Counts
		for i := range fast + slow {
			c.Source.Observe(2 * time.Millisecond)
			if i < fast {
				c.Target.Observe(2 * time.Millisecond)
			} else {
				c.Target.Observe(20 * time.Millisecond)
			}
		}
		return c.latency().Ratio()
	}
	if ratio(0, 2) != 0 || ratio(5, 2) != 1 || ratio(1, 4) < 9 || ratio(90, 10) < 9 {
		t.Errorf("the ratios are %v, %v, %v and %v", ratio(0, 2), ratio(5, 2), ratio(1, 4), ratio(90, 10))
	}
}
