package task

import (
	"errors"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/verify"
)

// Outcome is what came of a task, or how far it had come.
type Outcome struct {
	job.Counts `json:"counts"`
	// Achieved lists the tenants that are now backfilled, proven or cleared.
	Achieved   text.List `json:"achieved,omitempty"`
	FailedKeys []Note    `json:"failed_keys,omitempty"`
	// Bypassed has a row for each tenant that differed at switch-read or later.
	Bypassed []Note `json:"bypassed,omitempty"`
	// Ran is false if no job was needed, or none could begin.
	Ran     bool `json:"ran"`
	Resumed bool `json:"resumed"`
}

// Note is something that a job found about a row.
type Note struct {
	Key    text.Bytes `json:"key"`
	Tenant text.Bytes `json:"tenant"`
	Reason string     `json:"reason"`
}

func notes(found []job.Note) (list []Note) {
	for _, n := range found {
		list = append(list, Note{Key: text.Bytes(n.Key), Tenant: text.Bytes(n.Tenant), Reason: n.Reason})
	}
	return list
}

// Add adds the outcome of another part of the same task.
func (o *Outcome) Add(part Outcome) {
	o.Counts.Add(part.Counts)
	o.Achieved = append(o.Achieved, part.Achieved...)
	o.FailedKeys = append(o.FailedKeys, part.FailedKeys[:min(len(part.FailedKeys), job.MaxListed-len(o.FailedKeys))]...)
	o.Bypassed = append(o.Bypassed, part.Bypassed...)
	o.Ran = o.Ran || part.Ran
	o.Resumed = o.Resumed || part.Resumed
}

// ReachedEnd reports whether err is about the rows of a job that otherwise went well.
func ReachedEnd(err error) bool {
	return errors.Is(err, job.ErrFailedKeys) || errors.Is(err, verify.ErrDifferences)
}
