// Package bqtest is a loopback stand-in for the part of BigQuery's REST API that package bigquery uses:
// jobs, their results, and the datasets and tables that those go to. It parses no SQL.
package bqtest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"

	api "google.golang.org/api/bigquery/v2"
)

// Call names a kind of request.
type Call string

// The requests that the server answers.
const (
	Insert  Call = "insert"
	Get     Call = "get"
	Results Call = "results" // a result's schema and size
	Page    Call = "page"    // a result's rows
	Dataset Call = "dataset" // getting or creating one
	Table   Call = "table"   // getting or changing one
)

// Server is a fake BigQuery. Its methods are safe for concurrent use.
type Server struct {
	URL string // for bq.Options.Endpoint

	rows func(sql, tenant string) [][]any

	mu         sync.Mutex
	jobs       map[string]*job
	datasets   map[string]*api.Dataset
	tables     map[string]*table
	noDatasets bool
	account    int
	queries    int
	pageSize   int
	bytes      int64
	failures   []string
	fault      func(Call) int
}

// Start runs a server until the test ends. For each query it calls rows, which must not call the
// Server, and whose values are string, []byte, int, int64, float64 or nil.
func Start(t testing.TB, rows func(sql, tenant string) [][]any) *Server {
	s := &Server{
		rows: rows, pageSize: 1000, bytes: 10 << 20,
		jobs: map[string]*job{}, datasets: map[string]*api.Dataset{}, tables: map[string]*table{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /projects/{project}/jobs", s.handle(Insert, s.insert))
	mux.HandleFunc("GET /projects/{project}/jobs/{job}", s.handle(Get, s.get))
	mux.HandleFunc("GET /projects/{project}/queries/{job}", s.handle(Page, s.results))
	const dataset, oneTable = "/projects/{project}/datasets", "/{dataset}/tables/{table}"
	mux.HandleFunc("POST "+dataset, s.handle(Dataset, s.insertDataset))
	mux.HandleFunc("GET "+dataset+"/{dataset}", s.handle(Dataset, s.getDataset))
	mux.HandleFunc("GET "+dataset+oneTable, s.handle(Table, s.onTable((*table).get)))
	mux.HandleFunc("PATCH "+dataset+oneTable, s.handle(Table, s.onTable((*table).patch)))
	mux.HandleFunc("GET "+dataset+oneTable+"/data", s.handle(Page, s.onTable(s.tableData)))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Queries counts the jobs created so far. Dry runs create none.
func (s *Server) Queries() (n int) {
	s.locked(func() { n = s.queries })
	return n
}

// SetPageSize caps the rows of a page. The default is 1,000.
func (s *Server) SetPageSize(rows int) { s.locked(func() { s.pageSize = rows }) }

// SetBytes sets the bytes that every query processes. The default is 10 MiB.
func (s *Server) SetBytes(n int64) { s.locked(func() { s.bytes = n }) }

// FailJobs makes the next jobs fail, one for each reason, such as "backendError" or "invalidQuery".
func (s *Server) FailJobs(reasons ...string) { s.locked(func() { s.failures = reasons }) }

// SetFault installs a hook that sees each request, one at a time, and must not call the Server. If
// it returns an HTTP status other than zero, the request takes effect but that error is its reply.
func (s *Server) SetFault(hook func(Call) (status int)) { s.locked(func() { s.fault = hook }) }

// SwitchAccount makes later requests come from another account, which sees the tables but not the jobs so far.
func (s *Server) SwitchAccount() { s.locked(func() { s.account++ }) }

// Expire drops the anonymous results of all jobs so far, as BigQuery does after a day.
func (s *Server) Expire() {
	s.locked(func() {
		for _, j := range s.jobs {
			j.expired = j.spec.Configuration.Query.DestinationTable == nil
		}
	})
}

func (s *Server) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *Server) handle(kind Call, answer func(*http.Request) (int, any)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		call := kind
		if r.FormValue("maxResults") == "0" {
			call = Results
		}
		var status int
		var body any
		s.locked(func() {
			status, body = answer(r)
			if s.fault != nil {
				status = cmp.Or(s.fault(call), status)
			}
		})
		if status != http.StatusOK {
			body = map[string]any{"error": map[string]any{"code": status, "message": http.StatusText(status)}}
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
	}
}

func (s *Server) insert(r *http.Request) (int, any) {
	var spec api.Job
	if json.NewDecoder(r.Body).Decode(&spec) != nil || spec.JobReference == nil ||
		spec.Configuration == nil || spec.Configuration.Query == nil {
		return http.StatusBadRequest, nil
	}
	if s.jobs[spec.JobReference.JobId] != nil {
		return http.StatusConflict, nil
	}
	query := spec.Configuration.Query
	j := newJob(spec, s.rows(query.Query, tenantOf(query)), s.bytes)
	if spec.Configuration.DryRun {
		return http.StatusOK, j.spec
	}
	if len(s.failures) > 0 {
		j.fail(s.failures[0])
		s.failures = s.failures[1:]
	} else if query.MaximumBytesBilled > 0 && s.bytes > query.MaximumBytesBilled {
		j.fail("bytesBilledLimitExceeded")
	} else if query.DestinationTable != nil {
		s.store(j, query.DestinationTable)
	}
	j.account = s.account
	s.jobs[spec.JobReference.JobId] = j
	s.queries++
	running := j.spec
	running.Status = &api.JobStatus{State: "RUNNING"}
	return http.StatusOK, running
}

// find needs a job's location unless that is a multi-region, as BigQuery does.
func (s *Server) find(r *http.Request) (*job, int) {
	switch j := s.jobs[r.PathValue("job")]; {
	case j == nil || j.spec.JobReference.Location != cmp.Or(r.FormValue("location"), defaultLocation):
		return nil, http.StatusNotFound
	case j.account != s.account:
		return nil, http.StatusForbidden
	default:
		return j, http.StatusOK
	}
}

func (s *Server) get(r *http.Request) (int, any) {
	j, status := s.find(r)
	if j == nil {
		return status, nil
	}
	return status, j.spec
}

func (s *Server) results(r *http.Request) (int, any) {
	j, status := s.find(r)
	if j == nil {
		return status, nil
	}
	if j.expired {
		return http.StatusNotFound, nil
	}
	page, ok := s.page(j, r)
	if !ok || j.spec.Status.ErrorResult != nil {
		return http.StatusBadRequest, nil
	}
	return http.StatusOK, page
}

// page returns the rows of a job that a request asks for.
func (s *Server) page(j *job, r *http.Request) (_ *api.GetQueryResultsResponse, ok bool) {
	from, err := strconv.Atoi(cmp.Or(r.FormValue("pageToken"), r.FormValue("startIndex"), "0"))
	if err != nil || from < 0 {
		return nil, false
	}
	size := s.pageSize
	if asked, err := strconv.Atoi(r.FormValue("maxResults")); err == nil {
		size = min(size, asked)
	}
	return j.page(from, size), true
}
