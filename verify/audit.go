package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
)

// Topics of an audit's notes.
const (
	unaccountedTopic = "unaccounted"
	changedTopic     = "changed"
)

// AuditResult is what an audit found. The lists hold up to 1,000 rows each.
type AuditResult struct {
	// Counts.Unfit counts the unaccounted rows, Counts.Differences the changed ones, and
	// Counts.Settled those whose intents were cleared.
	jobs.Counts
	// Unaccounted lists source rows that fit no tenant and are not excluded.
	Unaccounted []jobs.Finding
	// Changed lists rows that were changed behind the proxy.
	Changed    []jobs.Finding
	FailedKeys []jobs.Finding
	// Under is the log entry that the audit began under, and Began the time.
	Under   int64
	Began   time.Time
	Elapsed time.Duration
	Resumed bool
}

// Clean reports whether the audit found nothing that would be lost with the source.
func (r AuditResult) Clean() bool { return r.Unfit == 0 && r.Differences() == 0 && r.Failed == 0 }

func runAudit(ctx context.Context, cfg config.Config, opts jobs.Options) (AuditResult, error) {
	opts.Keys = nil
	opts.KeysArePrefixes = false
	opts.NoRepair = false
	a, pr := &audit{report: &sweep{opts: opts}}, &pairing{}
	s, notes, err := job.Run(ctx, cfg, job.Spec{
		Kind: jobs.Audit, Options: opts,
		Check: checkStopped, Omit: leftSource, Ranges: pr.ranges, LastKey: pr.lastKey, NewWorker: pr.worker(a),
		Prepare: func(ctx context.Context, j *job.Job) error {
			return cmp.Or(j.AwaitMoves(ctx), awaitReplication(ctx, j))
		},
	})
	return AuditResult{
		Counts: s.Counts, Unaccounted: notes[unaccountedTopic], Changed: notes[changedTopic], FailedKeys: s.FailedKeys,
		Under: s.Under, Began: s.AsOf, Elapsed: s.Elapsed, Resumed: s.Resumed,
	}, err
}

// audit decides what an audit does with each doubtful row. The workers of a process share it.
type audit struct {
	report              *sweep       // for its callback
	strays, differences atomic.Int64 // that this process has listed
}

func (a *audit) stray(ctx context.Context, w *walker, key string) error {
	if !wholeTable(w.job.Names) {
		if tenant, ok := w.job.Mapper.Tenants.OfPrefix(key); !ok || !w.filter.Cares(tenant) {
			return nil
		}
		if err := a.report.markStray(ctx, w, key); err != nil { // in case the tenant is to keep it
			return err
		}
	}
	w.counts.Unfit++
	if a.strays.Add(1) > job.MaxListed {
		return nil
	}
	return w.job.Notes(unaccountedTopic).Put(ctx, jobs.Finding{Key: key, Reason: "its key fits no tenant"})
}

func (a *audit) fail(ctx context.Context, w *walker, key string, cause error) error {
	tenant, _ := w.job.Mapper.Tenants.Of(key)
	return w.piece.Fail(ctx, key, tenant, cause)
}

func (a *audit) see(context.Context, *walker, row.Row) error { return nil }

func (a *audit) suspect(w *walker, source row.Row, target *reader.Entry, _ compare.Verdict) bool {
	return target.Dirty || (target.Home && writtenLate(w, source, target, excuses{}))
}

// excuses are why a source cell may be stamped after stop-write although it went through a proxy.
type excuses struct {
	// lapse is until when a proxy without its lease went on writing to the source, for max_stale at most.
	lapse time.Time
	// leads is how far in the future the application stamps the cells of each family.
	leads map[string]time.Duration
}

func readExcuses(ctx context.Context, w *walker) (e excuses, err error) {
	if e.lapse, err = w.job.Tables.Control.LastLapse(ctx); err != nil {
		return e, err
	}
	e.leads, err = w.job.Marks.Leads(ctx)
	return e, err
}

// writtenLate reports whether a row at home in the target has a source cell that the target lacks,
// stamped after the last write through a proxy can have reached the source. Cells that are still in the
// future say nothing about when they were written, and cells that have expired are no loss.
func writtenLate(w *walker, source row.Row, target *reader.Entry, e excuses) bool {
	tenant, _ := w.job.Mapper.Tenants.Of(source.Key)
	view := w.job.Member.Lease.View()
	timing := view.Timings.Longest()
	moved := view.Of(tenant).MovedAt
	from := moved.Add(min(max(0, e.lapse.Sub(moved)), timing.MaxStale) + timing.Lease + 2*timing.Settle()).UnixMicro()
	now := w.job.Config.Now().Add(w.job.Config.LiveTiming().Grace)
	live := eval.Collect(nil, w.job.Mapper.Rules.Keep(nil, source), w.job.Mapper.Shape().Kept, now)
	return slices.ContainsFunc(live, func(c row.Cell) bool {
		if c.Timestamp <= from+e.leads[c.Family].Microseconds() || c.Timestamp > now.UnixMicro() {
			return false
		}
		_, has := slices.BinarySearchFunc(target.Cells, c, row.Compare)
		return !has
	})
}

