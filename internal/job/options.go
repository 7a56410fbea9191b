package job

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
)

// Defaults and limits of [Options].
const (
	DefaultWorkers    = 8
	DefaultBatchRows  = 500
	DefaultBatchBytes = 1 << 20

	maxWorkers    = 1024
	maxBatchRows  = 100_000
	maxBatchBytes = 64 << 20
)

// Options are what every job takes. Only Tenants is required.
type Options struct {
	// Tenants may include "*": every tenant that the log does not name when the job begins.
	Tenants []string
	// Workers is how many shards this process works on at once. The default is 8.
	Workers int
	// BatchRows and BatchBytes bound one request. The defaults are 500 rows and 1 MiB.
	BatchRows, BatchBytes int
	// Rate bounds what the whole job reads, over all its processes.
	Rate Rate
	// Keys, if set, lists the rows to visit, in place of a scan. With KeysArePrefixes each stands for
	// every row that starts with it.
	Keys            keylist.Source
	KeysArePrefixes bool
	// DryRun reads and counts as the job would, and writes nothing anywhere.
	DryRun bool
	// OnProgress is called about once a poll and at the end, never concurrently. It must not block.
	OnProgress func(Progress)
}

func checkRate(r Rate) error {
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

func (o Options) resolved() (Options, error) {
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
	return string(s.Kind) + "-" + digest(append([]string{s.Mode, list}, s.Tenants...)...)
}

func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:12])
}

// Keys returns a key list that is held in memory.
func Keys(keys ...string) keylist.Source { return keySlice(slices.Clone(keys)) }

type keySlice []string

func (k keySlice) ID() string    { return digest(k...) }
func (k keySlice) Len() int64    { return int64(len(k)) }
func (k keySlice) State() []byte { return nil }
func (k keySlice) Close() error  { return nil }

func (k keySlice) Open(context.Context, []byte) (keylist.Reader, error) {
	for i, key := range k {
		if err := keylist.CheckKey(key); err != nil {
			return nil, fmt.Errorf("%w: key %d of the list: %w", config.ErrInvalid, i+1, err)
		}
	}
	return k, nil
}

func (k keySlice) Read(_ context.Context, from, to int64, yield func(string) error) error {
	if err := keylist.CheckRange(from, to, k.Len()); err != nil {
		return err
	}
	for _, key := range k[from:to] {
		if err := yield(key); err != nil {
			return err
		}
	}
	return nil
}
