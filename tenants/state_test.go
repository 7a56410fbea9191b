package tenants_test

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/golden"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

var schema = &row.Schema{Families: []row.Family{
	{Name: "d", GC: row.GCRule{Union: []row.GCRule{{MaxVersions: 1}, {MaxAge: time.Hour}}}},
	{Name: "sum", Aggregate: true, ValueType: []byte{1, 2}},
}}

var first = tenants.Entry{Kind: tenants.KindInit, Schema: schema, LayoutVersion: 1, Identity: &tenants.Identity{
	ID: "ID", Name: "users", Source: "s", Target: "t", Key: "{tenant}#{user}", Layout: "copy", Exclude: "none",
	Poll: time.Second, Lease: time.Minute, WriteTimeout: time.Second, Grace: time.Second, MaxStale: time.Hour,
}}

// number gives entries, after the first, their places in a log.
func number(entries ...tenants.Entry) []tenants.Entry {
	entries = append([]tenants.Entry{first}, entries...)
	for i := range entries {
		entries[i].Seq, entries[i].Time = int64(i+1), time.Date(2030, 1, 1, 0, i, 0, 0, time.UTC)
	}
	return entries
}

func move(to tenants.Rung, names ...string) tenants.Entry {
	return tenants.Entry{Kind: tenants.KindMove, To: to, Tenants: names}
}

func job(kind tenants.Kind, under int64, names ...string) tenants.Entry {
	return tenants.Entry{Kind: kind, Under: under, Tenants: names}
}

func fold(t *testing.T, entries ...tenants.Entry) *tenants.State {
	t.Helper()
	state, err := new(tenants.State).Apply(number(entries...)...)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func TestAProofCountsOnlyForTheStayThatItBeganIn(t *testing.T) {
	begin := tenants.Entry{Kind: tenants.KindJob}
	for name, c := range map[string]struct {
		log  []tenants.Entry
		want bool
	}{
		"undisturbed":           {[]tenants.Entry{begin, job(tenants.KindProven, 4, "a")}, true},
		"left and came back":    {[]tenants.Entry{begin, move(1, "a"), move(2, "a"), job(tenants.KindProven, 4, "a")}, false},
		"left afterwards":       {[]tenants.Entry{begin, job(tenants.KindProven, 4, "a"), move(1, "a"), move(2, "a")}, false},
		"its own difference":    {[]tenants.Entry{begin, job(tenants.KindDiffers, 4, "a"), job(tenants.KindProven, 4, "a")}, true},
		"a later one's":         {[]tenants.Entry{begin, begin, job(tenants.KindDiffers, 5, "a"), job(tenants.KindProven, 4, "a")}, false},
		"a proof of the others": {[]tenants.Entry{begin, job(tenants.KindProven, 4, "*")}, false},
	} {
		if got := fold(t, append([]tenants.Entry{move(1, "a", "*"), move(2, "a", "*")}, c.log...)...).Of("a").Swept; got != c.want {
			t.Errorf("%s: swept is %v", name, got)
		}
	}
}

func TestATenantStartsFromEveryoneWithItsProofs(t *testing.T) {
	hold := func(name string) tenants.Entry { return tenants.Entry{Kind: tenants.KindHold, Tenants: []string{name}} }
	state := fold(t, move(1, "*"), hold("before"), tenants.Entry{Kind: tenants.KindJob}, hold("during"),
		job(tenants.KindBackfilled, 4, "*"), move(2, "after", "*"))
	for name, want := range map[string]string{"before": "1 false", "during": "1 true", "after": "2 true", "never": "2 true"} {
		if s := state.Of(name); fmt.Sprint(s.Rung, s.Backfilled) != want {
			t.Errorf("%s stands at %+v, want %s", name, s, want)
		}
	}
	if got := state.Named(); !reflect.DeepEqual(got, []string{"after", "before", "during"}) || state.Subject("never") != "*" {
		t.Errorf("the log names %q", got)
	}
}

func TestApplyLeavesTheOldStateAlone(t *testing.T) {
	entries := number(move(1, "a", "*"), move(2, "a", "*"))
	old, _ := new(tenants.State).Apply(entries[:2]...)
	if _, err := old.Apply(entries[2]); err != nil || old.Rung("a") != 1 || old.Rung("b") != 1 {
		t.Errorf("the old state now has rungs %d and %d (%v)", old.Rung("a"), old.Rung("b"), err)
	}
}

func TestALogThatBreaksTheRulesIsRefused(t *testing.T) {
	gap := number(move(1, "a"))
	gap[1].Seq++
	for cause, entries := range map[string][]tenants.Entry{
		"gap":                gap,
		"rung 0 to rung 2":   number(move(2, "a")),
		"rung 5 to rung 4":   number(move(1, "a"), move(2, "a"), move(3, "a"), move(4, "a"), move(5, "a"), move(4, "a")),
		"upgrade":            number(tenants.Entry{Kind: "future"}),
		"must be an init":    number(first),
		"layout cannot chan": number(move(1, "a"), move(2, "a"), tenants.Entry{Kind: tenants.KindLayout}),
	} {
		if _, err := new(tenants.State).Apply(entries...); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error that says %q", err, cause)
		}
	}
	if _, err := tenants.DecodeEntry([]byte(`{"format":3}`)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later format gave %v", err)
	}
}

const odd = "\xff\x00 <é>%"

