package job

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/jobs"
)

const (
	// listedPerSecond is how many shard records all of a job's processes together may read. The
	// larger the job, the less often each of them looks.
	listedPerSecond = 2000
	// maxShards ends splitting.
	maxShards = 8192
)

// runner is the one goroutine of a process that decides who works on what.
type runner struct {
	job     *Job
	shards  *shardTable
	totals  totals
	brakes  jobs.Brakes
	workers map[string]*worker
	ended   chan *worker
	meter   meter
	stale   bool // the shard table is known to be out of date
	listAt  time.Time
	brakeAt time.Time
}

func newRunner(j *Job) *runner {
	return &runner{job: j, workers: map[string]*worker{}, ended: make(chan *worker)}
}

// run returns the head of the ended job. After an error only its counts are set.
func (r *runner) run(ctx context.Context) (head, error) {
	working, stop := context.WithCancel(ctx)
	h, err := r.loop(working)
	stop()
	for len(r.workers) > 0 {
		_ = r.collect(<-r.ended) // they were stopped, for the reason in err
	}
	if err != nil {
		return head{Counts: r.totals.counts}, err
	}
	if h.State != Failed {
		r.cleanUp(ctx)
	}
	if h.State == Void {
		return head{Counts: r.totals.counts}, Left(r.job.Config, r.job.spec.Kind, r.job.Names)
	}
	r.totals = totals{counts: h.Counts}
	r.report(ctx, true)
	return h, nil
}

// cleanUp is done by every process, as one that was late may have leased a shard of the ended job.
func (r *runner) cleanUp(ctx context.Context) {
	ctx, cancel := r.job.afterwards(ctx)
	defer cancel()
	if err := cmp.Or(erase(ctx, r.job.store, r.job.id, r.job.Under), r.job.tidy(ctx)); err != nil {
		r.job.Log.WarnContext(ctx, "the records of an ended job were not all removed", "error", err)
	}
}

// loop returns the job's head once it has ended.
func (r *runner) loop(ctx context.Context) (head, error) {
	tick := time.NewTicker(max(interval.JobTick(r.job.Config.LiveTiming()), time.Millisecond))
	defer tick.Stop()
	for {
		if h, err := r.look(ctx); err != nil || h.State != Running {
			return h, err
		}
		if err := r.assign(ctx); err != nil {
			return head{}, err
		}
		r.report(ctx, false)
		select {
		case w := <-r.ended:
			if err := r.collect(w); err != nil {
				return head{}, err
			}
			if w.ended != nil {
				return *w.ended, nil
			}
		case <-tick.C:
		case <-ctx.Done():
			return head{}, ctx.Err()
		}
	}
}

// look brings the runner's knowledge up to date, as far as is due, and finds out if the job is over.
func (r *runner) look(ctx context.Context) (head, error) {
	state, err := r.job.Leased(ctx)
	if err != nil {
		return head{}, err
	}
	if void(r.job.spec.Kind, r.job.Names, r.job.Under, state) {
		return r.job.updateHead(ctx, func(h *head) {
			h.State = Void
			h.Ended = r.job.Config.Now().UTC()
			h.Counts = r.totals.counts
		})
	}
	if time.Since(r.brakeAt) >= interval.Look(r.job.Config.LiveTiming()) {
		all, err := GetBrakes(ctx, r.job.Tables.Control)
		if err != nil {
			return head{}, err
		}
		r.setBrakes(ctx, all[r.job.spec.Kind])
	}
	if r.shards != nil && time.Since(r.listAt) < r.interval() {
		r.count()
		return head{State: Running}, nil
	}
	table, err := readShards(ctx, r.job.store, r.job.key(""), r.job.partition, r.job.round, r.job.Config.Now())
	if err != nil {
		return head{}, err
	}
	r.listAt = time.Now()
	r.stale = false
	if table.open.Version == "" {
		return r.whyEnded(ctx, true)
	}
	r.shards = table
	r.count()
	if r.totals.pending == 0 {
		return r.whyEnded(ctx, false)
	}
	return head{State: Running}, nil
}

// whyEnded reads the head of a job that seems to be over, or whose records are gone.
func (r *runner) whyEnded(ctx context.Context, gone bool) (head, error) {
	h, _, err := get[head](ctx, r.job.store, headPrefix+r.job.id)
	if err == nil && gone && h.State == Running {
		_, err = r.job.updateHead(ctx, func(h *head) {
			h.State = Void
			h.Ended = r.job.Config.Now().UTC()
		})
		return h, cmp.Or(err, errMovedOn)
	}
	if err == nil && (h.Under != r.job.Under || h.Round != r.job.round) {
		err = errMovedOn
	}
	return h, err
}