func (a *audit) resolve(ctx context.Context, w *walker, keys []string) error {
	targets, err := a.settle(ctx, w, keys)
	if err != nil {
		return err
	}
	verdicts, err := w.job.Comparer.Compare(ctx, keys)
	if err != nil {
		return blameRow(err)
	}
	// At stop-write no new intent comes, so a row is in flight only as it moves home, or is journalled.
	if slices.Contains(verdicts, compare.InFlight) {
		if verdicts, err = a.report.compare(ctx, w, keys); err != nil {
			return err
		}
	}
	sources, err := w.job.Tables.ReadSource(ctx, keys, bt.Read{ReadOptions: w.job.Tables.Patient()})
	if err != nil {
		return blameRow(err)
	}
	excused, excusesErr := readExcuses(ctx, w)
	// Once another finish has got through, rows lose their seals and leave their sources behind.
	state, err := w.job.Tables.Control.State(ctx)
	if err == nil {
		_, err = checkStopped(w.job.Config, state, w.job.Names)
	}
	if err := cmp.Or(err, excusesErr); err != nil {
		return err
	}
	for i, v := range verdicts {
		if tenant, _ := w.job.Mapper.Tenants.Of(keys[i]); !w.job.Cares(state, tenant) {
			continue
		}
		reason := string(kinds[v])
		if v == compare.AtHome && targets[i].Home && writtenLate(w, sources[i], &targets[i], excused) {
			v = compare.Different
			reason = "the source was written after stop-write"
		}
		count(&w.counts, v)
		switch {
		case v.Mismatch():
			err = a.changed(ctx, w, keys[i], kinds[v], reason)
		case v == compare.InFlight && !w.job.DryRun():
			next := suggest.Verify.For(w.job.Config, []string{"TENANT"})
			err = a.fail(ctx, w, keys[i], fmt.Errorf("it differs, and a write to it is still on record: %s", next))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *audit) changed(ctx context.Context, w *walker, key string, kind jobs.DifferenceKind, reason string) error {
	tenant, _ := w.job.Mapper.Tenants.Of(key)
	a.report.tell([]jobs.Difference{{Key: key, Tenant: tenant, Kind: kind}})
	n := a.differences.Add(1)
	if n == 1 {
		w.job.Log.Log(ctx, job.LevelPage, "a row was changed behind the proxy",
			"tenant", text.Show(tenant), "key", text.Show(key), "how", reason)
	}
	if n > job.MaxListed {
		return nil
	}
	return w.job.Notes(changedTopic).Put(ctx, jobs.Finding{Key: key, Tenant: tenant, Reason: reason})
}

// settle waits for the intents of rows to clear or expire, syncs those that expire, and returns the
// rows as the target then has them.
func (a *audit) settle(ctx context.Context, w *walker, keys []string) ([]reader.Entry, error) {
	timing := w.job.Tables.Control.Bound()
	for limit := time.Now().Add(timing.Lease + 3*timing.Settle()); ; {
		targets, err := w.job.Reader.Lookup(ctx, keys, reader.Query{Read: bt.Read{ReadOptions: w.job.Tables.Patient()}})
		dirty := slices.IndexFunc(targets, func(e reader.Entry) bool { return e.Dirty })
		if err != nil || dirty < 0 || w.job.DryRun() {
			return targets, blameRow(err)
		}
		if time.Now().After(limit) {
			return nil, readError{
				fmt.Errorf("row %q has an intent that does not expire: check the proxies' clocks", keys[dirty]),
			}
		}
		var expired []string
		for _, e := range targets {
			if e.Expired {
				expired = append(expired, e.Key)
			}
		}
		errs, err := syncRows(ctx, w, expired)
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
			err = readError{
				fmt.Errorf("it cannot be moved to the target, so delete or replace it through the proxy: %w", errs[i]),
			}
		}
		w.counts.Settled += int64(len(expired))
		if err == nil && len(expired) == 0 {
			err = bt.Sleep(ctx, timing.Poll)
		}
		if err != nil {
			return nil, err
		}
	}
}
