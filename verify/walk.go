package verify

import (
	"context"
	"errors"
	"fmt"
	"io"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
)

// maxScans is how many scans of the target one worker keeps open. A key with more salts than that is
// swept in two passes.
const maxScans = 16

// joinable reports whether the target can be read beside the source, in the same order. If not, one
// pass looks up each source row in the target, and another each target row in the source.
func joinable(j *job.Job) bool {
	_, scans := j.TargetRanges()
	return scans > 0 && scans <= maxScans
}

// pairing is how a job brings the two tables together.
type pairing struct {
	sample float64
	proves bool
	joined bool // set by ranges
}

func (pr *pairing) ranges(j *job.Job) (source, target []row.Range) {
	pr.joined = pr.sample == 0 && joinable(j)
	if !pr.joined && pr.sample == 0 {
		target, _ = j.TargetRanges()
	}
	return j.SourceRanges(), target
}

// lastKey keeps rows that only the target has within a piece.
func (pr *pairing) lastKey(ctx context.Context, j *job.Job, ranges []row.Range) (string, error) {
	if !pr.joined {
		return "", nil
	}
	read := bt.Read{Ranges: ranges, Filter: bt.KeysOnly, Reversed: true, ReadOptions: j.Tables.Patient()}
	read.Page = 1
	rows, err := j.Reader.Read(ctx, reader.Query{Read: read})
	if err != nil {
		return "", err
	}
	defer rows.Close()
	switch e, err := rows.Next(); {
	case errors.Is(err, io.EOF):
		return "", nil
	case err != nil:
		return "", fmt.Errorf("read %s: %w", j.Tables.Target.Name, err)
	default:
		return e.Key, nil
	}
}

// policy is what a sweep and an audit do differently.
type policy interface {
	// stray is given a source key that fits no tenant and is not excluded, and counts it.
	stray(ctx context.Context, w *walker, key string) error
	// suspect reports whether a row needs a second look although its verdict is no mismatch.
	suspect(w *walker, source row.Row, target *reader.Entry, verdict compare.Verdict) bool
	// see is shown each source row of the job's tenants.
	see(ctx context.Context, w *walker, source row.Row) error
	// resolve deals for good with up to [reader.LookupBatch] rows that one look did not settle.
	resolve(ctx context.Context, w *walker, keys []string) error
	// fail is given a row that cannot be dealt with.
	fail(ctx context.Context, w *walker, key string, cause error) error
}

// walker is one worker. It compares the two sides of each row, and hands the doubtful rows to its
// policy before the checkpoint passes them.
type walker struct {
	job     *job.Job
	pairing *pairing
	policy  policy
	filter  *job.TenantFilter

	piece    *job.Piece
	counts   jobs.Counts
	suspects []string
	kept     []row.Cell
	future   int64 // no timestamp up to this one lies in the future
}

func (pr *pairing) worker(pol policy) func(*job.Job) func(context.Context, *job.Piece) error {
	return func(j *job.Job) func(context.Context, *job.Piece) error {
		return (&walker{job: j, pairing: pr, policy: pol, filter: j.NewTenantFilter()}).walk
	}
}

func (w *walker) walk(ctx context.Context, p *job.Piece) error {
	w.piece = p
	w.counts = jobs.Counts{}
	w.suspects = w.suspects[:0]
	switch {
	case p.Side == job.Target:
		return w.extras(ctx)
	case w.pairing.joined && !p.Listed, p.Listed && w.job.Mapper.Servable(p.Ranges) == nil:
		return w.joinAround(ctx, p.Ranges)
	default:
		return w.lookUp(ctx)
	}
}

// pass settles the rows met so far, and moves the checkpoint to key.
func (w *walker) pass(ctx context.Context, key string) error {
	if err := w.piece.Pace(ctx); err != nil {
		return err
	}
	for keys := w.suspects; len(keys) > 0; {
		n := min(len(keys), reader.LookupBatch)
		if err := w.resolve(ctx, keys[:n]); err != nil {
			return err
		}
		keys = keys[n:]
	}
	if !w.job.DryRun() {
		if err := w.job.Tables.RecordOrder(ctx, w.job.Member.Lease.View().State); err != nil {
			return err
		}
	}
	counts := w.counts
	w.counts = jobs.Counts{}
	w.suspects = w.suspects[:0]
	return w.piece.Pass(key, counts)
}

