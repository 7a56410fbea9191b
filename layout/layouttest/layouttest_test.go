package layouttest_test

import (
	"log"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/layout/layouttest"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// flawed copies cells, and makes the one mistake that its option names.
type flawed struct {
	layout.Keys
	flaw string
}

func init() {
	err := layout.Register("flawed", 1, func(spec layout.Spec, keys layout.Keys) (layout.Layout, error) {
		return flawed{keys, spec.Options["flaw"]}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

func (f flawed) Schema(s row.Schema) (row.Schema, error) { return s, nil }
func (f flawed) Shared() bool                            { return f.flaw == "one row" }

func (f flawed) Locate(key string) (layout.Slot, error) {
	switch f.flaw {
	case "one row":
		return layout.Slot{Row: "all", Column: key}, nil
	case "one slot":
		return layout.Slot{Row: "acme#ann#1"}, nil
	}
	return f.Keys.Locate(key)
}

func (f flawed) Source(slot layout.Slot) (string, error) {
	if f.flaw == "one row" {
		return slot.Column, nil
	}
	return f.Keys.Source(slot)
}

func (f flawed) Cover(r row.Range) ([]row.Range, error) {
	switch f.flaw {
	case "short cover":
		return []row.Range{row.Prefix("acme#")}, nil
	case "one range":
		return []row.Range{{}}, nil
	}
	return f.Keys.Cover(r)
}

func (f flawed) Encode(dst []row.Cell, slot layout.Slot, source row.Row) ([]row.Cell, error) {
	for _, c := range source.Cells {
		switch f.flaw {
		case "one row":
			c.Qualifier = []byte(slot.Column)
		case "scribble":
			c.Value[0]++
		case "family":
			c.Family = "x"
		case "micros":
			c.Timestamp++
		case "latest only":
			return append(dst, c), nil
		case "panic":
			panic("oops")
		}
		dst = append(dst, c)
	}
	return dst, nil
}

func (f flawed) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	for _, c := range stored {
		switch f.flaw {
		case "one row":
			c.Qualifier = nil
		case "scribble back":
			c.Value[0]++
		}
		dst = append(dst, c)
	}
	return dst, nil
}

func fixture(l config.Layout) layouttest.Fixture {
	f := layouttest.Fixture{
		Config:   config.Config{Key: "{tenant}#{user}#{period}", Layout: l},
		Families: map[string]bigtable.Family{"d": {}},
	}
	for _, key := range []string{"globex#cy#1", "acme#ann#1", "acme#ann#2", "acme#bob#1", "acme#dee#1"} {
		f.Rows = append(f.Rows, row.Row{Key: key, Cells: []row.Cell{
			{Family: "d", Timestamp: 1000, Value: []byte("old")}, {Family: "d", Timestamp: 2000, Value: []byte(key)},
		}})
	}
	return f
}

var (
	pack   = config.Layout{Kind: "pack", Key: "{tenant}#{user}#"}
	salted = config.Layout{Key: "{hash(user)%8}#{tenant}#{user}#{period}"}
)

func TestCheckPassesSoundLayouts(t *testing.T) {
	for _, l := range []config.Layout{{}, pack, salted, {Kind: "flawed"}, {Key: "{user}#{tenant}#{period}"}} {
		if err := fixture(l).Check(); err != nil {
			t.Errorf("%+v: %v", l, err)
		}
	}
}

func TestCheckFindsFlaws(t *testing.T) {
	for flaw, want := range map[string]string{
		"one row":       `both tenant "acme" and tenant "globex"`,
		"one slot":      `row "acme#ann#2": layout flawed: Locate`,
		"short cover":   `misses row "globex#cy#1"`,
		"one range":     "Cover yields row",
		"scribble":      "Encode changed",
		"scribble back": "Decode changed",
		"family":        `no family "x"`,
		"micros":        "not a whole millisecond",
		"latest only":   `wrote d:""@1000="old", read no cell`,
		"panic":         "panic: oops",
	} {
		l := config.Layout{Kind: "flawed", Options: map[string]string{"flaw": flaw}}
		if flaw == "one range" {
			l.Key = salted.Key
		}
		if err := fixture(l).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", flaw, err, want)
		}
	}
}

func TestCheckRefusesBadFixtures(t *testing.T) {
	for want, change := range map[string]func(*layouttest.Fixture){
		"nothing to check":          func(f *layouttest.Fixture) { f.Rows = nil },
		"does not fit":              func(f *layouttest.Fixture) { f.Rows[0].Key = "acme" },
		"twice":                     func(f *layouttest.Fixture) { f.Rows[0].Key = f.Rows[1].Key },
		"the source could not hold": func(f *layouttest.Fixture) { f.Rows[0].Cells[0].Family = "x" },
		"unknown layout kind":       func(f *layouttest.Fixture) { f.Config.Layout.Kind = "nope" },
	} {
		f := fixture(pack)
		change(&f)
		if err := f.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func countRows(t *testing.T, table *bigtable.Table) (n int) {
	t.Helper()
	err := table.ReadRows(t.Context(), bigtable.PrefixRange("acme#"), func(bigtable.Row) bool {
		n++
		return true
	})
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestRunReachesEachStage(t *testing.T) {
	f := fixture(pack)
	f.Config.Exclude.Keys = []string{"{tenant}#dee#{period}"} // visible until reads switch
	var visible, packed []int
	f.Run(t, func(t *testing.T, client *bigtable.Client) {
		table := client.Open("source")
		visible, packed = append(visible, countRows(t, table)), append(packed, countRows(t, client.Open("target")))
		t.Run("on real time", func(t *testing.T) {
			mut := bigtable.NewMutation()
			mut.Set("d", "", bigtable.ServerTime, []byte("new"))
			before := time.Now().Truncate(time.Millisecond)
			if err := table.Apply(t.Context(), "acme#eve#1", mut); err != nil {
				t.Fatal(err)
			}
			if r, err := table.ReadRow(t.Context(), "acme#eve#1"); err != nil ||
				len(r["d"]) != 1 || r["d"][0].Timestamp.Time().Before(before) {
				t.Errorf("read back %v, %v", r, err)
			}
		})
	})
	if !slices.Equal(visible, []int{4, 4, 4, 3, 3, 3}) || !slices.Equal(packed, []int{0, 0, 2, 2, 2, 2}) {
		t.Errorf("by stage, the application saw %v rows and the target held %v", visible, packed)
	}
}

func TestRunTakesARealConfiguration(t *testing.T) {
	cfg, err := config.Parse([]byte(`
name: users
source: {project: prod, instance: old, table: users_v1}
target: {project: prod, instance: new, table: users_v2}
key: "{tenant}#{user}#{period}"
gates: {services: [checkout]}
`))
	if err != nil {
		t.Fatal(err)
	}
	f := fixture(config.Layout{})
	f.Config = cfg
	f.Families["n"] = bigtable.Family{
		ValueType: bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}},
	}
	f.Rows = append(f.Rows, row.Row{
		Key: "acme#sum#1", Cells: []row.Cell{{Family: "n", Value: []byte{0, 0, 0, 0, 0, 0, 0, 7}}},
	})
	var rows []int
	f.Run(t, func(t *testing.T, client *bigtable.Client) {
		rows = append(rows, countRows(t, client.Open("users_v1")))
	}, tenants.StopWrite, tenants.Finished)
	if !slices.Equal(rows, []int{5, 5}) {
		t.Errorf("the stages had %v rows", rows)
	}
}