var everyKind = number(
	tenants.Entry{Kind: tenants.KindSchema, Schema: schema, NewFamilies: []string{"sum"}},
	tenants.Entry{Kind: tenants.KindLayout, LayoutVersion: 2},
	tenants.Entry{Kind: tenants.KindSkip, Tenants: []string{"gone"}, Reason: "churned", Who: "ops"},
	tenants.Entry{Kind: tenants.KindReset, Tenants: []string{"gone"}, Under: 4},
	move(1, odd, "*"), tenants.Entry{Kind: tenants.KindJob}, job(tenants.KindBackfilled, 7, odd), move(2, odd),
	job(tenants.KindDiffers, 9, odd),
	tenants.Entry{Kind: tenants.KindProven, Tenants: []string{odd}, Under: 9, Restart: true},
	tenants.Entry{Kind: tenants.KindMove, Tenants: []string{odd}, To: 3, Overrides: []string{"soak"}},
	tenants.Entry{Kind: tenants.KindMove, Tenants: []string{odd}, To: 2, Rollback: true},
	tenants.Entry{Kind: tenants.KindHold, Tenants: []string{"held"}},
	tenants.Entry{Kind: tenants.KindRelease, Tenants: []string{"held"}},
	tenants.Entry{Kind: tenants.KindClose, Under: 7}, tenants.Entry{Kind: tenants.KindReopen}, tenants.Entry{Kind: tenants.KindFinish},
)

func TestTheStoredLogStillOpens(t *testing.T) {
	var stored []byte
	for _, e := range everyKind {
		line, err := e.Encode()
		if err != nil {
			t.Fatal(err)
		}
		stored = append(append(stored, line...), '\n')
	}
	var entries []tenants.Entry
	for line := range bytes.Lines(golden.Check(t, "log.v1.jsonl", stored)) {
		e, err := tenants.DecodeEntry(line)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, e)
	}
	state, err := new(tenants.State).Apply(entries...)
	if err != nil || !reflect.DeepEqual(entries, everyKind) {
		t.Fatalf("the log reads back as %+v (%v)", entries, err)
	}
	if s := state.Of(odd); !s.Swept || !s.RolledBack || s.ShadowSeq != 11 || !state.Finished() || !state.Of("gone").Skipped {
		t.Errorf("the log folds to %+v", s)
	}
}

func TestTheSecondProtocolsEntriesAreStoredAsPinned(t *testing.T) {
	at, schema := time.Unix(1e9, 0).UTC(), row.Schema{Families: []row.Family{{Name: "d"}}}
	snapshot := tenants.Snapshot{
		LayoutVersion: 1, Stopped: []string{"*", odd}, Behind: []string{"b"}, Skipped: []string{"gone"}, AuditAt: at,
		Families: tenants.Families{Schema: schema, NewFamilies: []string{"d"}, Dropped: []string{"e"}, Changing: true, Voiding: true},
	}
	order := tenants.FamilyOrder{Created: []string{"e", "d"}, Source: [][2]string{{"e", "d"}}, Target: [][2]string{{"d", "e"}}}
	written := []tenants.Entry{
		{Seq: 1, Kind: tenants.KindInit, Identity: &tenants.Identity{}, Schema: &schema, Protocol: 2},
		{Seq: 2, Kind: tenants.KindRequire, Protocol: 2},
		{Seq: 3, Kind: tenants.KindUpgrade, Protocol: 2},
		{Seq: 4, Kind: tenants.KindSchema, Schema: &schema, Changing: true, Voids: true},
		{Seq: 5, Kind: tenants.KindUnskip, Tenants: []string{"gone"}},
		{Seq: 6, Kind: tenants.KindClose, Under: 5, Began: at},
		{Seq: 7, Kind: tenants.KindRoutes, Routes: tenants.Routes{tenants.TargetTable: {Profile: "p", Cluster: "c"}}},
		{Seq: 8, Kind: tenants.KindOrder, Order: &order},
		{Seq: 9, Kind: tenants.KindLost, Protocol: 2},
		{Seq: 2_000_000, Kind: tenants.KindRebuild, Protocol: 2, Snapshot: &snapshot},
	}
	var stored []byte
	for _, e := range written {
		line, err := e.Encode()
		if err != nil {
			t.Fatal(err)
		}
		stored = append(append(stored, line...), '\n')
	}
	var entries []tenants.Entry
	for line := range bytes.Lines(golden.Check(t, "log.v2.jsonl", stored)) {
		e, err := tenants.DecodeEntry(line)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, e)
	}
	lost, err := new(tenants.State).Apply(entries[:9]...)
	if err != nil || !lost.Lost || !reflect.DeepEqual(entries, written) {
		t.Fatalf("the log reads back as %+v (%v)", entries, err)
	}
	state, err := lost.Apply(entries[9])
	if err != nil || state.Lost || state.Rung("new") != tenants.RungStopWrite || !state.Of("b").RolledBack {
		t.Fatalf("the rebuild folds to %+v (%v)", state, err)
	}
	snapshot.Stopped = []string{odd, "*"}
	if got := state.Snapshot(); !reflect.DeepEqual(got, snapshot) {
		t.Errorf("its snapshot is %+v, want %+v", got, snapshot)
	}
}

func FuzzEntry(f *testing.F) {
	for _, e := range everyKind {
		line, _ := e.Encode()
		f.Add(line)
	}
	base, _ := new(tenants.State).Apply(everyKind[:9]...)
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := tenants.DecodeEntry(data)
		if err != nil {
			return
		}
		e.Seq = base.Seq + 1
		state, err := base.Apply(e)
		if err != nil || state.Finished() {
			return
		}
		for name, s := range state.All() {
			if step := int(s.Rung) - int(base.Rung(name)); step < -1 || step > 1 {
				t.Errorf("one entry moved %q by %d rungs", name, step)
			}
		}
	})
}

func ExampleResolver() {
	resolver, _ := tenants.NewResolver("{shard:2}{tenant}#{user}")
	fmt.Println(resolver.Of("7facme#ada"))
	_, fits := resolver.Of("settings")
	fmt.Println(fits)
	// Output:
	// acme true
	// false
}
