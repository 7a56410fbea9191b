package evidence

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
)

// cells keeps what a write would store.
type cells []control.Sum

func (c *cells) Add(column string, version, n int64) {
	if n != 0 {
		*c = append(*c, control.Sum{Column: column, Version: version, N: n})
	}
}

func (c *cells) Note(column string, version int64, value []byte) {
	*c = append(*c, control.Sum{Column: column, Version: version, Value: value})
}

func TestStoredSumsStillOpen(t *testing.T) {
	want := Tally{
		Window: 1, Unservable: Incident{2, "a range"}, Stray: Incident{3, "\xff"}, Crowded: Incident{18, "a#u#"},
		ExcludedReads: 4, ExcludedWrites: 5, ExcludedAt: time.Unix(1e9, 0).UTC(),
		Counts:    Counts{Matched: 6, Missing: 7, Extra: 8, Different: 9, Errors: 10, Unswept: 11},
		StopWrite: Traffic{Requests: 12, Failures: 13}, Stuck: []StuckRow{{Seq: 14, Key: "a#\xff", Why: "too large"}},
	}
	want.Source.Observe(time.Millisecond)
	want.Target.Observe(time.Second)
	news, who := want, subjectOf(columnOf("a\x00\xff"))
	news.first = 15
	news.switched = 16
	var stored cells
	putNews(&stored, who, &news)

	lines := []string{sumsKey(who.id.row()), carriedKey(17), intervalKey(summedSeriesPrefix, want.ExcludedAt)}
	got := Tally{Window: 1}
	for _, cell := range stored {
		lines = append(lines, fmt.Sprintf("%q@%d %d %q", cell.Column, cell.Version, cell.N, cell.Value))
		if !strings.HasPrefix(cell.Column, tallyColumns) {
			continue
		}
		name, field, err := splitColumn(cell.Column)
		if err != nil || name != who.name || got.enter(field, cell) != nil {
			t.Fatalf("column %q is of %q (%v)", cell.Column, name, err)
		}
	}
	slices.Sort(lines)
	golden.Check(t, "sums.v1.txt", []byte(strings.Join(lines, "\n")+"\n"))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("they read back as %+v", got)
	}
}

func TestAStoredPulseStillOpensAndACutOneDoesNot(t *testing.T) {
	want := pulse{step: 6, beats: []beat{
		{id: subjectOf("t:acme").id, requests: 300, failures: 2, source: []byte{80, 81}, target: []byte{90, 200}},
	}}
	stored := golden.Check(t, "pulse.v1.bin", want.encode())
	if got, err := decodePulse(stored); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
	for n := 3; n < len(stored); n++ {
		if _, err := decodePulse(stored[:n]); err == nil {
			t.Errorf("its first %d bytes open", n)
		}
	}
}

func TestAPulseIsSmallAndNeverOverstatesFailures(t *testing.T) {
	counts := map[subjectID]Counts{}
	var total, estimated int64
	for i := range int64(2000) {
		c := Counts{Requests: 1 + i%50, Failures: i % 2}
		c.Source.Observe(time.Millisecond)
		c.Target.Observe(time.Millisecond)
		counts[subjectOf(fmt.Sprint(i)).id] = c
		total += c.Requests
	}
	p := samplePulse(counts)
	for _, b := range p.beats {
		estimated += b.requests
		if c := counts[b.id]; b.failures > c.Failures || (b.failures > 0 && b.requests != c.Requests) {
			t.Errorf("%+v stands for %+v", b, c)
		}
	}
	if size := len(p.encode()); size > 700 || math.Abs(float64(estimated-total)) > float64(p.step) {
		t.Errorf("%d bytes make %d requests of %d", size, estimated, total)
	}
}