// resolve takes rows one at a time if one of them spoils a request that they share.
func (w *walker) resolve(ctx context.Context, keys []string) error {
	before := w.counts
	err := w.policy.resolve(ctx, w, keys)
	if !errors.As(err, new(readError)) {
		return err
	}
	w.counts = before
	if len(keys) == 1 {
		return w.policy.fail(ctx, w, keys[0], err)
	}
	for i := range keys {
		if err := w.resolve(ctx, keys[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

// readError is a failure to read rows that may be the fault of one of them.
type readError struct{ error }

func blameRow(err error) error {
	if job.RowFault(err) {
		return readError{err}
	}
	return err
}

// joinAround joins ranges, and steps round a target row that cannot be read.
func (w *walker) joinAround(ctx context.Context, ranges []row.Range) error {
	for len(ranges) > 0 {
		last, err := w.join(ctx, ranges)
		if !errors.As(err, new(reader.TargetError)) || !job.RowFault(err) {
			return err
		}
		if last != "" {
			ranges = row.Clip(ranges, row.After(last, false))
		}
		key, keyErr := w.job.EdgeKey(ctx, w.job.Tables.Source, ranges, false)
		if keyErr != nil || key == "" {
			return errors.Join(err, keyErr)
		}
		if _, err := w.join(ctx, row.Clip(ranges, row.Range{End: key})); err != nil {
			return err
		}
		if tenant, fits := w.job.Mapper.Tenants.Of(key); fits && w.filter.Cares(tenant) {
			w.counts.Rows++
			w.suspects = append(w.suspects, key)
		} else if err := w.visit(ctx, &reader.Entry{Row: row.Row{Key: key}}, nil); err != nil {
			return err
		}
		if err := w.pass(ctx, key); err != nil {
			return err
		}
		ranges = row.Clip(ranges, row.After(key, false))
	}
	return nil
}

// join reads both tables side by side, and returns the last key that it met.
func (w *walker) join(ctx context.Context, ranges []row.Range) (last string, err error) {
	read := bt.Read{Ranges: ranges, ReadOptions: w.job.Tables.Patient()}
	targets, err := w.job.Reader.Read(ctx, reader.Query{Read: read})
	if err != nil {
		return "", err
	}
	join := reader.NewJoin(w.job.ScanSource(ctx, ranges, nil), targets, false)
	defer join.Close()
	for {
		source, target, err := join.Next()
		switch {
		case errors.Is(err, io.EOF):
			return last, w.pass(ctx, last)
		case errors.As(err, new(reader.TargetError)):
			return last, fmt.Errorf("read %s after key %q: %w", w.job.Tables.Target.Name, last, err)
		case err != nil:
			return last, err
		}
		e := source
		if e == nil {
			e = target
		}
		err = w.visit(ctx, source, target)
		if err == nil && w.piece.Read(e.Size()) {
			err = w.pass(ctx, e.Key)
		}
		last = e.Key
		if err != nil {
			return last, err
		}
	}
}

// visit takes one look at a row. Either side may be nil.
func (w *walker) visit(ctx context.Context, source, target *reader.Entry) error {
	var r row.Row
	if source != nil {
		r = source.Row
	} else {
		r.Key = target.Key
	}
	tenant, fits := w.job.Mapper.Tenants.Of(r.Key)
	switch {
	case fits && !w.filter.Cares(tenant):
		return nil
	case !fits && !w.job.Mapper.Rules.Key(r.Key):
		return w.policy.stray(ctx, w, r.Key)
	}
	excluded := source != nil && w.count(r)
	if source != nil && source.Err != nil && !w.job.Mapper.Rules.Key(r.Key) && (target == nil || !target.Home) {
		return w.policy.fail(ctx, w, r.Key, source.Err)
	}
	if err := w.policy.see(ctx, w, r); err != nil {
		return err
	}
	verdict := w.job.Comparer.Diff(r, target)
	if target == nil && verdict == compare.Surplus { // all of its cells are about to expire
		target = &reader.Entry{}
	}
	switch {
	case verdict.Mismatch() || (target != nil && w.policy.suspect(w, r, target, verdict)):
		w.suspects = append(w.suspects, r.Key)
	case verdict == compare.AtHome:
		w.counts.AtHome++
	case source != nil && !excluded:
		w.counts.Matching++
	}
	return nil
}

// count counts a source row, and reports whether the exclusions leave nothing of it.
func (w *walker) count(r row.Row) (excluded bool) {
	size := r.Size()
	w.counts.Rows++
	w.counts.Bytes += int64(size)
	if w.job.Mapper.Rules.Empty() {
		return false
	}
	if cap(w.kept) < len(r.Cells) {
		w.kept = make([]row.Cell, 0, 2*len(r.Cells))
	}
	kept := row.Row{Key: r.Key, Cells: w.job.Mapper.Rules.Keep(w.kept, r)}
	w.counts.ExcludedCells += int64(len(r.Cells) - len(kept.Cells))
	if w.job.Mapper.Rules.Key(r.Key) {
		kept.Key = ""
	}
	w.counts.ExcludedBytes += int64(size - kept.Size())
	excluded = kept.Key == "" || (len(kept.Cells) == 0 && len(r.Cells) > 0)
	if excluded {
		w.counts.Excluded++
	}
	return excluded
}

func sampleFilter(share float64) *pb.RowFilter {
	if share <= 0 || share >= 1 {
		return nil
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_RowSampleFilter{RowSampleFilter: share}}
}
