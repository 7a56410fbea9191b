package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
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

// sweep is the judge of a sweep, shared by the workers of a process.
type sweep struct {
	Options
	done sync.Map // of step
	mu   sync.Mutex
}

// step is something that a sweep does once for a tenant.
type step struct {
	under         int64
	topic, tenant string
}

func newSweep(opts Options) *sweep { return &sweep{Options: opts} }

func (s *sweep) spec() job.Spec {
	pr := &pairing{sample: s.Sample, proves: s.proves()}
	return job.Spec{
		Kind: job.Sweep, Mode: s.mode(), Options: s.job(),
		Check: checkVerifying, Ranges: pr.ranges, LastKey: pr.lastKey,
		Prepare: s.prepare, NewWorker: pr.worker(s), Conclude: s.conclude,
	}
}

// once runs do unless it has succeeded before. Two workers may both run it.
func (s *sweep) once(j *job.Job, topic, tenant string, do func() error) error {
	key := step{j.Under, topic, tenant}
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
	tenant, ok := w.Mapper.Tenants.OfPrefix(key)
	if !ok || !s.repairs() || !w.sieve.Cares(tenant) {
		return nil
	}
	return s.once(w.Job, strayTopic, tenant, func() error {
		return bt.Do(ctx, w.Config.Timing.WriteTimeout, func(ctx context.Context) error { return w.Marks.MarkStray(ctx, key) })
	})
}

// suspect picks rows with an expired intent, and, until a tenant is proven, rows with a surplus: the
// application may have deleted that cell while the tenant was pending, and reads would return it.
func (s *sweep) suspect(w *walker, source row.Row, target *reader.Entry, verdict compare.Verdict) bool {
	if !s.repairs() {
		return false
	}
	if verdict == compare.Surplus {
		tenant, _ := w.Mapper.Tenants.Of(source.Key)
		return target.Expired || !w.Member.Lease.View().Of(tenant).Swept
	}
	return target.Expired
}

// see tells the target of cells that are stamped in the future, for the sake of the audit.
func (s *sweep) see(ctx context.Context, w *walker, source row.Row) error {
	if !s.repairs() || !slices.ContainsFunc(source.Cells, func(c row.Cell) bool { return c.Timestamp > w.future }) {
		return nil
	}
	w.future = w.Config.Now().Add(w.Config.Timing.Grace).UnixMicro()
	if w.Marks.NoteLeads(ctx, source.Cells) == nil {
		return nil
	}
	return bt.Do(ctx, w.Config.Timing.WriteTimeout, func(ctx context.Context) error { return w.Marks.NoteLeads(ctx, source.Cells) })
}

func (s *sweep) fail(ctx context.Context, w *walker, key string, cause error) error {
	tenant, _ := w.Mapper.Tenants.Of(key)
	if _, err := failing.log(ctx, w.Job, []string{tenant}); err != nil {
		return err
	}
	return w.piece.Fail(ctx, key, tenant, cause)
}

var kinds = map[compare.Verdict]Kind{compare.Missing: Missing, compare.Extra: Extra, compare.Different: Different}

func count(c *job.Counts, v compare.Verdict) {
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
	var (
		found  []Difference
		others []string // to be synced although they are no difference
	)
	for i, key := range keys {
		tenant, _ := w.Mapper.Tenants.Of(key)
		if !w.sieve.Cares(tenant) {
			continue
		}
		if _, err := w.Mapper.Layout.Locate(key); err != nil && verdicts[i].Mismatch() {
			if err := s.fail(ctx, w, key, err); err != nil {
				return err
			}
			continue
		}
		switch count(&w.counts, verdicts[i]); {
		case verdicts[i].Mismatch():
			found = append(found, Difference{Key: key, Tenant: tenant, Kind: kinds[verdicts[i]]})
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
	verdicts, err := w.Comparer.Compare(ctx, keys)
	for look := 1; look < maxLooks && err == nil; look++ {
		var again []string
		var at []int
		for i, key := range keys {
			tenant, _ := w.Mapper.Tenants.Of(key)
			if verdicts[i] == compare.InFlight && (!s.repairs() || w.Member.Lease.View().Rung(tenant) >= tenants.RungSwitchRead) {
				again = append(again, key)
				at = append(at, i)
			}
		}
		if len(again) == 0 {
			break
		}
		if err := bt.Sleep(ctx, interval.DrainCheck(w.Config.Timing)); err != nil {
			return nil, err
		}
		var later []compare.Verdict
		later, err = w.Comparer.Compare(ctx, again)
		for i, v := range later {
			verdicts[at[i]] = v
		}
	}
	return verdicts, blameRow(err)
}

// record makes durable what follows from differences, before a repair removes the evidence.
func (s *sweep) record(ctx context.Context, w *walker, found []Difference) error {
	if len(found) == 0 || w.DryRun() {
		return nil
	}
	found = slices.CompactFunc(slices.Clone(found), func(a, b Difference) bool { return a.Tenant == b.Tenant })
	names := make([]string, len(found))
	for i, d := range found {
		names[i] = d.Tenant
	}
	finding := leaving
	if s.repairs() {
		finding = repairing
	}
	state, err := finding.log(ctx, w.Job, names)
	for _, d := range found {
		if err == nil && s.repairs() {
			name := logName(w.Job, state, d.Tenant)
			err = s.once(w.Job, repairedTopic, name, func() error { return w.Lasting(repairedTopic).Put(ctx, job.Note{Key: name}) })
		}
		if err == nil && state.Rung(d.Tenant) >= tenants.RungSwitchRead && !state.Of(d.Tenant).SchemaChanged {
			err = s.bypassed(ctx, w, d)
		}
	}
	return err
}

// bypassed deals with a difference in a tenant that had been proven and is read from the target.
func (s *sweep) bypassed(ctx context.Context, w *walker, d Difference) error {
	return s.once(w.Job, bypassedTopic, d.Tenant, func() error {
		w.Log.Log(ctx, job.LevelPage, "a row differs after the switch: something writes to it without the proxy, or an assumption does not hold",
			"tenant", text.Show(d.Tenant), "key", text.Show(d.Key), "kind", d.Kind)
		return w.Notes(bypassedTopic).Put(ctx, job.Note{Key: d.Key, Tenant: d.Tenant, Reason: string(d.Kind)})
	})
}

var errLossy = errors.New("it still differs after a repair, so the layout does not keep all of it")

// repair syncs the rows of found and others, and rechecks those of found.
func (s *sweep) repair(ctx context.Context, w *walker, found []Difference, others []string) error {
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
		verdicts, err := w.Comparer.Compare(ctx, keys[:len(found)])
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
	if _, err := w.Leased(ctx); err != nil {
		return nil, err
	}
	errs := w.Member.Syncer.Repair(ctx, keys)
	for i, err := range errs {
		if view := w.Member.Lease.View(); err != nil && (!job.RowFault(err) || view.CloseSeq != 0 || view.Finished() || view.Outdated) {
			return nil, fmt.Errorf("repair row %q: %w", keys[i], err)
		}
	}
	return errs, nil
}

func (s *sweep) tell(found []Difference) {
	if s.OnDifference == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range found {
		s.OnDifference(d)
	}
}
