package schedule

import (
	"slices"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
)

func TestSliceSize(t *testing.T) {
	for _, c := range []struct {
		wave               config.Wave
		members, cap, want int
	}{
		{members: 0, want: 1},
		{members: 100, want: 100},
		{members: 101, want: 11},
		{members: 5000, cap: 200, want: 200},
		{wave: config.Wave{Slice: 5000}, members: 1000, want: 1000},
		{wave: config.Wave{Slice: 50}, members: 60, cap: 20, want: 20},
		{wave: config.Wave{MaxInFlight: 30}, members: 60, cap: 20, want: 30},
	} {
		if got := sliceSize(c.wave, c.members, c.cap); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestAssign(t *testing.T) {
	known := &roster.Roster{
		Tenants: []roster.Tenant{
			{Name: "huge", Bytes: 900}, {Name: "listed", Bytes: 1}, {Name: "mid", Bytes: 50},
			{Name: "small", Bytes: 10},
		},
	}
	state, err := (&log.State{Seq: 1}).Apply(log.Entry{Seq: 2, Kind: log.KindHold, Tenants: []string{"unsized"}})
	if err != nil {
		t.Fatal(err)
	}
	specs := []config.Wave{{MaxSize: 10}, {MinSize: 10, MaxSize: 100}, {Tenants: []string{"listed", "new", "new"}}}
	waves, left := Assign(config.Config{Name: "users"}, specs, known, state)
	for i, want := range [][]string{{"small"}, {"mid"}, {"listed", "new"}} {
		if got := slices.Sorted(slices.Values(waves[i].Members)); !slices.Equal(got, want) {
			t.Errorf("wave %d has %q, want %q", i, got, want)
		}
	}
	if !slices.Equal(left, []string{"huge", "unsized"}) {
		t.Errorf("left: %q", left)
	}
}
