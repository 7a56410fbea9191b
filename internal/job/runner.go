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
	*Job
	board   *board
	tally   tally
	brakes  Brakes
	stints  map[string]*stint
	ended   chan *stint
	meter   meter
	stale   bool // the board is known to be out of date
	listAt  time.Time
	brakeAt time.Time
}

func newRunner(j *Job) *runner {
	return &runner{Job: j, stints: map[string]*stint{}, ended: make(chan *stint)}
}

func (r *runner) run(ctx context.Context) (Summary, error) {
	working, stop := context.WithCancel(ctx)
	h, err := r.loop(working)
	stop()
	for len(r.stints) > 0 {
		_ = r.collect(<-r.ended) // they were stopped, for the reason in err
	}
	if err != nil {
		return Summary{Counts: r.tally.counts}, err
	}
	if h.State != Failed {
		r.cleanUp(ctx)
	}
	if h.State == Void {
		return Summary{Counts: r.tally.counts}, Left(r.spec.Kind, r.Names)
	}
	r.tally = tally{counts: h.Counts}
	r.report(ctx, true)
	return h.summary(), nil
}

// cleanUp is done by every process, as one that was late may have leased a shard of the ended job.
func (r *runner) cleanUp(ctx context.Context) {
	ctx, cancel := r.afterwards(ctx)
	defer cancel()
	if err := cmp.Or(erase(ctx, r.store, r.id, r.Under), r.tidy(ctx)); err != nil {
		r.Log.WarnContext(ctx, "the records of an ended job were not all removed", "error", err)
	}
}

// loop returns the job's head once it has ended.
func (r *runner) loop(ctx context.Context) (head, error) {
	tick := time.NewTicker(max(interval.JobTick(r.Config.Timing), time.Millisecond))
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
		case s := <-r.ended:
			if err := r.collect(s); err != nil {
				return head{}, err
			}
			if s.ended != nil {
				return *s.ended, nil
			}
		case <-tick.C:
		case <-ctx.Done():
			return head{}, ctx.Err()
		}
	}
}

// look brings the runner's knowledge up to date, as far as is due, and finds out if the job is over.
func (r *runner) look(ctx context.Context) (head, error) {
	state, err := r.Leased(ctx)
	if err != nil {
		return head{}, err
	}
	if void(r.spec.Kind, r.Names, r.Under, state) {
		return r.updateHead(ctx, func(h *head) {
			h.State = Void
			h.Ended = r.Config.Now().UTC()
			h.Counts = r.tally.counts
		})
	}
	if time.Since(r.brakeAt) >= interval.Look(r.Config.Timing) {
		all, err := GetBrakes(ctx, r.Tables.Control)
		if err != nil {
			return head{}, err
		}
		r.setBrakes(ctx, all[r.spec.Kind])
	}
	if r.board != nil && time.Since(r.listAt) < r.interval() {
		r.count()
		return head{State: Running}, nil
	}
	b, err := readBoard(ctx, r.store, r.key(""), r.plan, r.round, r.Config.Now())
	if err != nil {
		return head{}, err
	}
	r.listAt = time.Now()
	r.stale = false
	if b.open.Version == "" {
		return r.whyEnded(ctx, true)
	}
	r.board = b
	r.count()
	if r.tally.pending == 0 {
		return r.whyEnded(ctx, false)
	}
	return head{State: Running}, nil
}

// whyEnded reads the head of a job that seems to be over, or whose records are gone.
func (r *runner) whyEnded(ctx context.Context, gone bool) (head, error) {
	h, _, err := get[head](ctx, r.store, headPrefix+r.id)
	if err == nil && gone && h.State == Running {
		_, err = r.updateHead(ctx, func(h *head) {
			h.State = Void
			h.Ended = r.Config.Now().UTC()
		})
		return h, cmp.Or(err, errMovedOn)
	}
	if err == nil && (h.Under != r.Under || h.Round != r.round) {
		err = errMovedOn
	}
	return h, err
}

func (r *runner) setBrakes(ctx context.Context, b Brakes) {
	if b != r.brakes {
		r.Log.WarnContext(ctx, "the brakes have changed", "paused", b.Paused,
			"rows_per_second", b.Rate.Rows, "bytes_per_second", b.Rate.Bytes, "workers", b.Workers)
	}
	r.brakes = b
	r.brakeAt = time.Now()
}

