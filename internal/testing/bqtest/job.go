package bqtest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	api "google.golang.org/api/bigquery/v2"
)

const defaultLocation = "US"

// job is a query that has ended, with the rows that it gave then.
type job struct {
	spec    api.Job
	schema  *api.TableSchema
	rows    [][]any
	expired bool
	account int // that ran it
}

func newJob(spec api.Job, rows [][]any, bytes int64) *job {
	schema := schemaOf(rows)
	spec.JobReference.Location = cmp.Or(spec.JobReference.Location, defaultLocation)
	spec.Status = &api.JobStatus{State: "DONE"}
	spec.Statistics = &api.JobStatistics{TotalBytesProcessed: bytes, Query: &api.JobStatistics2{Schema: schema}}
	if isScript(spec.Configuration.Query.Query) {
		spec.Statistics.Query = &api.JobStatistics2{StatementType: "SCRIPT"}
	}
	return &job{spec: spec, schema: schema, rows: rows}
}

func isScript(sql string) bool { return strings.HasPrefix(sql, "DECLARE ") }

func (j *job) fail(reason string) {
	j.spec.Status.ErrorResult = &api.ErrorProto{Reason: reason, Message: "The query failed."}
}

func (j *job) page(from, size int) *api.GetQueryResultsResponse {
	page := &api.GetQueryResultsResponse{JobComplete: true, Schema: j.schema, TotalRows: uint64(len(j.rows))}
	for i := from; i < min(from+size, len(j.rows)); i++ {
		row := new(api.TableRow)
		for _, v := range j.rows[i] {
			_, wire := encode(v)
			row.F = append(row.F, &api.TableCell{V: wire})
		}
		page.Rows = append(page.Rows, row)
	}
	if from+size < len(j.rows) {
		page.PageToken = strconv.Itoa(from + size)
	}
	return page
}

// schemaOf types each column by its values, and as STRING if it has none.
func schemaOf(rows [][]any) *api.TableSchema {
	fields := []*api.TableFieldSchema{{Name: "f0_", Type: "STRING"}}
	for _, row := range rows {
		for i, v := range row {
			if i == len(fields) {
				fields = append(fields, &api.TableFieldSchema{Name: fmt.Sprintf("f%d_", i), Type: "STRING"})
			}
			if v != nil {
				fields[i].Type, _ = encode(v)
			}
		}
	}
	return &api.TableSchema{Fields: fields}
}

func encode(v any) (columnType string, wire any) {
	switch v := v.(type) {
	case []byte:
		return "BYTES", base64.StdEncoding.EncodeToString(v)
	case int, int64:
		return "INTEGER", fmt.Sprint(v)
	case float64:
		return "FLOAT", fmt.Sprint(v)
	}
	return "STRING", v
}

func tenantOf(query *api.JobConfigurationQuery) string {
	for _, p := range query.QueryParameters {
		if p.Name != "tenant" {
			continue
		}
		raw, err := base64.StdEncoding.DecodeString(p.ParameterValue.Value)
		if err == nil && p.ParameterType.Type == "BYTES" {
			return string(raw)
		}
		return p.ParameterValue.Value
	}
	return ""
}
