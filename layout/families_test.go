package layout_test

import (
	"bytes"
	"crypto/sha256"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

func packHeldAt(version string) layout.Spec {
	spec := packSpec
	spec.Options = map[string]string{"version": version}
	return spec
}

func packV2(t testing.TB, rule row.GCRule) *layout.Mapping {
	t.Helper()
	m, err := layout.New(packSpec)
	if err != nil {
		t.Fatal(err)
	}
	return m.Newest().ForSchema(ruled(rule))
}

func ruled(rule row.GCRule) row.Schema {
	return row.Schema{Families: []row.Family{{Name: "d", GC: rule}}}
}

func encodeV2(t testing.TB, m *layout.Mapping, cells []row.Cell) []row.Cell {
	t.Helper()
	stored, err := m.Encode(nil, layout.Slot{Row: "t#u#", Column: "p"}, row.Row{Key: "t#u#p", Cells: cells})
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

func decodeV2(t testing.TB, m *layout.Mapping, stored []row.Cell) []row.Cell {
	t.Helper()
	cells, err := m.Decode(nil, "t#u#p", stored)
	if err != nil {
		t.Fatal(err)
	}
	return cells
}

func TestPackChoosesItsVersion(t *testing.T) {
	open, _ := layout.New(packSpec)
	held, _ := layout.New(packHeldAt("1"))
	switch {
	case open.Version() != 1 || open.ByFamily():
		t.Error("what a layout that is built on pack stores has changed")
	case open.Newest().Version() != 2 || !open.Newest().ByFamily() || open.Newest().AtVersion(1).ByFamily():
		t.Error("pack does not have both versions")
	case open.Supports(3) || held.Supports(2) || held.Newest().Version() != 1:
		t.Error("pack takes a version that it should not")
	case held.Fingerprint() != open.Fingerprint():
		t.Error("the version is part of the fingerprint")
	}
	if _, err := layout.New(packHeldAt("3")); err == nil {
		t.Error("version 3 was accepted")
	}
}

// goldenV2 gives the cells of each file testdata/pack-v2-NAME.golden, all in family d.
func goldenV2() map[string][]row.Cell {
	return map[string][]row.Cell{
		"plain":  sampleCells()[1:3],
		"micros": sampleCells()[:4],
		"large":  largeCells(),
		"linked": sampleCells()[1:2],
	}
}

func TestGoldenValuesOfVersion2StillRead(t *testing.T) {
	for name, want := range goldenV2() {
		value, err := os.ReadFile("testdata/pack-v2-" + name + ".golden")
		if err != nil {
			t.Fatal(err)
		}
		if got, err := layout.UnpackCell(nil, row.Cell{Family: "d", Value: value}); err != nil || !row.Equal(got, want) {
			t.Errorf("%s: got %d other cells: %v", name, len(got), err)
		}
	}
}

func TestVersion2RoundTrips(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(3, 4))}
	m := packV2(t, row.GCRule{MaxAge: time.Hour})
	for i := range 200 {
		cells := randomCells(g)
		if i%10 == 0 {
			cells = append(cells, row.Cell{Family: "d", Timestamp: math.MaxInt64}, row.Cell{Family: "d", Timestamp: 1 << 62})
		}
		stored := encodeV2(t, m, cells)
		row.Sort(cells)
		if !slices.IsSortedFunc(stored, row.Compare) || !row.Equal(decodeV2(t, m, stored), cells) {
			t.Fatalf("row %d does not read back", i)
		}
	}
}

