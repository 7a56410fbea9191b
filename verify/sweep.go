package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Topics of a sweep's notes. Each has one note for a tenant.
const (
	repairedTopic = "repaired" // lasts until a proof has restarted the tenant's shadow reads
	bypassedTopic = "bypassed"
	strayTopic    = "stray" // only in memory
)

// maxLooks is how often a row in flight is compared, where a repair would hide a difference.
const maxLooks = 3

// sweep decides what a sweep does with each doubtful row. The workers of a process share it.
type sweep struct {
	opts jobs.Options
	done sync.Map // of onceKey
	mu   sync.Mutex
}

// onceKey names something that a sweep does once for a tenant.
type onceKey struct {
	under         int64
	topic, tenant string
}

func (s *sweep) quick() bool   { return s.opts.Keys != nil || s.opts.Sample > 0 }
func (s *sweep) repairs() bool { return !s.opts.NoRepair && !s.opts.DryRun }
func (s *sweep) proves() bool  { return s.repairs() && !s.quick() }

func (s *sweep) mode() string {
	var words []string
	if s.opts.Keys != nil {
		words = append(words, "key list")
	}
	if s.opts.Sample > 0 {
		words = append(words, fmt.Sprint("sample ", s.opts.Sample))
	}
	if s.opts.NoRepair {
		words = append(words, "no-repair")
	}
	return strings.Join(words, ", ")
}

func (s *sweep) spec() job.Spec {
	pr := &pairing{sample: s.opts.Sample, proves: s.proves()}
	return job.Spec{
		Kind: jobs.Sweep, Mode: s.mode(), Options: s.opts,
		Check: checkVerifying, Ranges: pr.ranges, LastKey: pr.lastKey,
		Prepare: s.prepare, NewWorker: pr.worker(s), Conclude: s.conclude,
	}
}

// once runs do unless it has succeeded before. Two workers may both run it.
func (s *sweep) once(j *job.Job, topic, tenant string, do func() error) error {
	key := onceKey{j.Under, topic, tenant}
	if _, done := s.done.Load(key); done {
		return nil
	}
	err := do()
	if err == nil {
		s.done.Store(key, nil)
	}
	return err
}

func (s *sweep) stray(ctx context.Context, w *walker, key string) error {
	w.counts.Unfit++
	return s.markStray(ctx, w, key)
}

func (s *sweep) markStray(ctx context.Context, w *walker, key string) error {
	tenant, ok := w.job.Mapper.Tenants.OfPrefix(key)
	if !ok || !s.repairs() || !w.filter.Cares(tenant) {
		return nil
	}
	return s.once(w.job, strayTopic, tenant, func() error {
		return bt.Do(ctx, w.job.Config.LiveTiming().WriteTimeout, func(ctx context.Context) error {
			return w.job.Marks.MarkStray(ctx, key)
		})
	})
}

// suspect picks rows with an expired intent, and, until a tenant is proven, rows with a surplus: the
// application may have deleted that cell while the tenant was pending, and reads would return it.
func (s *sweep) suspect(w *walker, source row.Row, target *reader.Entry, verdict compare.Verdict) bool {
	if !s.repairs() {
		return false
	}
	if verdict == compare.Surplus {
		tenant, _ := w.job.Mapper.Tenants.Of(source.Key)
		return target.Expired || !w.job.Member.Lease.View().Of(tenant).Swept
	}
	return target.Expired
}

// see tells the target of cells that are stamped in the future, for the sake of the audit.
func (s *sweep) see(ctx context.Context, w *walker, source row.Row) error {
	if !s.repairs() || !slices.ContainsFunc(source.Cells, func(c row.Cell) bool { return c.Timestamp > w.future }) {
		return nil
	}
	w.future = w.job.Config.Now().Add(w.job.Config.LiveTiming().Grace).UnixMicro()
	if w.job.Marks.NoteLeads(ctx, source.Cells) == nil {
		return nil
	}
	return bt.Do(ctx, w.job.Config.LiveTiming().WriteTimeout, func(ctx context.Context) error {
		return w.job.Marks.NoteLeads(ctx, source.Cells)
	})
}

func (s *sweep) fail(ctx context.Context, w *walker, key string, cause error) error {
	tenant, _ := w.job.Mapper.Tenants.Of(key)
	if state, err := failing.log(ctx, w.job, []string{tenant}); err != nil || state.Of(tenant).Closed {
		return err
	}
	return w.piece.Fail(ctx, key, tenant, cause)
}

var kinds = map[compare.Verdict]jobs.DifferenceKind{
	compare.Missing: jobs.Missing, compare.Extra: jobs.Extra, compare.Different: jobs.Different,
}

func count(c *jobs.Counts, v compare.Verdict) {
	switch v {
	case compare.Equal, compare.Surplus:
		c.Matching++
	case compare.Missing:
		c.Missing++
	case compare.Extra:
		c.Extra++
	case compare.Different:
		c.Different++
	case compare.InFlight:
		c.InFlight++
	case compare.AtHome:
		c.AtHome++
	}
}

