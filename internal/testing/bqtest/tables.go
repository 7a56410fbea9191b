package bqtest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	api "google.golang.org/api/bigquery/v2"
)

// table is a query's destination.
type table struct {
	*job
	expires time.Time // zero for never
}

func tableName(project, dataset, id string) string { return project + "." + dataset + "." + id }

// Tables returns the expiry of each table, by PROJECT.DATASET.TABLE.
func (s *Server) Tables() map[string]time.Time {
	all := map[string]time.Time{}
	s.locked(func() {
		for name, t := range s.tables {
			all[name] = t.expires
		}
	})
	return all
}

// Age brings every table's expiry nearer, and drops those that it reaches.
func (s *Server) Age(by time.Duration) {
	s.locked(func() {
		for name, t := range s.tables {
			if t.expires.IsZero() {
				continue
			}
			t.expires = t.expires.Add(-by)
			if t.expires.Before(time.Now()) {
				delete(s.tables, name)
			}
		}
	})
}

// AddDataset creates a dataset, named PROJECT.DATASET, whose tables do not expire by themselves.
func (s *Server) AddDataset(name, location string) {
	s.locked(func() { s.datasets[name] = &api.Dataset{Location: location} })
}

// RefuseDatasets takes away the right to create datasets.
func (s *Server) RefuseDatasets() { s.locked(func() { s.noDatasets = true }) }

func (s *Server) getDataset(r *http.Request) (int, any) {
	if d := s.datasets[r.PathValue("project")+"."+r.PathValue("dataset")]; d != nil {
		return http.StatusOK, d
	}
	return http.StatusNotFound, nil
}

func (s *Server) insertDataset(r *http.Request) (int, any) {
	var d api.Dataset
	if json.NewDecoder(r.Body).Decode(&d) != nil || d.DatasetReference == nil {
		return http.StatusBadRequest, nil
	}
	name := r.PathValue("project") + "." + d.DatasetReference.DatasetId
	switch {
	case s.noDatasets:
		return http.StatusForbidden, nil
	case s.datasets[name] != nil:
		return http.StatusConflict, nil
	}
	d.Location = cmp.Or(d.Location, defaultLocation)
	s.datasets[name] = &d
	return http.StatusOK, d
}

// store writes a job's rows to its destination, or fails the job.
func (s *Server) store(j *job, to *api.TableReference) {
	name := tableName(to.ProjectId, to.DatasetId, to.TableId)
	switch d := s.datasets[to.ProjectId+"."+to.DatasetId]; {
	case d == nil || d.Location != j.spec.JobReference.Location:
		j.fail("notFound")
	case isScript(j.spec.Configuration.Query.Query):
		j.fail("invalid")
	case s.tables[name] != nil:
		j.fail("duplicate")
	case d.DefaultTableExpirationMs > 0:
		s.tables[name] = &table{j, time.Now().Add(time.Duration(d.DefaultTableExpirationMs) * time.Millisecond)}
	default:
		s.tables[name] = &table{job: j}
	}
}

// onTable answers a request about a table that exists.
func (s *Server) onTable(answer func(*table, *http.Request) (int, any)) func(*http.Request) (int, any) {
	return func(r *http.Request) (int, any) {
		if t := s.tables[tableName(r.PathValue("project"), r.PathValue("dataset"), r.PathValue("table"))]; t != nil {
			return answer(t, r)
		}
		return http.StatusNotFound, nil
	}
}

func (t *table) get(*http.Request) (int, any) {
	found := api.Table{Schema: t.schema, NumRows: uint64(len(t.rows)), Location: t.spec.JobReference.Location}
	if !t.expires.IsZero() {
		found.ExpirationTime = t.expires.UnixMilli()
	}
	return http.StatusOK, found
}

func (t *table) patch(r *http.Request) (int, any) {
	var change api.Table
	if json.NewDecoder(r.Body).Decode(&change) != nil {
		return http.StatusBadRequest, nil
	}
	t.expires = time.UnixMilli(change.ExpirationTime)
	return t.get(r)
}

func (s *Server) tableData(t *table, r *http.Request) (int, any) {
	page, ok := s.page(t.job, r)
	if !ok {
		return http.StatusBadRequest, nil
	}
	return http.StatusOK, api.TableDataList{Rows: page.Rows, PageToken: page.PageToken, TotalRows: int64(page.TotalRows)}
}
