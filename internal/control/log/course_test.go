package log_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// course is a migration that is amended, and then aborted.
func course() []log.Entry {
	schema := &row.Schema{Families: []row.Family{{Name: "d"}, {Name: "e"}}}
	found := log.Origin{Existed: true, Families: []row.Family{{Name: "d"}}, Protected: true}
	footprint := &log.Footprint{
		Target: found, Control: log.Origin{Made: true}, Journal: log.Origin{Existed: true, Used: true},
		Written: []string{"d", "_btm"}, Spared: []string{"e"},
	}
	left := &log.Leftover{Table: "old", Profile: "live", Origin: found, Written: footprint.Written, Protected: true}
	first := &log.Identity{ID: "ID", Key: "old"}
	entries := []log.Entry{
		{Kind: log.KindInit, Protocol: 3, Identity: first, Schema: schema, Footprint: footprint},
		{Kind: log.KindSkip, Tenants: []string{"gone"}},
		{Kind: log.KindMove, Tenants: []string{"acme"}, To: tenants.RungReplicate},
		{
			Kind: log.KindAmend, Identity: &log.Identity{Key: "new"}, Schema: schema, Footprint: footprint, Leftover: left,
			Renames: true, Tenants: []string{"gone"},
		},
		{Kind: log.KindCleared},
		{Kind: log.KindAmended, Tenants: []string{"*"}},
		{Kind: log.KindOutdated},
		{Kind: log.KindAbort, Leftover: left},
		{Kind: log.KindCleared},
		{Kind: log.KindDismantle},
	}
	for i := range entries {
		entries[i].Seq = int64(i + 1)
		entries[i].Time = time.Unix(1e9, 0).UTC()
	}
	return entries
}

func TestACourseIsStoredAsPinned(t *testing.T) {
	var lines [][]byte
	for _, e := range course() {
		line, err := e.Encode()
		if err != nil {
			t.Fatal(err)
		}
		lines = append(lines, line)
	}
	state := &log.State{}
	for line := range bytes.Lines(golden.Check(t, "course.v3.jsonl", bytes.Join(lines, []byte("\n")))) {
		e, err := log.DecodeEntry(line)
		if err == nil {
			state, err = state.Apply(e)
		}
		if err != nil {
			t.Fatal(err)
		}
		if e.Kind == log.KindAmended && (!slices.Equal(state.Named(), []string{"gone"}) || !state.Of("gone").Held ||
			state.Rung("gone") != tenants.RungPending || state.Of("acme").ReplicateSeq != e.Seq) {
			t.Errorf("after the amendment gone is at %+v, and acme at %+v", state.Of("gone"), state.Of("acme"))
		}
	}
	if !state.Dismantling || state.Identity.ID != "ID" || state.Identity.Key != "new" || state.Former[0].Key != "old" {
		t.Errorf("the log ends at %+v", state)
	}
}

func TestAStoppedMigrationTakesNoEntryOutOfPlace(t *testing.T) {
	move := log.Entry{Kind: log.KindMove, Tenants: []string{"acme"}, To: tenants.RungReplicate}
	for after, entries := range map[int][]log.Entry{
		3:  {{Kind: log.KindCleared}, {Kind: log.KindAmended}, {Kind: log.KindDismantle}},
		4:  {move, {Kind: log.KindJob}, {Kind: log.KindAmended}},
		8:  {move, {Kind: log.KindDismantle}, {Kind: log.KindAmended}},
		10: {move, course()[3]},
	} {
		for _, e := range entries {
			e.Seq = int64(after + 1)
			if _, err := new(log.State).Apply(append(course()[:after], e)...); err == nil {
				t.Errorf("an entry of kind %s follows entry %d", e.Kind, after)
			}
		}
	}
	verify := log.Entry{Seq: 4, Kind: log.KindMove, Tenants: []string{"acme"}, To: tenants.RungVerify}
	abort := log.Entry{Seq: 5, Kind: log.KindAbort}
	if _, err := new(log.State).Apply(append(course()[:3], verify, abort)...); err == nil {
		t.Error("the migration is stopped with a tenant at verify")
	}
}