func (s *sweep) resolve(ctx context.Context, w *walker, keys []string) error {
	verdicts, err := s.compare(ctx, w, keys)
	if err != nil {
		return err
	}
	// A tenant that has finished differs from its source. Only a worker that holds its lease is sure to know of that.
	if slices.ContainsFunc(verdicts, compare.Verdict.Mismatch) {
		if _, err := w.job.Leased(ctx); err != nil {
			return err
		}
	}
	var (
		found  []jobs.Difference
		others []string // to be synced although they are no difference
	)
	for i, key := range keys {
		tenant, _ := w.job.Mapper.Tenants.Of(key)
		if !w.filter.Cares(tenant) {
			continue
		}
		if _, err := w.job.Mapper.Layout.Locate(key); err != nil && verdicts[i].Mismatch() {
			if err := s.fail(ctx, w, key, err); err != nil {
				return err
			}
			continue
		}
		count(&w.counts, verdicts[i])
		switch {
		case verdicts[i].Mismatch():
			found = append(found, jobs.Difference{Key: key, Tenant: tenant, Kind: kinds[verdicts[i]]})
		case verdicts[i] != compare.AtHome && s.repairs():
			others = append(others, key)
		}
	}
	if err := s.record(ctx, w, found); err != nil {
		return err
	}
	if s.repairs() {
		err = s.repair(ctx, w, found, others)
	}
	s.tell(found)
	return err
}

// compare looks again at rows in flight, unless they are simply going to be repaired.
func (s *sweep) compare(ctx context.Context, w *walker, keys []string) ([]compare.Verdict, error) {
	verdicts, err := w.job.Comparer.Compare(ctx, keys)
	for look := 1; look < maxLooks && err == nil; look++ {
		var again []string
		var at []int
		for i, key := range keys {
			tenant, _ := w.job.Mapper.Tenants.Of(key)
			if verdicts[i] == compare.InFlight &&
				(!s.repairs() || w.job.Member.Lease.View().Rung(tenant) >= tenants.RungSwitchRead) {
				again = append(again, key)
				at = append(at, i)
			}
		}
		if len(again) == 0 {
			break
		}
		if err := bt.Sleep(ctx, interval.DrainCheck(w.job.Config.LiveTiming())); err != nil {
			return nil, err
		}
		var later []compare.Verdict
		later, err = w.job.Comparer.Compare(ctx, again)
		for i, v := range later {
			verdicts[at[i]] = v
		}
	}
	return verdicts, blameRow(err)
}

// record makes durable what follows from differences, before a repair removes the evidence.
func (s *sweep) record(ctx context.Context, w *walker, found []jobs.Difference) error {
	if len(found) == 0 || w.job.DryRun() {
		return nil
	}
	found = slices.CompactFunc(slices.Clone(found), func(a, b jobs.Difference) bool { return a.Tenant == b.Tenant })
	names := make([]string, len(found))
	for i, d := range found {
		names[i] = d.Tenant
	}
	finding := leaving
	if s.repairs() {
		finding = repairing
	}
	state, err := finding.log(ctx, w.job, names)
	for _, d := range found {
		if err == nil && s.repairs() {
			name := logName(w.job, state, d.Tenant)
			err = s.once(w.job, repairedTopic, name, func() error {
				return w.job.Lasting(repairedTopic).Put(ctx, jobs.Finding{Key: name})
			})
		}
		if err == nil && state.Rung(d.Tenant) >= tenants.RungSwitchRead && !state.Of(d.Tenant).SchemaChanged {
			err = s.bypassed(ctx, w, d)
		}
	}
	return err
}

// bypassed deals with a difference in a tenant that had been proven and is read from the target.
func (s *sweep) bypassed(ctx context.Context, w *walker, d jobs.Difference) error {
	return s.once(w.job, bypassedTopic, d.Tenant, func() error {
		w.job.Log.Log(ctx, job.LevelPage,
			"a row differs after the switch: something writes to it without the proxy, or an assumption does not hold",
			"tenant", text.Show(d.Tenant), "key", text.Show(d.Key), "kind", d.Kind)
		return w.job.Notes(bypassedTopic).Put(ctx, jobs.Finding{Key: d.Key, Tenant: d.Tenant, Reason: string(d.Kind)})
	})
}

var errLossy = errors.New("it still differs after a repair, so the layout does not keep all of it")

// repair syncs the rows of found and others, and rechecks those of found.
func (s *sweep) repair(ctx context.Context, w *walker, found []jobs.Difference, others []string) error {
	keys := make([]string, len(found), len(found)+len(others))
	for i, d := range found {
		keys[i] = d.Key
	}
	keys = append(keys, others...)
	errs, err := syncRows(ctx, w, keys)
	if err != nil {
		return err
	}
	if len(found) > 0 {
		verdicts, err := w.job.Comparer.Compare(ctx, keys[:len(found)])
		if err != nil {
			return blameRow(err)
		}
		for i, v := range verdicts {
			if errs[i] == nil && v.Mismatch() {
				errs[i] = errLossy
			}
			found[i].Repaired = errs[i] == nil
			if found[i].Repaired {
				w.counts.Repaired++
			}
		}
	}
	for i, cause := range errs {
		if cause != nil {
			if err := s.fail(ctx, w, keys[i], cause); err != nil {
				return err
			}
		}
	}
	return nil
}

// syncRows repairs rows. It returns the errors that are a row's own, or one that stops the job.
func syncRows(ctx context.Context, w *walker, keys []string) ([]error, error) {
	if _, err := w.job.Leased(ctx); err != nil {
		return nil, err
	}
	errs := w.job.Member.Syncer.Repair(ctx, keys)
	for i, err := range errs {
		view := w.job.Member.Lease.View()
		if err != nil && (!job.RowFault(err) || view.CloseSeq != 0 || view.Finished() || view.Outdated) {
			return nil, fmt.Errorf("repair row %q: %w", keys[i], err)
		}
	}
	return errs, nil
}

func (s *sweep) tell(found []jobs.Difference) {
	if s.opts.OnDifference == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range found {
		s.opts.OnDifference(d)
	}
}
