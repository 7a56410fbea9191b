package log

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/row"
)

func TestAChangeOfTimingsKeepsEveryProcessWithinTheBound(t *testing.T) {
	at := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	first := Identity{Poll: 1, Lease: 30, WriteTimeout: 10, Grace: 20, MaxStale: 3600}
	wanted := Timing{Poll: 2, Lease: 60, WriteTimeout: 5, Grace: 10, MaxStale: 600}
	both := config.Timing{Poll: 2, Lease: 60, WriteTimeout: 10, Grace: 20, MaxStale: 3600}
	stricter := config.Timing{Poll: 1, Lease: 30, WriteTimeout: 5, Grace: 20, MaxStale: 600}
	must := func(s *State, err error) *State {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	start := must(new(State).Apply(Entry{Seq: 1, Kind: KindInit, Identity: &first, Schema: &row.Schema{}}))
	begun := must(start.Apply(Entry{Seq: 2, Kind: KindTiming, Time: at, Timing: &wanted, Changing: true}))
	end := Entry{Seq: 3, Kind: KindTiming, Time: at, Timing: &wanted, Until: at.Add(time.Hour)}
	stored, err := end.Encode()
	if err == nil {
		end, err = DecodeEntry(golden.Check(t, "timing.v1.json", stored))
	}
	ended := must(must(begun, err).Apply(end))
	stored, err = json.Marshal(ended.Snapshot().Timings)
	var recalled Timings
	if err == nil {
		err = json.Unmarshal(golden.Check(t, "snapshot-timings.v3.json", stored), &recalled)
	}
	must(nil, err)

	for what, c := range map[string]struct{ got, want config.Timing }{
		"own, between":      {begun.Timings.Own(), stricter},
		"bound, between":    {begun.Timings.Bound(at), both},
		"own, after":        {ended.Timings.Own(), config.Timing(wanted)},
		"bound, after":      {ended.Timings.Bound(at.Add(time.Hour)), both},
		"bound, recalled":   {recalled.Bound(at.Add(time.Hour)), both},
		"bound, long after": {ended.Timings.Bound(at.Add(2 * time.Hour)), config.Timing(wanted)},
		"longest":           {ended.Timings.Longest(), both},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %+v, want %+v", what, c.got, c.want)
		}
	}
	end.Seq = 2
	if _, err := start.Apply(end); err == nil {
		t.Error("a change ended that had not begun")
	}
}
