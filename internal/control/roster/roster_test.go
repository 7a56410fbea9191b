package roster_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

func TestStoredFormat(t *testing.T) {
	golden, err := os.ReadFile("testdata/roster-1.json")
	if err != nil {
		t.Fatal(err)
	}
	want := &roster.Roster{
		Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Method: "a file",
		Tenants: []roster.Tenant{{}, {Name: "a\x00\xff\"", Bytes: 7}, {Name: "acme", Bytes: 5e9}},
	}
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		c := b.Control()
		b.Must(roster.Save(b.Ctx, c, want))
		rec, err := c.Get(b.Ctx, "roster")
		b.Must(err)
		if string(rec.Value) != string(golden) {
			t.Errorf("stored as %s", rec.Value)
		}
		got, err := roster.Load(b.Ctx, c)
		b.Must(err)
		if !cmp.Equal(got, want) {
			t.Error(cmp.Diff(want, got))
		}
		bad := map[string]string{
			`{"format":2,"names":{}}`: "upgrade", `{"format":1,"names":["a"]}`: "malformed", `{`: "JSON",
		}
		for value, want := range bad {
			rec, err = c.Swap(b.Ctx, rec, []byte(value))
			b.Must(err)
			if _, err := roster.Load(b.Ctx, c); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v", value, err)
			}
		}
	})
}

func TestPlaceNeverChanges(t *testing.T) {
	got := fmt.Sprintf("%.6f %.6f", roster.Place("users", "acme"), roster.Place("orders", "acme"))
	if got != "52.347992 38.999938" {
		t.Errorf("got %s", got)
	}
}

func wantSize(t *testing.T, r *roster.Roster, name string, want, tolerance float64) {
	t.Helper()
	if got, ok := r.Size(name); !ok || math.Abs(float64(got)-want) > tolerance*want {
		t.Errorf("%q has %d bytes (listed: %v), want about %.0f", name, got, ok, want)
	}
}

// rowBytes is the size of a row that Fill writes: its key, the same again as its value, a column and a timestamp.
func rowBytes(tenant string) float64 { return float64(2*len(tenant+"#u0000#p00") + 2 + 8) }

func TestSkipScanReadsLittleOfALargeTenant(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		small := []string{"", "a", "a!", "big!", "big$", "z\xff"}
		b.Fill(3, 1, append(small, "*")...)
		b.Fill(600, 10, "big")
		b.Fill(150, 10, "mid")
		b.Set(b.Table(testbed.Source), "unfit", "x")
		before := b.Server.Stats(testbed.Source).RowsRead
		r, err := roster.Discover(b.Ctx, b.Config, roster.Options{})
		b.Must(err)
		if want := slices.Sorted(slices.Values(append(small, "big", "mid"))); !slices.Equal(r.Names(), want) ||
			!strings.Contains(r.Method, "skip-scan") {
			t.Errorf("found %q by %s", r.Names(), r.Method)
		}
		if read := b.Server.Stats(testbed.Source).RowsRead - before; read > 2500 {
			t.Errorf("read %d of 7,500 rows", read)
		}
		for _, name := range small {
			wantSize(t, r, name, 3*rowBytes(name), 0)
		}
		wantSize(t, r, "big", 6000*rowBytes("big"), 0.15)
		wantSize(t, r, "mid", 1500*rowBytes("mid"), 0.4)

		r, err = roster.Discover(b.Ctx, b.Config, roster.Options{
			Origin: "a list", Listed: []roster.Tenant{{Name: "a"}, {Name: "gone"}, {Name: "big", Bytes: 9}},
		})
		b.Must(err)
		want := []roster.Tenant{{Name: "a", Bytes: int64(3 * rowBytes("a"))}, {Name: "big", Bytes: 9}, {Name: "gone"}}
		if !slices.Equal(r.Tenants, want) {
			t.Errorf("got %v, want %v", r.Tenants, want)
		}
	})
}

func TestTenantInsideTheKey(t *testing.T) {
	opts := testbed.Options{
		Configure: func(c *config.Config) { c.Key, c.Layout.Key = "{id}#u{user}#{tenant}", "{id}#u{user}#{tenant}" },
	}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1000, 1, "x")
		b.Fill(1000, 2, "y")
		for sample, method := range map[float64]string{0: "every key", 0.5: "50% sample"} {
			r, err := roster.Discover(b.Ctx, b.Config, roster.Options{Sample: sample})
			b.Must(err)
			if len(r.Tenants) != 2 || !strings.Contains(r.Method, method) {
				t.Errorf("found %q by %s", r.Names(), r.Method)
			}
			wantSize(t, r, "p00", 2000*rowBytes("x"), 0.01+sample/2)
			wantSize(t, r, "p01", 1000*rowBytes("x"), 0.01+sample/2)
		}
	})
}

func TestDiscoveryInPassing(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		r, stored, err := roster.LoadOrDiscover(b.Ctx, b.Control(), nil)
		b.Must(err)
		if stored || len(r.Tenants) != 1 {
			t.Fatalf("got %+v", r)
		}
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Source, Method: "ReadRows"}, Latency: 20 * time.Second,
		})
		if _, _, err := roster.LoadOrDiscover(b.Ctx, b.Control(), nil); !errors.Is(err, roster.ErrCostly) {
			t.Errorf("got %v", err)
		}
		b.Must(roster.Save(b.Ctx, b.Control(), r))
		_, stored, err = roster.LoadOrDiscover(b.Ctx, b.Control(), nil)
		if err != nil || !stored {
			t.Errorf("stored: %v, error: %v", stored, err)
		}
	})
}

func BenchmarkLoad100000(b *testing.B) {
	bed, r := testbed.Listen(b, testbed.Options{}), &roster.Roster{}
	for i := range 100_000 {
		r.Tenants = append(r.Tenants, roster.Tenant{Name: fmt.Sprintf("tenant-%029d", i), Bytes: int64(i) << 10})
	}
	c := bed.Control()
	bed.Must(roster.Save(bed.Ctx, c, r))
	for b.Loop() {
		if got, err := roster.Load(bed.Ctx, c); err != nil || len(got.Tenants) != len(r.Tenants) {
			b.Fatal(err)
		}
	}
}
