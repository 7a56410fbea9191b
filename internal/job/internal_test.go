package job

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/jobs"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden files")

func golden[T any](t *testing.T, name string, value T) {
	t.Helper()
	path := "testdata/" + name + ".v1.json"
	data, err := encode(value)
	if err == nil && *updateGolden {
		err = os.WriteFile(path, append(data, '\n'), 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	want, err := os.ReadFile(path)
	// A stored shard may ask for another pass. That is read, and ignored.
	written := strings.Replace(strings.TrimSpace(string(want)), `"again":true,"repeats":1,`, "", 1)
	if err != nil || written != string(data) {
		t.Errorf("%s: %v; it is now written as\n%s", path, err, data)
	}
	if got, err := decode[T](control.Record{Version: "v", Value: want}); err != nil || !reflect.DeepEqual(got, value) {
		t.Errorf("%s reads as %+v, %v", path, got, err)
	}
}

func TestStoredFormats(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	counts := jobs.Counts{
		Rows: 1, Bytes: 2, Copied: 3, Deleted: 4, Matching: 5, Missing: 6, Extra: 7, Different: 8, Repaired: 9,
		InFlight: 10, AtHome: 11, Settled: 12, Excluded: 13, ExcludedCells: 14, ExcludedBytes: 15,
		Unfit: 16, Failed: 17,
	}
	note := storedNoteOf(jobs.Finding{Key: "a#\xff", Tenant: "a", Reason: "too large"}, Source)
	far := shard{ID: "1", Side: Source, Start: position{Key: "m"}, Next: position{Key: "m"}, Left: 0.25}
	golden(t, "note", note)
	golden(t, "open", opening{Idle: at})
	golden(t, "brakes", map[jobs.Kind]jobs.Brakes{
		jobs.Sweep: {Paused: true, Rate: jobs.Rate{Rows: 5, Bytes: 6}, Workers: 2},
	})
	golden(t, "plan", partition{
		Points: map[Side]text.List{Source: {"a\x00", "m"}}, Shards: []shard{far}, List: []byte("state"),
	})
	golden(t, "shard", shard{
		ID: "0", Side: list, Start: position{Index: 1},
		Next: position{Index: 2, Key: "c\x00"}, End: position{Index: 9}, Done: true,
		Left: 0.5, Counts: counts, Gave: []shard{far}, Owner: "w", Seen: at, Rate: jobs.Rate{Rows: 5},
	})
	golden(t, "head", head{
		Kind: jobs.Sweep, Mode: "no-repair", Tenants: text.List{"*", "a\xff"},
		Listed: true, State: Failed, Under: 7, Started: at, Ended: at,
		Round: 1, Prepared: true, Counts: counts, Achieved: text.List{"*"}, Notes: map[string][]storedNote{
			failedTopic: {note},
		},
	})
	golden(t, "id", Spec{
		Kind: jobs.Sweep, Mode: "no-repair", Options: jobs.Options{Tenants: []string{"a", "b"}, Keys: jobs.Keys("k")},
	}.id())

	if _, err := decode[head](control.Record{Version: "v", Value: []byte(`{"format":2}`)}); err == nil {
		t.Error("a later format was accepted")
	}
	var sum jobs.Counts
	sum.Add(counts)
	if sum != counts {
		t.Errorf("Add leaves a field out: %+v", sum)
	}
}

func TestMidpointLiesBetween(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	key := func() string {
		b := make([]byte, random.IntN(5))
		for i := range b {
			b[i] = "\x00\x01ab\xff"[random.IntN(5)]
		}
		return string(b)
	}
	for range 5000 {
		a, b := key(), key()
		mid, ok := midpoint(a, b)
		if far := strings.TrimRight(a, "\x00") < strings.TrimRight(b, "\x00"); ok != far {
			t.Fatalf("midpoint(%q, %q) = %q, %v", a, b, mid, ok)
		}
		if f := between(a, b, mid); ok && (f < 0.49 || f > 0.51) {
			t.Fatalf("%q is %v of the way from %q to %q", mid, f, a, b)
		}
	}
}

func TestPartitionStaysSmall(t *testing.T) {
	points := make([]string, 100_000)
	for i := range points {
		points[i] = fmt.Sprintf("tenant#%032d", i)
	}
	points = thin(points)
	shards := cut(Source, points, 200)
	data, err := encode(partition{Points: map[Side]text.List{Source: points}, Shards: shards})
	if err != nil || len(data) > 256<<10 || len(shards) != 200 || shards[0].Start.Key != "" || shards[199].End.Key != "" {
		t.Fatalf("%d shards in %d bytes, %v", len(shards), len(data), err)
	}
	for i := range shards[1:] {
		if shards[i].End != shards[i+1].Start {
			t.Fatalf("a gap after shard %d", i)
		}
	}
}

func TestColdTargetIsRampedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := newPacer(Spec{Kind: jobs.Backfill}, config.Default().Timing), time.Now()
		send := func(bytes int) time.Duration {
			from := time.Now()
			for range bytes >> 20 {
				p.set(false, jobs.Rate{}, 1)
				if p.wait(t.Context(), 1, 1<<20) != nil {
					t.Fatal("cancelled")
				}
			}
			return time.Since(from)
		}
		small, early := send(coldBytes), send(4*coldRate)
		time.Sleep(2*time.Minute - time.Since(began))
		if late := send(4 * coldRate); small != 0 || early < 3*time.Second || late > early/3 {
			t.Errorf("a small job waited %v; then %v at first and %v later", small, early, late)
		}
	})
}
