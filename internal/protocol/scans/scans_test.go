package scans

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

const sourceKey = "t{tenant}#{user:2}{period}"

func TestAKindIsRefusedJustWhenItsRangesAre(t *testing.T) {
	shapes, _ := keys.ParseShapes([]string{sourceKey})
	random := rand.New(rand.NewPCG(1, 2))
	more := func(key string) string {
		for range random.IntN(5) {
			key += string("ab#"[random.IntN(3)])
		}
		return key
	}
	refused := 0
	for _, target := range []string{
		"{user:2}{tenant}#{period}", "{tenant}#{period}#{user:2}", "{tenant}#{hash(period)%4}{user:2}{period}",
		"{hash(user)%4}{tenant}#{user:2}{period}",
	} {
		mapping, err := layout.New(layout.Spec{SourceKey: sourceKey, TargetKey: target})
		if err != nil {
			t.Fatal(err)
		}
		for range 500 {
			prefix := more([]string{"", "t", "ta#"}[random.IntN(3)])
			r := []row.Range{row.Prefix(prefix), {Start: more(prefix), End: more(prefix)}}[random.IntN(2)]
			_, want := mapping.Cover(r)
			var got error
			if fixed, many := fixedBy(shapes, 0, r); many {
				got = refusal(Kind{Key: sourceKey, Fixed: fixed}, shapes, mapping, nil)
			}
			if (got == nil) != (want == nil) {
				t.Fatalf("%s, range %q: its kind gives %v, and the layout %v", target, r, got, want)
			}
			if got != nil {
				refused++
			}
		}
	}
	if refused == 0 {
		t.Error("no range was refused")
	}
}

func TestSeeingARangeAllocatesNothing(t *testing.T) {
	r, err := NewReporter(config.Config{Key: "{tenant}#{user}#{period}"}, &control.Control{})
	if err != nil {
		t.Fatal(err)
	}
	ranges := []row.Range{row.Point("a#b#c"), row.Prefix("a#b#")}
	if n := testing.AllocsPerRun(10, func() { r.See(ranges) }); n != 0 || r.watches[0].seen.Load() != 1<<2 {
		t.Errorf("%v allocations, and the kinds %b", n, r.watches[0].seen.Load())
	}
}

func TestFormat(t *testing.T) {
	r := record{Format: recordFormat}
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	r.add(sighting{Kind: Kind{Key: sourceKey, Fixed: 1}, Service: "api", Last: at})
	shapes, _ := keys.ParseShapes([]string{sourceKey, "{rest}"})
	r.add(sighting{Kind: Kind{Key: "{rest}", Among: digest(shapes)}, Service: "api", Last: at})
	value, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "ranges.v1.json", value)
}
