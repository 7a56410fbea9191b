package layout_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

var packSpec = layout.Spec{Kind: "pack", SourceKey: periods, TargetKey: "{tenant}#{user}#"}

func newMapping(t testing.TB, spec layout.Spec) *layout.Mapping {
	t.Helper()
	m, err := layout.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestNewRefuses(t *testing.T) {
	for want, spec := range map[string]layout.Spec{
		"this program has copy,":  {Kind: "zip", SourceKey: periods},
		"takes no options":        {Kind: "copy", SourceKey: periods, Options: map[string]string{"level": "3"}},
		"needs a target key":      {Kind: "pack", SourceKey: periods},
		"drops a field":           {Kind: "copy", SourceKey: periods, TargetKey: "{tenant}#{user}"},
		"must hold {tenant}":      {Kind: "pack", SourceKey: periods, TargetKey: "{user}#"},
		"has {day}, which source": {Kind: "pack", SourceKey: periods, TargetKey: "{tenant}#{day}"},
		"no value fits both":      {SourceKey: "{a:2}", TargetKey: "{a:3}"},
		"may have a salt":         {SourceKey: "{hash(a)%2}{a}"},
		"source key template":     {SourceKey: "{a"},
		"target key template":     {SourceKey: "{a}", TargetKey: "{a"},
	} {
		wantError(t, errOf(layout.New(spec)), want)
	}
}

func TestMappingDescribesItself(t *testing.T) {
	for _, c := range []struct {
		spec                     layout.Spec
		fingerprint              string
		native, identity, shared bool
	}{
		{layout.Spec{SourceKey: "{a}#{b}"}, `copy "{a}#{b}" -> "{a}#{b}"`, true, true, false},
		{layout.Spec{
			Kind: "copy", SourceKey: "{a}#{b}", TargetKey: `{a}\x23{b}`,
		}, `copy "{a}#{b}" -> "{a}#{b}"`, true, true, false},
		{layout.Spec{
			Kind: "copy", SourceKey: "{a}#{b}", TargetKey: "{b}#{a}",
		}, `copy "{a}#{b}" -> "{b}#{a}"`, true, false, false},
		{layout.Spec{
			Kind: "pack", SourceKey: "{a}#{b}", TargetKey: "{a}#{b}",
		}, `pack "{a}#{b}" -> "{a}#{b}"`, false, false, false},
		{layout.Spec{Kind: "pack", SourceKey: "{a}#{b}", TargetKey: "{a}#"}, `pack "{a}#{b}" -> "{a}#"`, false, false, true},
	} {
		m := newMapping(t, c.spec)
		if m.Fingerprint() != c.fingerprint || m.Native() != c.native || m.Identity() != c.identity ||
			m.Shared() != c.shared || !m.Builtin() || m.Version() != 1 {
			t.Errorf("%+v: fingerprint %s, native %v, identity %v, shared %v",
				c.spec, m.Fingerprint(), m.Native(), m.Identity(), m.Shared())
		}
		source, kept := row.Row{Key: "x#y", Cells: sampleCells()}, []row.Cell{{Family: "z"}}
		slot, _ := m.Locate(source.Key)
		stored, err := m.EncodeChecked(kept, slot, source)
		if err != nil || stored[0].Family != "z" {
			t.Fatalf("%+v: %v", c.spec, err)
		}
		decoded, err := m.Decode(kept, source.Key, stored[1:])
		if err != nil || decoded[0].Family != "z" || !m.Equal(source.Cells, decoded[1:]) ||
			m.Equal(source.Cells, decoded[2:]) {
			t.Errorf("%+v: read back %v, %v", c.spec, decoded, err)
		}
	}
}

// Slots are stored, so these must never change.
func TestSlotsArePinned(t *testing.T) {
	for _, c := range []struct{ source, target, key, row, column string }{
		{periods, "{tenant}#{user}#", "t#a#2026#01", "t#a#", "2026#01"},
		{periods, "{tenant}#{user}#", "t#a#", "t#a#", ""},
		{periods, "{tenant}", "t#a#1", "t", "a#1"},
		{periods, "{tenant}#{period}", "t#a#1", "t#1", "a#"},
		{"{kind:2}/{tenant}#{day}#", "{tenant}#", "ev/t#7#", "t#", "ev/7#"},
		{periods, "{hash(user)%256}#{user}#{tenant}#{period}", "t#a#1", "091#a#t#1", ""},
	} {
		got, err := newKeys(t, c.source, c.target).Locate(c.key)
		if want := (layout.Slot{Row: c.row, Column: c.column}); got != want {
			t.Errorf("%s: Locate(%q) = %q, %v; want %q", c.target, c.key, got, err, want)
		}
	}
}

func TestLocateRefuses(t *testing.T) {
	for _, c := range []struct{ source, target, key, want string }{
		{periods, "", "t#a", "does not fit"},
		{"{a}", "", "", "source key has 0 bytes"},
		{"{a}", "x{a}", strings.Repeat("k", 4096), "target key has 4097 bytes"},
		{periods, "{tenant}", "#a#1", "target key has 0 bytes"},
		{periods, "{tenant}#{user:8}", "t#short#1", `{user:8} cannot hold "short"`},
		{periods, "{tenant}#{period}#{user}", "t#a#1#2", `{period} cannot hold "1#2"`},
	} {
		wantError(t, errOf(newKeys(t, c.source, c.target).Locate(c.key)), c.want)
	}
}

func TestSchema(t *testing.T) {
	source := row.Schema{
		Micros: true, Families: []row.Family{{Name: "d", GC: row.GCRule{MaxVersions: 1}}, {Name: "sum", Aggregate: true}},
	}
	got, err := newMapping(t, layout.Spec{SourceKey: periods}).Schema(source)
	if diff := cmp.Diff(source, got); diff != "" || err != nil {
		t.Errorf("copy: %v\n%s", err, diff)
	}
	pack := newMapping(t, packSpec)
	wantError(t, errOf(pack.Schema(source)), `aggregate families ["sum"]`)
	got, err = pack.Schema(row.Schema{Families: source.Families[:1]})
	if diff := cmp.Diff(row.Schema{Families: []row.Family{{Name: "p"}}}, got); diff != "" || err != nil {
		t.Errorf("pack: %v\n%s", err, diff)
	}
}

func TestPackRefusesAForeignCellInASlot(t *testing.T) {
	m := newMapping(t, packSpec)
	stored, _ := m.Encode(nil, layout.Slot{Row: "t#a#", Column: "1"}, row.Row{Key: "t#a#1", Cells: sampleCells()})
	if c := stored[0]; len(stored) != 1 || c.Family != "p" || string(c.Qualifier) != "1" || c.Timestamp != 0 {
		t.Fatalf("stored %v", stored)
	}
	late, moved := stored[0], stored[0]
	late.Timestamp, moved.Family = 1000, "q"
	for _, cells := range [][]row.Cell{{late}, {moved}, {late, stored[0]}, nil} {
		wantError(t, errOf(m.Decode(nil, "t#a#1", cells)), "must hold one cell")
	}
}

func TestLocateDoesNotAllocateForTheUsualKeys(t *testing.T) {
	for _, spec := range []layout.Spec{{SourceKey: periods}, packSpec} {
		m := newMapping(t, spec)
		if n := testing.AllocsPerRun(10, func() { _, _ = m.Locate("acme#ann#2026-01") }); n != 0 {
			t.Errorf("%s: %v allocations", m.Fingerprint(), n)
		}
	}
}