func TestVersion2RefusesADamagedValue(t *testing.T) {
	good := encodeV2(t, packV2(t, row.GCRule{}), largeCells())[0].Value
	for n := 1; n < len(good); n++ {
		flipped := slices.Clone(good)
		flipped[n] ^= 1
		for _, bad := range [][]byte{good[:n], flipped} {
			if _, err := layout.Unpack(nil, bad); err == nil {
				t.Fatalf("a value that is damaged at byte %d was read", n)
			}
		}
	}
	for want, rest := range map[string]string{
		"unknown": "\x08", "cut short": "\x04abc", "zstd": "\x01abc", "no cells": "\x00", "not a google": "\x00\x12\x7f",
	} {
		sum := sha256.Sum256([]byte(rest))
		_, err := layout.Unpack(nil, slices.Concat([]byte{2}, sum[:8], []byte(rest)))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheNewestValueStandsForItsColumn(t *testing.T) {
	m := packV2(t, row.GCRule{MaxAge: time.Millisecond})
	cells := sampleCells()[1:3]
	before := encodeV2(t, m, cells)
	cells[1].Value = []byte("8")
	after := encodeV2(t, m, cells)
	if len(after) != 2 || bytes.Equal(layout.PackedPrefix(before[0].Value), layout.PackedPrefix(after[0].Value)) {
		t.Errorf("the first of %d values does not show a change to the last", len(after))
	}
}

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func randomRule(g generator, depth int) row.GCRule {
	switch n := g.IntN(2 + depth); n {
	case 0:
		return row.GCRule{MaxAge: time.Duration(1+g.IntN(10)) * time.Hour}
	case 1:
		return row.GCRule{MaxVersions: 1 + g.IntN(5)}
	case 2:
		return row.GCRule{Intersection: []row.GCRule{randomRule(g, depth-1), randomRule(g, depth-1)}}
	}
	return row.GCRule{Union: []row.GCRule{randomRule(g, depth-1), randomRule(g, depth-1)}}
}

// history returns columns whose cells are stamped up to 12 hours before the epoch, and up to ahead hours after.
func history(g generator, ahead int) (cells []row.Cell) {
	for column := range 1 + g.IntN(4) {
		for _, minute := range g.Perm((12 + ahead) * 60)[:1+g.IntN(8)] {
			at := epoch.Add(time.Duration(minute-12*60) * time.Minute)
			cells = append(cells, row.Cell{Family: "d", Qualifier: []byte{byte(column)}, Timestamp: at.UnixMicro()})
		}
	}
	row.Sort(cells)
	return cells
}

// collected returns the cells that are left inside stored once Bigtable has collected, for a source with that rule.
func collected(t *testing.T, stored []row.Cell, rule row.GCRule, at time.Time) []row.Cell {
	m := packV2(t, rule)
	target, err := m.Schema(ruled(rule))
	if err != nil {
		t.Fatal(err)
	}
	return decodeV2(t, m, eval.Collect(nil, stored, target, at))
}

func TestBigtableCollectsNoLiveCellUnderAnyLaterRule(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(5, 6))}
	for range 1000 {
		written, later := randomRule(g, 2), randomRule(g, 2)
		cells := history(g, pick(g, 0, 100))
		stored := encodeV2(t, packV2(t, written), cells)
		at := epoch.Add(time.Duration(g.IntN(30*60)) * time.Minute)
		for _, rule := range []row.GCRule{written, later} {
			left := collected(t, stored, rule, at)
			if !row.Equal(eval.Collect(nil, left, ruled(rule), at), eval.Collect(nil, cells, ruled(rule), at)) {
				t.Fatalf("written under %+v, a cell was lost under %+v", written, rule)
			}
		}
	}
}

func TestBigtableCollectsACellWithinOneMoreMaxAge(t *testing.T) {
	const age = 5 * time.Hour
	aged := row.GCRule{MaxAge: age}
	g := generator{rand.New(rand.NewPCG(7, 8))}
	for name, c := range map[string]struct {
		rule  row.GCRule
		ahead int
	}{
		"an age":           {aged, 0},
		"in the future":    {aged, 15},
		"a union":          {row.GCRule{Union: []row.GCRule{aged, {MaxVersions: 2}}}, 15},
		"all but the last": {row.GCRule{Intersection: []row.GCRule{aged, {MaxVersions: 1}}}, 0},
		"all but three":    {row.GCRule{Intersection: []row.GCRule{aged, {MaxVersions: 3}}}, 0},
		"nested": {row.GCRule{Union: []row.GCRule{
			{MaxVersions: 6}, {Intersection: []row.GCRule{aged, {MaxVersions: 2}}},
		}}, 0},
	} {
		for range 50 {
			cells := eval.Collect(nil, history(g, c.ahead), ruled(c.rule), epoch)
			stored := encodeV2(t, packV2(t, c.rule), cells)
			at := epoch.Add(age + time.Duration(g.IntN(20*60))*time.Minute)
			left := collected(t, stored, c.rule, at)
			if !row.Equal(left, eval.Collect(nil, left, ruled(c.rule), at.Add(-age))) {
				t.Fatalf("%s: a cell is still stored, over %v after it expired", name, age)
			}
		}
	}
}
