package job

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/jobs"
)

// Defaults and limits of [jobs.Options].
const (
	DefaultWorkers    = 8
	DefaultBatchRows  = 500
	DefaultBatchBytes = 1 << 20

	maxWorkers    = 1024
	maxBatchRows  = 100_000
	maxBatchBytes = 64 << 20
)

func checkRate(r jobs.Rate) error {
	if !(r.Rows >= 0 && r.Bytes >= 0) || math.IsInf(r.Rows+r.Bytes, 0) {
		return fmt.Errorf("%w: a rate must be a finite number, and not negative", config.ErrInvalid)
	}
	return nil
}

func checkCount(what string, n, limit int) error {
	if n < 0 || n > limit {
		return fmt.Errorf("%w: %s is %d, and must be between 1 and %d", config.ErrInvalid, what, n, limit)
	}
	return nil
}

func resolved(o jobs.Options) (jobs.Options, error) {
	switch {
	case len(o.Tenants) == 0:
		return o, fmt.Errorf("%w: name at least one tenant, or '*'", config.ErrInvalid)
	case o.KeysArePrefixes && o.Keys == nil:
		return o, fmt.Errorf("%w: keys are said to be prefixes, but there is no key list", config.ErrInvalid)
	}
	o.Tenants = slices.Compact(slices.Sorted(slices.Values(o.Tenants)))
	o.Workers = cmp.Or(o.Workers, DefaultWorkers)
	o.BatchRows = cmp.Or(o.BatchRows, DefaultBatchRows)
	o.BatchBytes = cmp.Or(o.BatchBytes, DefaultBatchBytes)
	return o, cmp.Or(
		checkCount("the number of workers", o.Workers, maxWorkers),
		checkCount("the number of rows in a batch", o.BatchRows, maxBatchRows),
		checkCount("the number of bytes in a batch", o.BatchBytes, maxBatchBytes),
		checkRate(o.Rate),
	)
}

// id is the same for commands that may share their work.
func (s Spec) id() string {
	list := ""
	if s.Keys != nil {
		list = fmt.Sprint(s.KeysArePrefixes, " ", s.Keys.ID())
	}
	return string(s.Kind) + "-" + keylist.Digest(append([]string{s.Mode, list}, s.Tenants...)...)
}
