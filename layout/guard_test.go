package layout_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

var kindCount atomic.Int64

// register gives each factory a new name, as the registry outlives a test.
func register(t *testing.T, f layout.Factory) string {
	t.Helper()
	name := fmt.Sprint("test-", kindCount.Add(1))
	if err := layout.Register(name, 7, f); err != nil {
		t.Fatal(err)
	}
	return name
}

func userMapping(t *testing.T, target string, build func(layout.Keys) layout.Layout) *layout.Mapping {
	t.Helper()
	kind := register(t, func(_ layout.Spec, k layout.Keys) (layout.Layout, error) { return build(k), nil })
	return newMapping(t, layout.Spec{Kind: kind, SourceKey: periods, TargetKey: target})
}

// rewriter passes a copy of the cells through a function on the way in, and reverses them on the way
// out. It ignores dst.
type rewriter struct {
	layout.Keys
	encode func([]row.Cell) []row.Cell
}

func (rewriter) Schema(s row.Schema) (row.Schema, error) { slices.Reverse(s.Families); return s, nil }

func (r rewriter) Encode(_ []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	return r.encode(source.Clone().Cells), nil
}

func (rewriter) Decode(_ []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	cells := slices.Clone(stored)
	slices.Reverse(cells)
	return cells, nil
}

func rewriting(encode func([]row.Cell) []row.Cell) func(layout.Keys) layout.Layout {
	return func(k layout.Keys) layout.Layout { return rewriter{k, encode} }
}

func upper(cells []row.Cell) []row.Cell {
	cells[0].Value = bytes.ToUpper(cells[0].Value)
	return cells
}

func TestRegisterRefuses(t *testing.T) {
	f := func(layout.Spec, layout.Keys) (layout.Layout, error) { return nil, nil }
	wantError(t, layout.Register("pack", 1, f), "built-in")
	wantError(t, layout.Register(register(t, f), 8, f), "already registered")
	wantError(t, layout.Register("", 1, f), "a name is")
	wantError(t, layout.Register("x", -1, f), "negative")
	wantError(t, layout.Register("x", 1, nil), "nil")
}

func TestFactoryFailuresAreErrors(t *testing.T) {
	for want, f := range map[string]layout.Factory{
		"panic: boom": func(layout.Spec, layout.Keys) (layout.Layout, error) { panic("boom") },
		"no layout":   func(layout.Spec, layout.Keys) (layout.Layout, error) { return nil, nil },
		"nil pointer": func(layout.Spec, layout.Keys) (layout.Layout, error) { return rewriter{}, nil },
		"bad option":  func(layout.Spec, layout.Keys) (layout.Layout, error) { return nil, errors.New("bad option") },
	} {
		wantError(t, errOf(layout.New(layout.Spec{Kind: register(t, f), SourceKey: periods})), want)
	}
}

func TestUserLayoutRoundTripIsSorted(t *testing.T) {
	kind := register(t, func(spec layout.Spec, k layout.Keys) (layout.Layout, error) {
		clear(spec.Options)
		return rewriter{k, slices.Clone[[]row.Cell]}, nil
	})
	options := map[string]string{"b": "é", "a": "1"}
	m := newMapping(t, layout.Spec{Kind: kind, SourceKey: "{k}", Options: options})
	if want := kind + ` "{k}" -> "{k}" "a"="1" "b"="\u00e9"`; m.Fingerprint() != want || m.Version() != 7 ||
		m.Builtin() || m.Native() || len(options) != 2 {
		t.Errorf("fingerprint %s, version %d", m.Fingerprint(), m.Version())
	}
	source, kept := row.Row{Key: "k", Cells: sampleCells()}, []row.Cell{{Family: "z"}}
	stored, err := m.EncodeChecked(kept, layout.Slot{Row: "k"}, source)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := m.Decode(kept, "k", stored[1:]); !row.Equal(got, append(kept, source.Cells...)) {
		t.Errorf("decoded %v, %v", got, err)
	}
	if s, err := m.Schema(row.Schema{Families: []row.Family{{Name: "a"}, {Name: "b"}}}); err != nil ||
		s.Families[0].Name != "a" {
		t.Errorf("schema %v, %v", s, err)
	}
}

