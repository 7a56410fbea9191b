package log_test

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

var schema = &row.Schema{Families: []row.Family{
	{Name: "d", GC: row.GCRule{Union: []row.GCRule{{MaxVersions: 1}, {MaxAge: time.Hour}}}},
	{Name: "sum", Aggregate: true, ValueType: []byte{1, 2}},
}}

var first = log.Entry{Kind: log.KindInit, Schema: schema, LayoutVersion: 1, Identity: &log.Identity{
	ID: "ID", Name: "users", Source: "s", Target: "t", Key: "{tenant}#{user}", Layout: "copy", Exclude: "none",
	Poll: time.Second, Lease: time.Minute, WriteTimeout: time.Second, Grace: time.Second, MaxStale: time.Hour,
}}

// number gives entries, after the first, their places in a log.
func number(entries ...log.Entry) []log.Entry {
	entries = append([]log.Entry{first}, entries...)
	for i := range entries {
		entries[i].Seq, entries[i].Time = int64(i+1), time.Date(2030, 1, 1, 0, i, 0, 0, time.UTC)
	}
	return entries
}

func move(to tenants.Rung, names ...string) log.Entry {
	return log.Entry{Kind: log.KindMove, To: to, Tenants: names}
}

func job(kind log.Kind, under int64, names ...string) log.Entry {
	return log.Entry{Kind: kind, Under: under, Tenants: names}
}

func fold(t *testing.T, entries ...log.Entry) *log.State {
	t.Helper()
	state, err := new(log.State).Apply(number(entries...)...)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func TestAProofCountsOnlyForTheStayThatItBeganIn(t *testing.T) {
	begin := log.Entry{Kind: log.KindJob}
	for name, c := range map[string]struct {
		log  []log.Entry
		want bool
	}{
		"undisturbed":        {[]log.Entry{begin, job(log.KindProven, 4, "a")}, true},
		"left and came back": {[]log.Entry{begin, move(1, "a"), move(2, "a"), job(log.KindProven, 4, "a")}, false},
		"left afterwards":    {[]log.Entry{begin, job(log.KindProven, 4, "a"), move(1, "a"), move(2, "a")}, false},
		"its own difference": {[]log.Entry{begin, job(log.KindDiffers, 4, "a"), job(log.KindProven, 4, "a")}, true},
		"a later one's": {
			[]log.Entry{begin, begin, job(log.KindDiffers, 5, "a"), job(log.KindProven, 4, "a")}, false,
		},
		"a proof of the others": {[]log.Entry{begin, job(log.KindProven, 4, "*")}, false},
	} {
		if got := fold(t,
			append([]log.Entry{move(1, "a", "*"), move(2, "a", "*")}, c.log...)...).Of("a").Swept; got != c.want {
			t.Errorf("%s: swept is %v", name, got)
		}
	}
}

func TestATenantStartsFromEveryoneWithItsProofs(t *testing.T) {
	hold := func(name string) log.Entry { return log.Entry{Kind: log.KindHold, Tenants: []string{name}} }
	state := fold(t, move(1, "*"), hold("before"), log.Entry{Kind: log.KindJob}, hold("during"),
		job(log.KindBackfilled, 4, "*"), move(2, "after", "*"))
	for name, want := range map[string]string{
		"before": "1 false", "during": "1 true", "after": "2 true", "never": "2 true",
	} {
		if s := state.Of(name); fmt.Sprint(s.Rung, s.Backfilled) != want {
			t.Errorf("%s stands at %+v, want %s", name, s, want)
		}
	}
	if got := state.Named(); !reflect.DeepEqual(got, []string{"after", "before", "during"}) ||
		state.LoggedAs("never") != "*" {
		t.Errorf("the log names %q", got)
	}
}

func TestApplyLeavesTheOldStateAlone(t *testing.T) {
	entries := number(move(1, "a", "*"), move(2, "a", "*"))
	old, _ := new(log.State).Apply(entries[:2]...)
	if _, err := old.Apply(entries[2]); err != nil || old.Rung("a") != 1 || old.Rung("b") != 1 {
		t.Errorf("the old state now has rungs %d and %d (%v)", old.Rung("a"), old.Rung("b"), err)
	}
}

func TestALogThatBreaksTheRulesIsRefused(t *testing.T) {
	gap := number(move(1, "a"))
	gap[1].Seq++
	for cause, entries := range map[string][]log.Entry{
		"gap":                gap,
		"rung 0 to rung 2":   number(move(2, "a")),
		"rung 5 to rung 4":   number(move(1, "a"), move(2, "a"), move(3, "a"), move(4, "a"), move(5, "a"), move(4, "a")),
		"upgrade":            number(log.Entry{Kind: "future"}),
		"must be an init":    number(first),
		"layout cannot chan": number(move(1, "a"), move(2, "a"), log.Entry{Kind: log.KindLayout}),
	} {
		if _, err := new(log.State).Apply(entries...); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error that says %q", err, cause)
		}
	}
	if _, err := log.DecodeEntry([]byte(`{"format":99}`)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later format gave %v", err)
	}
}

