package beamrun

import (
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
)

// The types here are how a task and its result are written in orders and tickets. Keys and tenants
// may hold any bytes, so they are escaped.

// wireTask is the part of a task that can leave its process.
type wireTask struct {
	Kind       jobs.Kind `json:"kind"`
	Tenants    text.List `json:"tenants"`
	Workers    int       `json:"workers,omitempty"`
	BatchRows  int       `json:"batch_rows,omitempty"`
	BatchBytes int       `json:"batch_bytes,omitempty"`
	Rate       jobs.Rate `json:"rate,omitzero"`
	Query      wireQuery `json:"query,omitzero"`
	Prefixes   bool      `json:"prefixes,omitempty"`
	Sample     float64   `json:"sample,omitempty"`
	NoRepair   bool      `json:"no_repair,omitempty"`
	DryRun     bool      `json:"dry_run,omitempty"`
}

type wireQuery struct {
	SQL      string `json:"sql"`
	Project  string `json:"project"`
	Location string `json:"location,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	MaxBytes int64  `json:"max_bytes,omitempty"`
	JobKey   string `json:"job_key,omitempty"`
	Dataset  string `json:"dataset,omitempty"`
}

func wireTaskOf(t task.Task) wireTask {
	q := t.Query
	return wireTask{
		Kind: t.Kind, Tenants: t.Tenants, Workers: t.Workers, BatchRows: t.BatchRows, BatchBytes: t.BatchBytes,
		Rate: t.Rate, Prefixes: t.KeysArePrefixes, Sample: t.Sample, NoRepair: t.NoRepair, DryRun: t.DryRun,
		Query: wireQuery{q.SQL, q.Project, q.Location, q.Endpoint, q.MaxBytesBilled, q.JobKey, q.Dataset},
	}
}

func (w wireTask) task() task.Task {
	q := w.Query
	t := task.Task{
		Kind: w.Kind,
		Options: jobs.Options{
			Tenants: w.Tenants, Workers: w.Workers, BatchRows: w.BatchRows, BatchBytes: w.BatchBytes,
			Rate: w.Rate, KeysArePrefixes: w.Prefixes, Sample: w.Sample, NoRepair: w.NoRepair, DryRun: w.DryRun,
		},
		Query: bigquery.Options{
			SQL: q.SQL, Project: q.Project, Location: q.Location, Endpoint: q.Endpoint,
			MaxBytesBilled: q.MaxBytes, JobKey: q.JobKey, Dataset: q.Dataset,
		},
	}
	if len(w.Tenants) > 0 {
		t.Query.Tenant = w.Tenants[0]
	}
	return t
}

// wireResult is the part of a result that the launcher reports.
type wireResult struct {
	Counts     jobs.Counts   `json:"counts"`
	Achieved   text.List     `json:"achieved,omitempty"`
	FailedKeys []wireFinding `json:"failed_keys,omitempty"`
	Bypassed   []wireFinding `json:"bypassed,omitempty"`
	Ran        bool          `json:"ran"`
	Resumed    bool          `json:"resumed"`
}

type wireFinding struct {
	Key    text.Bytes `json:"key"`
	Tenant text.Bytes `json:"tenant"`
	Reason string     `json:"reason"`
}

func wireResultOf(res jobs.Result) wireResult {
	convert := func(found []jobs.Finding) (list []wireFinding) {
		for _, f := range found {
			list = append(list, wireFinding{text.Bytes(f.Key), text.Bytes(f.Tenant), f.Reason})
		}
		return list
	}
	return wireResult{
		Counts: res.Counts, Achieved: task.Achieved(res), Ran: res.Ran, Resumed: res.Resumed,
		FailedKeys: convert(res.FailedKeys), Bypassed: convert(res.Bypassed),
	}
}

func (w wireResult) result(kind jobs.Kind) jobs.Result {
	convert := func(found []wireFinding) (list []jobs.Finding) {
		for _, f := range found {
			list = append(list, jobs.Finding{Key: string(f.Key), Tenant: string(f.Tenant), Reason: f.Reason})
		}
		return list
	}
	res := jobs.Result{
		Counts: w.Counts, Ran: w.Ran, Resumed: w.Resumed,
		FailedKeys: convert(w.FailedKeys), Bypassed: convert(w.Bypassed),
	}
	if kind == jobs.Sweep {
		res.Proven = w.Achieved
	} else {
		res.Complete = w.Achieved
	}
	return res
}