// interval is the time between listings. A process with nothing to do looks as often as it may.
func (r *runner) interval() time.Duration {
	timing := r.Config.Timing
	affordable := time.Duration(len(r.board.slots)*(len(r.tally.owners)+1)) * time.Second / listedPerSecond
	affordable = min(affordable, 4*timing.Lease)
	if r.stale || (len(r.stints) == 0 && !r.brakes.Paused) {
		return max(affordable, interval.JobTick(timing))
	}
	return max(affordable, interval.Look(timing))
}

// count lays this process's own shards over the board, and gives it its share of the rate.
func (r *runner) count() {
	for _, s := range r.stints {
		r.board.put(s.snapshot())
	}
	r.tally = r.board.tally(r.Config.Timing.Lease)
	rate := cmp.Or(r.brakes.Rate, r.spec.Rate, r.tally.rate)
	share := float64(max(len(r.stints), 1)) / float64(max(r.tally.leased-r.tally.owners[r.owner]+len(r.stints), 1))
	r.pacer.set(r.brakes.Paused, rate, share)
}

// collect takes note of a stint that has ended, and returns the error that must stop the process.
func (r *runner) collect(s *stint) error {
	last := s.snapshot()
	delete(r.stints, last.ID)
	if errors.Is(s.err, control.ErrConflict) { // somebody else has it
		last.Owner = "another"
		last.Seen = r.Config.Now()
		last.Done = false
		r.stale = true
		s.err = nil
	}
	r.board.put(last)
	r.count()
	return s.err
}

// assign starts a stint for each free worker, and sees to it that there is work for the rest.
func (r *runner) assign(ctx context.Context) error {
	workers := cmp.Or(r.brakes.Workers, r.spec.Workers)
	for _, id := range slices.Sorted(maps.Keys(r.stints))[min(workers, len(r.stints)):] {
		r.stints[id].ask.Store(askRelease)
	}
	endID := "end-" + strconv.Itoa(r.round)
	if r.tally.pending == 0 {
		r.board.offer(shard{ID: endID, Side: ending})
	}
	var fresh []*stint
	free := 0
	for id, s := range r.board.slots { // in no order, so that processes seldom reach for the same one
		switch {
		case s.Done || r.stints[id] != nil || (s.Owner != r.owner && r.board.leased(s.shard, r.Config.Timing.Lease)):
		case s.Side == ending && (id != endID || r.tally.pending > 0):
		case s.Side == Target && r.tally.sources > 0: // one side after the other, or both would report a row
		case len(r.stints) < workers && (!r.brakes.Paused || s.Side == ending):
			r.stints[id] = newStint(r.Job, s, r.tally.counts)
			fresh = append(fresh, r.stints[id])
		default:
			free++
		}
	}
	r.count()
	for _, s := range fresh {
		go func() {
			s.err = s.run(ctx)
			r.ended <- s
		}()
	}
	if free > 0 || r.brakes.Paused || r.tally.pending == 0 || len(r.board.slots) >= maxShards {
		return nil
	}
	return r.share(ctx, workers-len(r.stints))
}

// share splits this process's largest shards for idle workers, here or elsewhere, and tells the
// other processes about those here.
func (r *runner) share(ctx context.Context, idle int) error {
	timing := r.Config.Timing
	patience := 2 * max(r.interval(), interval.Look(timing))
	wanted, least := idle, interval.JobTick(timing)
	if idle <= 0 && r.board.listed.Sub(r.board.opening.Idle) < patience {
		wanted = (len(r.stints) + 1) / 2
		least = patience / 2
	}
	largest := slices.SortedFunc(maps.Keys(r.stints), func(a, b string) int {
		return cmp.Compare(r.board.slots[b].Left, r.board.slots[a].Left)
	})
	for _, id := range largest[:min(max(wanted, 0), len(largest))] {
		if s := r.stints[id]; s.worthSplitting(least) {
			s.ask.CompareAndSwap(askNothing, askSplit)
		}
	}
	now := r.Config.Now().UTC()
	if idle <= 0 || r.tally.leased == r.tally.owners[r.owner] || now.Sub(r.board.opening.Idle) < patience/2 {
		return nil
	}
	r.board.opening.Idle = now
	rec, err := swap(ctx, r.store, r.board.open, r.board.opening)
	if err == nil {
		r.board.open = rec
	} else if !errors.Is(err, control.ErrConflict) {
		return err
	}
	return nil
}
