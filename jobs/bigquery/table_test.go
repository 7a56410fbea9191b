package bigquery_test

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/bqtest"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
)

func wantTable(t *testing.T, s *bqtest.Server, dataset string) {
	t.Helper()
	all := s.Tables()
	for name, expires := range all {
		if !strings.HasPrefix(name, dataset+".btmigrate_") || time.Until(expires) < bigquery.Lifetime/2 {
			t.Errorf("table %s expires at %v, want one in %s that lasts", name, expires, dataset)
		}
	}
	if len(all) != 1 {
		t.Errorf("the tables are %v, want one", all)
	}
}

func TestAnotherAccountResumesWeeksLater(t *testing.T) {
	s, o := start(t)
	state := open(t, o, nil).State()
	wantTable(t, s, "p.btmigrate_keys_asia_east1")
	s.Expire()
	s.SwitchAccount()
	for range 3 {
		s.Age(bigquery.Lifetime * 2 / 3)
		wantKeys(t, open(t, o, state), 7, 25, keysOf("acme"))
		wantTable(t, s, "p.btmigrate_keys_asia_east1")
	}
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
	wantQueries(t, s, 1)

	s.Age(bigquery.Lifetime)
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
	wantQueries(t, s, 2)
	if _, err := bigquery.Query(o).Open(t.Context(), state); !errors.Is(err, jobs.ErrKeyListExpired) {
		t.Errorf("the new list was taken for the old: %v", err)
	}
}

func TestANamedDataset(t *testing.T) {
	s, o := start(t)
	s.AddDataset("ops.lists", "asia-east1")
	s.AddDataset("p.far", "EU")
	s.RefuseDatasets()
	o.Dataset = "ops.lists"
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
	wantTable(t, s, "ops.lists")
	for dataset, want := range map[string]string{
		"far": "is in EU, and the query runs in asia-east1", "absent": "create the BigQuery dataset p.absent",
		"a/b": "is no BigQuery dataset",
	} {
		o.Dataset = dataset
		_, err := bigquery.Query(o).Open(t.Context(), nil)
		wantError(t, err, want)
	}
	o.Dataset = "ops.lists"
	o.SQL = "DECLARE x INT64; SELECT k FROM t"
	_, err := bigquery.Query(o).Open(t.Context(), nil)
	wantError(t, err, "a script's result")
}

// Earlier releases left only anonymous results, which an account with their roles still gets.
func TestAnAnonymousResultStillOpens(t *testing.T) {
	s, o := start(t)
	s.RefuseDatasets()
	var logged bytes.Buffer
	o.Logger = slog.New(slog.NewTextHandler(&logged, nil))
	golden, err := os.ReadFile("testdata/state.v1.json")
	if state := open(t, o, nil).State(); err != nil || string(state)+"\n" != string(golden) {
		t.Fatalf("State = %s, want %s (%v)", state, golden, err)
	}
	if !strings.Contains(logged.String(), "lasts a day") {
		t.Errorf("no warning in %q", &logged)
	}
	wantKeys(t, open(t, o, golden), 8, 25, keysOf("acme"))
	wantQueries(t, s, 1)
	s.Expire()
	if _, err := bigquery.Query(o).Open(t.Context(), golden); !errors.Is(err, jobs.ErrKeyListExpired) {
		t.Errorf("Open: %v", err)
	}
}

func TestAScriptGetsAnAnonymousResult(t *testing.T) {
	s, o := start(t)
	o.SQL = "DECLARE x INT64; " + o.SQL
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
	wantQueries(t, s, 1)
}
