package bigquery_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/internal/testing/bqtest"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
)

func keysOf(tenant string) (keys []string) {
	for i := range 25 {
		keys = append(keys, fmt.Sprintf("\xff%d#%s", i, tenant))
	}
	return keys
}

func start(t *testing.T) (*bqtest.Server, bigquery.Options) {
	s := bqtest.Start(t, func(_, tenant string) (rows [][]any) {
		for _, k := range keysOf(tenant) {
			rows = append(rows, []any{[]byte(k)})
		}
		return rows
	})
	s.SetPageSize(4)
	return s, bigquery.Options{
		Project: "p", Location: "asia-east1", SQL: "SELECT k FROM t WHERE tenant = @tenant",
		Tenant: "acme", JobKey: "job", Endpoint: s.URL,
	}
}

func fixed(t *testing.T, rows ...[]any) bigquery.Options {
	s := bqtest.Start(t, func(string, string) [][]any { return rows })
	return bigquery.Options{Project: "p", SQL: "SELECT 1", Endpoint: s.URL}
}

func open(t *testing.T, o bigquery.Options, state []byte) jobs.KeyReader {
	t.Helper()
	r, err := bigquery.Query(o).Open(t.Context(), state)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return r
}

func read(ctx context.Context, r jobs.KeyReader, from, to int64) (keys []string, err error) {
	err = r.Read(ctx, from, to, func(k string) error { keys = append(keys, k); return nil })
	return keys, err
}