// broken panics in every method that it takes from its nil Layout.
type broken struct{ layout.Layout }

func (broken) Shared() bool             { return false }
func (broken) Equal(_, _ row.Cell) bool { panic("boom") }

func TestPanicsBecomeErrors(t *testing.T) {
	m, cells := userMapping(t, "", func(layout.Keys) layout.Layout { return broken{} }), sampleCells()
	wantError(t, errOf(m.Locate("k")), "Locate: panic")
	wantError(t, errOf(m.Source(layout.Slot{})), "Source: panic")
	wantError(t, errOf(m.Cover(row.Range{})), "Cover: panic")
	wantError(t, errOf(m.Schema(row.Schema{})), "Schema: panic")
	wantError(t, errOf(m.EncodeChecked(nil, layout.Slot{}, row.Row{Cells: cells})), "Encode: panic")
	wantError(t, errOf(m.Decode(nil, "k", cells)), "Decode: panic")
	if m.Equal(cells, upper(sampleCells())) {
		t.Error("a panic in Equal counts as equal")
	}
}

func TestEncodeIsChecked(t *testing.T) {
	source := row.Row{Key: "t#a#1", Cells: sampleCells()}
	for want, encode := range map[string]func([]row.Cell) []row.Cell{
		"would not read back": upper,
		"would delete it":     func([]row.Cell) []row.Cell { return nil },
		"two cells":           func(c []row.Cell) []row.Cell { return append(c, c[0]) },
		"negative timestamp":  func(c []row.Cell) []row.Cell { c[0].Timestamp = -1; return c },
	} {
		wantError(t, errOf(userMapping(t, "", rewriting(encode)).EncodeChecked(nil, layout.Slot{}, source)), want)
	}
	shared := userMapping(t, "{tenant}#", rewriting(upper))
	wantError(t, errOf(shared.Encode(nil, layout.Slot{Row: "t#", Column: "a#1"}, source)), "outside the slot")
}

type caseless struct{ rewriter }

func (caseless) Equal(a, b row.Cell) bool { return bytes.EqualFold(a.Value, b.Value) }

func TestEqualerDecidesOnValuesOnly(t *testing.T) {
	m := userMapping(t, "", func(k layout.Keys) layout.Layout { return caseless{rewriter{k, upper}} })
	if _, err := m.EncodeChecked(nil, layout.Slot{}, row.Row{Cells: sampleCells()}); err != nil {
		t.Error(err)
	}
	later, other := sampleCells(), sampleCells()
	later[0].Timestamp++
	other[0].Value = []byte("other")
	for _, cells := range [][]row.Cell{later, other, sampleCells()[:1]} {
		if m.Equal(sampleCells(), cells) {
			t.Errorf("%v counts as equal", cells)
		}
	}
}

// folding sends keys that differ in case to one row, and covers every range twice.
type folding struct{ rewriter }

func (folding) Locate(key string) (layout.Slot, error) {
	return layout.Slot{Row: strings.ToLower(key)}, nil
}

func (folding) Cover(r row.Range) ([]row.Range, error) { return []row.Range{r, r}, nil }

func TestUserKeysAreChecked(t *testing.T) {
	m := userMapping(t, "", func(k layout.Keys) layout.Layout { return folding{rewriter{Keys: k}} })
	slot, err := m.Locate("t#a#1")
	if key, _ := m.Source(slot); err != nil || key != "t#a#1" {
		t.Errorf("read back %q, %v", key, err)
	}
	wantError(t, errOf(m.Locate("t#A#1")), "would share a slot")
	wantError(t, errOf(m.Locate("")), "target key has 0 bytes")
	wantError(t, errOf(m.Source(layout.Slot{Row: "t#A#1"})), "belongs in slot")
	wantError(t, errOf(m.Cover(row.Prefix("t#"))), "overlap")

	_, err = userMapping(t, "{period}#{user}#{tenant}", rewriting(upper)).Cover(row.Range{})
	if !errors.Is(err, layout.ErrUnordered) {
		t.Errorf("got %v, want ErrUnordered", err)
	}
}
