package task

import (
	"errors"
	"slices"

	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/verify"
)

// Achieved lists the tenants that are now backfilled, proven or cleared.
func Achieved(res jobs.Result) []string { return slices.Concat(res.Complete, res.Proven) }

// Add adds to total the result of another part of the same task.
func Add(total *jobs.Result, part jobs.Result) {
	room := job.MaxListed - len(total.FailedKeys)
	total.Add(part.Counts)
	total.Complete = append(total.Complete, part.Complete...)
	total.Proven = append(total.Proven, part.Proven...)
	total.FailedKeys = append(total.FailedKeys, part.FailedKeys[:min(len(part.FailedKeys), room)]...)
	total.Bypassed = append(total.Bypassed, part.Bypassed...)
	total.Ran = total.Ran || part.Ran
	total.Resumed = total.Resumed || part.Resumed
}

// ReachedEnd reports whether err is about the rows of a job that otherwise went well.
func ReachedEnd(err error) bool {
	return errors.Is(err, jobs.ErrFailedKeys) || errors.Is(err, verify.ErrDifferences)
}