func wantKeys(t *testing.T, r jobs.KeyReader, from, to int64, all []string) {
	t.Helper()
	if got, err := read(t.Context(), r, from, to); err != nil || !slices.Equal(got, all[from:to]) {
		t.Errorf("Read(%d, %d) = %q, %v; want %q", from, to, got, err, all[from:to])
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func wantQueries(t *testing.T, s *bqtest.Server, n int) {
	t.Helper()
	if got := s.Queries(); got != n {
		t.Errorf("%d queries ran, want %d", got, n)
	}
}

func TestWorkersShareOneQuery(t *testing.T) {
	s, o := start(t)
	var wg sync.WaitGroup
	for _, c := range [][2]int64{{0, 25}, {3, 14}, {24, 25}, {25, 25}} {
		wg.Go(func() {
			r, err := bigquery.Query(o).Open(t.Context(), nil)
			if err != nil {
				t.Error(err)
				return
			}
			defer r.Close()
			wantKeys(t, r, c[0], c[1], keysOf("acme"))
		})
	}
	wg.Wait()
	wantQueries(t, s, 1)
	o.JobKey = ""
	open(t, o, nil)
	open(t, o, nil)
	wantQueries(t, s, 3)
}

func TestResumeAfterAFailedPage(t *testing.T) {
	s, o := start(t)
	r := open(t, o, nil)
	golden, err := os.ReadFile("testdata/state.v1-table.json")
	if err != nil || string(r.State())+"\n" != string(golden) {
		t.Fatalf("State = %s, want %s (%v)", r.State(), golden, err)
	}
	pages := 0
	s.SetFault(func(c bqtest.Call) int {
		if c == bqtest.Page {
			pages++
			if pages == 3 {
				return http.StatusForbidden
			}
		}
		return 0
	})
	got, err := read(t.Context(), r, 0, r.Len())
	if err == nil || len(got) != 8 {
		t.Fatalf("read %d keys, %v; want 8 and an error", len(got), err)
	}
	o.JobKey, o.Location = "another", ""
	wantKeys(t, open(t, o, golden), 8, 25, keysOf("acme"))
	wantQueries(t, s, 1)

	_, err = bigquery.Query(o).Open(t.Context(), []byte(strings.Replace(string(golden), `"rows":25`, `"rows":26`, 1)))
	wantError(t, err, "had 26 rows and now has 25")
	_, err = bigquery.Query(o).Open(t.Context(), []byte(`{"version":2}`))
	wantError(t, err, "version 2")
	o.Tenant = "globex"
	if _, err := bigquery.Query(o).Open(t.Context(), golden); !errors.Is(err, keylist.ErrOtherList) {
		t.Errorf("another tenant's state: %v", err)
	}
}

func TestExpiry(t *testing.T) {
	s, o := start(t)
	r := open(t, o, nil)
	err := r.Read(t.Context(), 0, 25, func(string) error { s.Age(bigquery.Lifetime); return nil })
	if !errors.Is(err, jobs.ErrKeyListExpired) {
		t.Errorf("Read: %v", err)
	}
	if _, err := bigquery.Query(o).Open(t.Context(), r.State()); !errors.Is(err, jobs.ErrKeyListExpired) {
		t.Errorf("Open: %v", err)
	}
	wantQueries(t, s, 1)
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
	wantQueries(t, s, 2)
}

func TestLostReplyRunsTheQueryOnce(t *testing.T) {
	t.Parallel()
	s, o := start(t)
	inserts := 0
	s.SetFault(func(c bqtest.Call) int {
		if c != bqtest.Insert {
			return 0
		}
		inserts++
		if inserts == 2 { // the first is the dry run
			return http.StatusServiceUnavailable
		}
		return 0
	})
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
	wantQueries(t, s, 1)
}

func TestFailedJobs(t *testing.T) {
	s, o := start(t)
	s.FailJobs("invalidQuery", "backendError", "backendError", "backendError", "internalError")
	_, err := bigquery.Query(o).Open(t.Context(), nil)
	wantError(t, err, "invalidQuery")
	wantQueries(t, s, 1)
	_, err = bigquery.Query(o).Open(t.Context(), nil)
	wantError(t, err, "backendError")
	wantQueries(t, s, 4)
	open(t, o, nil)
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
	wantQueries(t, s, 6)
}

func TestOutageEnds(t *testing.T) {
	t.Parallel()
	for _, call := range []bqtest.Call{bqtest.Insert, bqtest.Get, bqtest.Results, bqtest.Page} {
		s, o := start(t)
		o.RetryFor = 200 * time.Millisecond
		s.SetFault(func(c bqtest.Call) int {
			if c == call {
				return http.StatusServiceUnavailable
			}
			return 0
		})
		_, err := bigquery.Tenants(t.Context(), o)
		wantError(t, err, "gave up after 200ms")
		if errors.Is(err, context.Canceled) {
			t.Errorf("%s: an outage looks like a cancellation", call)
		}
	}
}

func TestCancelledRead(t *testing.T) {
	_, o := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := open(t, o, nil).Read(ctx, 0, 3, func(string) error { cancel(); return nil })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestByteCap(t *testing.T) {
	s, o := start(t)
	s.SetBytes(2 << 40)
	n, err := bigquery.DryRun(t.Context(), o)
	wantError(t, err, "2.0 TiB, over the cap of 1.0 TiB")
	wantQueries(t, s, 0)
	_, err = bigquery.Query(o).Open(t.Context(), nil)
	wantError(t, err, "bytesBilledLimitExceeded")
	o.MaxBytesBilled = n
	if n, err := bigquery.DryRun(t.Context(), o); n != 2<<40 || err != nil {
		t.Errorf("DryRun = %d, %v", n, err)
	}
	wantKeys(t, open(t, o, nil), 0, 25, keysOf("acme"))
}

func TestTenantParameter(t *testing.T) {
	_, o := start(t)
	for _, o.Tenant = range []string{"x' OR '1'='1", "\xff\x00"} {
		wantKeys(t, open(t, o, nil), 0, 25, keysOf(o.Tenant))
	}
	o.SQL = "SELECT k FROM t"
	wantKeys(t, open(t, o, nil), 0, 25, keysOf(""))
	for sql, want := range map[string]bool{
		"t = @Tenant": true, "CONCAT('#', @tenant)": true, "'it\\'s' = @`tenant`": true, "-- it's\n@tenant -- '": true,
		"@tenant_id": false, "@@tenant": false, "'a@tenant'": false,
		"/* \n@tenant */": false, "# @tenant": false, "'''a'@tenant'''": false,
	} {
		if got := bigquery.UsesTenant(sql); got != want {
			t.Errorf("UsesTenant(%q) = %t", sql, got)
		}
	}
}

func TestBadQueries(t *testing.T) {
	for want, o := range map[string]bigquery.Options{
		"needs a project": {SQL: "SELECT 1"},
		"is empty":        {Project: "p"},
		"no tenant":       {Project: "p", SQL: "SELECT @tenant"},
		"negative":        {Project: "p", SQL: "SELECT 1", MaxBytesBilled: -1},
		"is INTEGER":      fixed(t, []any{1}),
	} {
		o.Endpoint = fixed(t, []any{1}).Endpoint
		_, err := bigquery.Query(o).Open(t.Context(), nil)
		wantError(t, err, want)
		_, err = bigquery.DryRun(t.Context(), o)
		wantError(t, err, want)
	}
	for want, key := range map[string]any{
		"the first column is NULL": nil, "the key is empty": "", "the key has 5000 bytes": strings.Repeat("k", 5000),
	} {
		_, err := read(t.Context(), open(t, fixed(t, []any{"a"}, []any{key}), nil), 0, 2)
		wantError(t, err, "row 2 of the BigQuery result: "+want)
	}
}

func TestTenants(t *testing.T) {
	for _, c := range []struct {
		rows [][]any
		want []bigquery.Tenant
	}{
		{nil, nil},
		{[][]any{{"a"}}, []bigquery.Tenant{{Name: "a"}}},
		{[][]any{{"a", 7}, {"b", nil}}, []bigquery.Tenant{{Name: "a", Bytes: 7}, {Name: "b"}}},
	} {
		if got, err := bigquery.Tenants(t.Context(), fixed(t, c.rows...)); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("Tenants = %v, %v; want %v", got, err, c.want)
		}
	}
	_, err := bigquery.Tenants(t.Context(), fixed(t, []any{"a", 1.5}))
	wantError(t, err, "must be a size in bytes")
}

// TestRealBigQuery uses the default credentials. Its query reads no table, so it bills no bytes.
func TestRealBigQuery(t *testing.T) {
	project := os.Getenv("BTMIGRATE_TEST_BIGQUERY_PROJECT")
	if project == "" {
		t.Skip("set BTMIGRATE_TEST_BIGQUERY_PROJECT to run against BigQuery")
	}
	o := bigquery.Options{Project: project, Tenant: "acme", JobKey: time.Now().String(),
		SQL: "SELECT FORMAT('%s#%d', @tenant, n) FROM UNNEST(GENERATE_ARRAY(1, 25000)) AS n"}
	if _, err := bigquery.DryRun(t.Context(), o); err != nil {
		t.Fatal(err)
	}
	r := open(t, o, nil)
	all, err := read(t.Context(), r, 0, r.Len())
	if err != nil || len(all) != 25000 {
		t.Fatalf("read %d keys, %v", len(all), err)
	}
	wantKeys(t, open(t, o, r.State()), 12345, 12400, all)
	if again := open(t, o, nil); !slices.Equal(again.State(), r.State()) {
		t.Errorf("the query ran twice: %s and %s", r.State(), again.State())
	}
}
