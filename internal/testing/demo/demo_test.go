package demo

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/row"
)

// slow keeps the requests few while the sweep waits on virtual time.
const slow = 100 * time.Millisecond

func TestRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []Step
		res, err := Run(t.Context(), Options{Users: 12, Dwell: 60, pause: slow, OnStep: func(s Step) {
			seen = append(seen, s)
		}})
		if err != nil {
			t.Fatal(err)
		}
		if res.Traffic.Reads == 0 || res.Traffic.Writes == 0 || res.Traffic.Failed+res.Traffic.Wrong > 0 {
			t.Errorf("traffic: %+v", res.Traffic)
		}
		if res.Shadow.Compared == 0 || res.Shadow.MatchRate != 1 {
			t.Errorf("shadow reads: %+v", res.Shadow)
		}
		if res.Before.Rows != 3*12*Periods || res.After.Rows > 3*12+2 ||
			res.After.Bytes == 0 || 2*res.After.Bytes > res.Before.Bytes {
			t.Errorf("before %+v, after %+v: want a row for each user, in half the bytes", res.Before, res.After)
		}
		if !slices.Equal(seen, res.Steps) ||
			!slices.ContainsFunc(seen, func(s Step) bool { return strings.HasPrefix(s.Command, "rollback") }) {
			t.Errorf("steps: %+v", seen)
		}
	})
}

func TestRunNoticesALostRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lose := func(s Step, direct *bigtable.Client) {
			if strings.HasSuffix(s.Command, "stop-write") {
				mut := bigtable.NewMutation()
				mut.DeleteCellsInFamily(Events)
				mut.DeleteCellsInFamily(Stats)
				if err := direct.Open(targetTable).Apply(t.Context(), Prefix("acme", 2), mut); err != nil {
					t.Error(err)
				}
			}
		}
		res, err := Run(t.Context(), Options{Users: 4, Dwell: 5, pause: slow, tamper: lose})
		if err == nil || res.Traffic.Wrong == 0 || !strings.Contains(err.Error(), Prefix("acme", 2)) {
			t.Fatalf("got %v with %+v, want a wrong answer for the lost user", err, res.Traffic)
		}
	})
}

func TestDataIsRepeatableAndRealistic(t *testing.T) {
	data := Data{Seed: 7, Tenants: []string{"a", "b"}, Users: 5}
	rows := slices.Collect(data.Rows())
	if len(rows) != 2*5*Periods ||
		!slices.IsSortedFunc(rows, func(a, b row.Row) int { return strings.Compare(a.Key, b.Key) }) {
		t.Fatalf("got %d rows, or they are out of order", len(rows))
	}
	if !row.Equal(rows[Periods+3].Cells, data.Row("a", 1, 3).Cells) ||
		row.Equal(rows[0].Cells, Data{Seed: 8}.Row("a", 0, 0).Cells) {
		t.Error("a row must depend on its key and the seed alone")
	}
	for _, r := range rows {
		if r.Size() < 1000 {
			t.Errorf("row %s has only %d bytes", r.Key, r.Size())
		}
		for _, c := range r.Cells {
			if !json.Valid(c.Value) {
				t.Errorf("row %s holds %q", r.Key, c.Value)
			}
		}
	}
}