const odd = "\xff\x00 <é>%"

var everyKind = number(
	log.Entry{Kind: log.KindSchema, Schema: schema, NewFamilies: []string{"sum"}},
	log.Entry{Kind: log.KindLayout, LayoutVersion: 2},
	log.Entry{Kind: log.KindSkip, Tenants: []string{"gone"}, Reason: "churned", Who: "ops"},
	log.Entry{Kind: log.KindReset, Tenants: []string{"gone"}, Under: 4},
	move(1, odd, "*"), log.Entry{Kind: log.KindJob}, job(log.KindBackfilled, 7, odd), move(2, odd),
	job(log.KindDiffers, 9, odd),
	log.Entry{Kind: log.KindProven, Tenants: []string{odd}, Under: 9, Restart: true},
	log.Entry{Kind: log.KindMove, Tenants: []string{odd}, To: 3, Overrides: []string{"soak"}},
	log.Entry{Kind: log.KindMove, Tenants: []string{odd}, To: 2, Rollback: true},
	log.Entry{Kind: log.KindHold, Tenants: []string{"held"}},
	log.Entry{Kind: log.KindRelease, Tenants: []string{"held"}},
	log.Entry{Kind: log.KindClose, Under: 7}, log.Entry{Kind: log.KindReopen}, log.Entry{Kind: log.KindFinish},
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
	var entries []log.Entry
	for line := range bytes.Lines(golden.Check(t, "log.v1.jsonl", stored)) {
		e, err := log.DecodeEntry(line)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, e)
	}
	state, err := new(log.State).Apply(entries...)
	if err != nil || !reflect.DeepEqual(entries, everyKind) {
		t.Fatalf("the log reads back as %+v (%v)", entries, err)
	}
	if s := state.Of(odd); !s.Swept || !s.RolledBack || s.ShadowSeq != 11 || !state.Finished() ||
		!state.Of("gone").Skipped {
		t.Errorf("the log folds to %+v", s)
	}
}

func TestTheSecondProtocolsEntriesAreStoredAsPinned(t *testing.T) {
	at, schema := time.Unix(1e9, 0).UTC(), row.Schema{Families: []row.Family{{Name: "d"}}}
	snapshot := log.Snapshot{
		LayoutVersion: 1, Stopped: []string{"*", odd}, Behind: []string{"b"}, Skipped: []string{"gone"}, AuditAt: at,
		Families: log.Families{
			Schema: schema, NewFamilies: []string{"d"}, Dropped: []string{"e"}, Changing: true, Voiding: true,
		},
	}
	order := log.FamilyOrder{Created: []string{"e", "d"}, Source: [][2]string{{"e", "d"}}, Target: [][2]string{{"d", "e"}}}
	written := []log.Entry{
		{Seq: 1, Kind: log.KindInit, Identity: &log.Identity{}, Schema: &schema, Protocol: 2},
		{Seq: 2, Kind: log.KindRequire, Protocol: 2},
		{Seq: 3, Kind: log.KindUpgrade, Protocol: 2},
		{Seq: 4, Kind: log.KindSchema, Schema: &schema, Changing: true, Voids: true},
		{Seq: 5, Kind: log.KindUnskip, Tenants: []string{"gone"}},
		{Seq: 6, Kind: log.KindClose, Under: 5, Began: at},
		{Seq: 7, Kind: log.KindRoutes, Routes: log.Routes{tenants.TargetTable: {Profile: "p", Cluster: "c"}}},
		{Seq: 8, Kind: log.KindOrder, Order: &order},
		{Seq: 9, Kind: log.KindLost, Protocol: 2},
		{Seq: 2_000_000, Kind: log.KindRebuild, Protocol: 2, Snapshot: &snapshot},
	}
	var stored []byte
	for _, e := range written {
		line, err := e.Encode()
		if err != nil {
			t.Fatal(err)
		}
		stored = append(append(stored, line...), '\n')
	}
	var entries []log.Entry
	for line := range bytes.Lines(golden.Check(t, "log.v2.jsonl", stored)) {
		e, err := log.DecodeEntry(line)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, e)
	}
	lost, err := new(log.State).Apply(entries[:9]...)
	if err != nil || !lost.Lost || !reflect.DeepEqual(entries, written) {
		t.Fatalf("the log reads back as %+v (%v)", entries, err)
	}
	state, err := lost.Apply(entries[9])
	if err != nil || state.Lost || state.Rung("new") != tenants.RungStopWrite || !state.Of("b").RolledBack {
		t.Fatalf("the rebuild folds to %+v (%v)", state, err)
	}
	snapshot.Stopped = []string{odd, "*"}
	snapshot.Protocol = log.Protocol2
	if got := state.Snapshot(); !reflect.DeepEqual(got, snapshot) {
		t.Errorf("its snapshot is %+v, want %+v", got, snapshot)
	}
}

func FuzzEntry(f *testing.F) {
	for _, e := range everyKind {
		line, _ := e.Encode()
		f.Add(line)
	}
	base, _ := new(log.State).Apply(everyKind[:9]...)
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := log.DecodeEntry(data)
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