func (r *runner) setBrakes(ctx context.Context, b jobs.Brakes) {
	if b != r.brakes {
		r.job.Log.WarnContext(ctx, "the brakes have changed", "paused", b.Paused,
			"rows_per_second", b.Rate.Rows, "bytes_per_second", b.Rate.Bytes, "workers", b.Workers)
	}
	r.brakes = b
	r.brakeAt = time.Now()
}

// interval is the time between listings. A process with nothing to do looks as often as it may.
func (r *runner) interval() time.Duration {
	timing := r.job.Config.LiveTiming()
	affordable := time.Duration(len(r.shards.byID)*(len(r.totals.owners)+1)) * time.Second / listedPerSecond
	affordable = min(affordable, 4*timing.Lease)
	if r.stale || (len(r.workers) == 0 && !r.brakes.Paused) {
		return max(affordable, interval.JobTick(timing))
	}
	return max(affordable, interval.Look(timing))
}

// count lays this process's own shards over the listed ones, and gives it its share of the rate.
func (r *runner) count() {
	for _, w := range r.workers {
		r.shards.put(w.snapshot())
	}
	r.totals = r.shards.totals(r.job.Config.LiveTiming().Lease)
	rate := cmp.Or(r.brakes.Rate, r.job.spec.Rate, r.totals.rate)
	elsewhere := r.totals.leased - r.totals.owners[r.job.owner]
	share := float64(max(len(r.workers), 1)) / float64(max(elsewhere+len(r.workers), 1))
	r.job.pacer.set(r.brakes.Paused, rate, share)
}

// collect takes note of a worker that has ended, and returns the error that must stop the process.
func (r *runner) collect(w *worker) error {
	last := w.snapshot()
	delete(r.workers, last.ID)
	if errors.Is(w.err, control.ErrConflict) { // somebody else has it
		last.Owner = "another"
		last.Seen = r.job.Config.Now()
		last.Done = false
		r.stale = true
		w.err = nil
	}
	r.shards.put(last)
	r.count()
	return w.err
}

// assign starts a worker on each free shard, up to the process's limit, and finds work for the rest.
func (r *runner) assign(ctx context.Context) error {
	limit := cmp.Or(r.brakes.Workers, r.job.spec.Workers)
	for _, id := range slices.Sorted(maps.Keys(r.workers))[min(limit, len(r.workers)):] {
		r.workers[id].ask.Store(askRelease)
	}
	endID := "end-" + strconv.Itoa(r.job.round)
	if r.totals.pending == 0 {
		r.shards.offer(shard{ID: endID, Side: ending})
	}
	var fresh []*worker
	free := 0
	for id, s := range r.shards.byID { // in no order, so that processes seldom reach for the same one
		leasedElsewhere := s.Owner != r.job.owner && r.shards.leased(s.shard, r.job.Config.LiveTiming().Lease)
		switch {
		case s.Done || r.workers[id] != nil || leasedElsewhere:
		case s.Side == ending && (id != endID || r.totals.pending > 0):
		case s.Side == Target && r.totals.sources > 0: // one side after the other, or both would report a row
		case len(r.workers) < limit && (!r.brakes.Paused || s.Side == ending):
			r.workers[id] = newWorker(r.job, s, r.totals.counts)
			fresh = append(fresh, r.workers[id])
		default:
			free++
		}
	}
	r.count()
	for _, w := range fresh {
		go func() {
			w.err = w.run(ctx)
			r.ended <- w
		}()
	}
	if free > 0 || r.brakes.Paused || r.totals.pending == 0 || len(r.shards.byID) >= maxShards {
		return nil
	}
	return r.share(ctx, limit-len(r.workers))
}

// share splits this process's largest shards for idle workers, here or elsewhere, and tells the
// other processes about those here.
func (r *runner) share(ctx context.Context, idle int) error {
	timing := r.job.Config.LiveTiming()
	patience := 2 * max(r.interval(), interval.Look(timing))
	wanted, least := idle, interval.JobTick(timing)
	if idle <= 0 && r.shards.listed.Sub(r.shards.opening.Idle) < patience {
		wanted = (len(r.workers) + 1) / 2
		least = patience / 2
	}
	largest := slices.SortedFunc(maps.Keys(r.workers), func(a, b string) int {
		return cmp.Compare(r.shards.byID[b].Left, r.shards.byID[a].Left)
	})
	for _, id := range largest[:min(max(wanted, 0), len(largest))] {
		if w := r.workers[id]; w.worthSplitting(least) {
			w.ask.CompareAndSwap(askNothing, askSplit)
		}
	}
	now := r.job.Config.Now().UTC()
	if idle <= 0 || r.totals.leased == r.totals.owners[r.job.owner] || now.Sub(r.shards.opening.Idle) < patience/2 {
		return nil
	}
	r.shards.opening.Idle = now
	rec, err := swap(ctx, r.job.store, r.shards.open, r.shards.opening)
	if err == nil {
		r.shards.open = rec
	} else if !errors.Is(err, control.ErrConflict) {
		return err
	}
	return nil
}
