package log_test

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// ending is a migration in which a has finished with strays, b is committed, c is closed and d has been reopened.
func ending() []log.Entry {
	at := time.Unix(1e9, 0).UTC()
	entries := []log.Entry{{Kind: log.KindInit, Protocol: 3, Identity: &log.Identity{ID: "ID"}, Schema: &row.Schema{}}}
	for to := tenants.RungReplicate; to <= tenants.RungStopWrite; to++ {
		entries = append(entries, log.Entry{Kind: log.KindMove, Tenants: []string{tenants.Everyone}, To: to})
	}
	entries = append(entries,
		log.Entry{
			Kind: log.KindCloseTenants, Protocol: 3, Tenants: []string{"a", "b", "c", "d"}, Strays: []string{"a"}, Began: at,
		},
		log.Entry{Kind: log.KindReopenTenants, Protocol: 3, Tenants: []string{"d"}},
		log.Entry{Kind: log.KindCommitTenants, Protocol: 3, Tenants: []string{"a", "b"}},
		log.Entry{Kind: log.KindFinishTenants, Protocol: 3, Tenants: []string{"a"}},
	)
	for i := range entries {
		entries[i].Seq = int64(i + 1)
		entries[i].Time = at
	}
	return entries
}

func TestTheEndOfATenantIsStoredAsPinnedAndOutlivesTheLog(t *testing.T) {
	must := func(err error) {
		if err != nil {
			t.Helper()
			t.Fatal(err)
		}
	}
	var lines [][]byte
	for _, e := range ending() {
		line, err := e.Encode()
		must(err)
		lines = append(lines, line)
	}
	state := &log.State{}
	for line := range bytes.Lines(golden.Check(t, "ending.v3.jsonl", bytes.Join(lines, []byte("\n")))) {
		e, err := log.DecodeEntry(line)
		must(err)
		state, err = state.Apply(e)
		must(err)
	}
	stored, err := json.Marshal(state.Snapshot())
	must(err)
	var snapshot log.Snapshot
	must(json.Unmarshal(golden.Check(t, "snapshot-ending.v3.json", stored), &snapshot))
	rebuilt, err := state.Apply(log.Entry{Seq: 100, Kind: log.KindRebuild, Protocol: 3, Snapshot: &snapshot})
	must(err)
	for name, finished := range map[string]bool{"a": true, "b": true, "c": false, "d": false, tenants.Everyone: false} {
		s := rebuilt.Of(name)
		if s.Closed != finished || (s.Rung == tenants.RungFinished) != finished || s.KeepsStrays != (name == "a") {
			t.Errorf("after a rebuild %s stands at %+v", name, s)
		}
	}
}

func TestTheEndOfATenantTakesItsStepsInTurn(t *testing.T) {
	state, err := new(log.State).Apply(ending()...)
	if err != nil {
		t.Fatal(err)
	}
	for kind, names := range map[log.Kind][]string{
		log.KindCloseTenants:  {"a", "b", "c", tenants.Everyone},
		log.KindReopenTenants: {"a", "b", "d"},
		log.KindCommitTenants: {"a", "d"},
		log.KindFinishTenants: {"a", "c", "d"},
	} {
		for _, name := range names {
			if _, err := state.Apply(log.Entry{Seq: state.Seq + 1, Kind: kind, Tenants: []string{name}}); err == nil {
				t.Errorf("%s was taken for %s", kind, name)
			}
		}
	}
}
