package job_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// fleet runs backfills of tenant "a" as separate processes would, and watches what they write.
type fleet struct {
	*testbed.Bed
	keys  []string
	group errgroup.Group

	mu       sync.Mutex
	byKey    map[string]int
	byCaller map[string]int
	dead     map[string]bool
	latency  time.Duration
}

func runFleet(t *testing.T, rows int, test func(*testing.T, *fleet)) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		f := &fleet{
			Bed: b, keys: b.Fill(rows, 1, "a"), byKey: map[string]int{}, byCaller: map[string]int{}, dead: map[string]bool{},
		}
		b.Force(tenants.RungReplicate, "a")
		b.Server.Intercept(f.watch)
		test(t, f)
	})
}

func (f *fleet) watch(c emulator.Call) emulator.Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	req, bulk := c.Request.(*pb.MutateRowsRequest)
	switch {
	case f.dead[c.Caller]:
		return emulator.Fault{Err: status.Error(codes.Unavailable, "the process is dead")}
	case !bulk || c.Table != testbed.Target:
		return emulator.Fault{}
	}
	for _, e := range req.Entries {
		f.byKey[string(e.RowKey)]++
	}
	f.byCaller[c.Caller] += len(req.Entries)
	return emulator.Fault{Latency: f.latency}
}

func (f *fleet) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fleet) run(ctx context.Context, caller string, opts jobs.Options) error {
	opts.Tenants = []string{"a"}
	_, err := backfill.Run(ctx, f.As(caller), opts)
	return err
}

func (f *fleet) start(caller string, opts jobs.Options) {
	f.group.Go(func() error { return f.run(f.Ctx, caller, opts) })
}

func (f *fleet) written() (n int) {
	f.locked(func() {
		for _, rows := range f.byCaller {
			n += rows
		}
	})
	return n
}

// finish waits for the job, checks that it is exact, and returns how many rows were written twice.
func (f *fleet) finish() int {
	f.T.Helper()
	f.Must(f.group.Wait())
	if s := f.status(); len(f.byKey) != len(f.keys) || s.State != job.Done ||
		s.Copied != int64(len(f.keys)) || !f.State().Of("a").Backfilled {
		f.T.Errorf("wrote %d of %d rows; status %+v", len(f.byKey), len(f.keys), s)
	}
	f.Must(f.Control().Each(f.Ctx, "job/run/", func(rec control.Record) error {
		return fmt.Errorf("%s is left", rec.Key)
	}))
	return f.written() - len(f.keys)
}

func (f *fleet) status() job.Status {
	f.T.Helper()
	list, err := job.List(f.Ctx, f.Control())
	f.Must(err)
	if len(list) != 1 {
		f.T.Fatalf("jobs: %+v", list)
	}
	return list[0]
}

func (f *fleet) brake(kind jobs.Kind, change func(*jobs.Brakes)) {
	_, err := job.SetBrakes(f.Ctx, f.Control(), kind, change)
	f.Must(err)
	time.Sleep(3 * time.Second)
}

func (f *fleet) wantRate(want float64, over time.Duration) {
	f.T.Helper()
	before := f.written()
	time.Sleep(over)
	if got := float64(f.written()-before) / over.Seconds(); math.Abs(got-want) > want/10 {
		f.T.Errorf("%.1f rows a second, want %v", got, want)
	}
}

func TestProcessesThatStartAtOnceShareOneJob(t *testing.T) {
	runFleet(t, 600, func(t *testing.T, f *fleet) {
		f.latency = time.Second
		seq := f.State().Seq
		for _, caller := range []string{"w1", "w2", "w3"} {
			f.start(caller, jobs.Options{Workers: 2, BatchRows: 5})
		}
		began := time.Now()
		if twice := f.finish(); twice != 0 || len(f.byCaller) != 3 || f.State().Seq != seq+2 {
			t.Errorf("%d rows twice, writes %v, %d entries", twice, f.byCaller, f.State().Seq-seq)
		}
		// The table has no split point, and one worker alone would take two minutes.
		if took := time.Since(began); took > time.Minute {
			t.Errorf("the one shard was not shared out: %v of virtual time", took)
		}
	})
}

func TestKeyListIsSharedOut(t *testing.T) {
	runFleet(t, 1600, func(t *testing.T, f *fleet) {
		f.latency = time.Second
		for _, caller := range []string{"w1", "w2"} {
			f.start(caller, jobs.Options{Workers: 1, BatchRows: 50, Keys: jobs.Keys(f.keys...)})
		}
		if twice := f.finish(); twice != 0 || len(f.byCaller) != 2 {
			t.Errorf("%d rows twice, writes %v", twice, f.byCaller)
		}
	})
}

func TestDeadWorkersShardIsTakenOverFromItsCheckpoint(t *testing.T) {
	runFleet(t, 300, func(t *testing.T, f *fleet) {
		f.latency = time.Second
		opts := jobs.Options{Workers: 1, BatchRows: 5}
		died := make(chan error)
		go func() { died <- f.run(f.Ctx, "doomed", opts) }()
		time.Sleep(22500 * time.Millisecond)
		f.locked(func() { f.dead["doomed"] = true })
		if s := f.status(); s.State != job.Running || s.Processes != 1 ||
			s.Copied == 0 || s.Fraction <= 0 || s.Fraction >= 1 {
			t.Errorf("status %+v", s)
		}
		f.start("heir", opts)
		if twice := f.finish(); twice == 0 || twice > 30 {
			t.Errorf("%d rows were written twice", twice)
		}
		if err := <-died; err == nil {
			t.Error("a worker without its lease reported success")
		}
	})
}

func TestCancelledJobResumesAtOnce(t *testing.T) {
	runFleet(t, 100, func(t *testing.T, f *fleet) {
		ctx, cancel := context.WithTimeout(f.Ctx, 4*time.Second)
		defer cancel()
		if err := f.run(ctx, "first", jobs.Options{Rate: jobs.Rate{Rows: 10}}); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		time.Sleep(time.Second)
		if s := f.status(); s.State != job.Stopped || s.Copied != int64(f.written()) {
			t.Errorf("status %+v after %d rows", s, f.written())
		}
		began := time.Now()
		f.start("second", jobs.Options{})
		if twice := f.finish(); twice != 0 || time.Since(began) != 0 {
			t.Errorf("%d rows twice, after %v", twice, time.Since(began))
		}
	})
}

func TestRateHoldsAcrossProcessesAndFollowsTheBrakes(t *testing.T) {
	runFleet(t, 2500, func(t *testing.T, f *fleet) {
		var paused atomic.Bool
		var eta atomic.Int64
		f.start("w1", jobs.Options{Workers: 3, Rate: jobs.Rate{Rows: 20}, OnProgress: func(p jobs.Progress) {
			paused.Store(p.Paused)
			eta.Store(int64(p.ETA))
		}})
		time.Sleep(time.Second)
		f.start("w2", jobs.Options{Workers: 2}) // adopts the job's rate
		time.Sleep(9 * time.Second)
		f.wantRate(20, 20*time.Second)
		if s := f.status(); s.Processes != 2 || eta.Load() <= 0 {
			t.Errorf("status %+v, ETA %v", s, time.Duration(eta.Load()))
		}
		f.brake(jobs.Backfill, func(b *jobs.Brakes) { b.Rate.Rows = 50 })
		f.wantRate(50, 10*time.Second)

		f.brake("", func(b *jobs.Brakes) { b.Paused = true })
		f.start("w3", jobs.Options{})
		f.wantRate(0, time.Minute)
		if s := f.status(); s.State != job.Paused || !paused.Load() {
			t.Errorf("status %+v", s)
		}
		f.brake(jobs.Backfill, func(b *jobs.Brakes) { *b = jobs.Brakes{Workers: 1, Rate: jobs.Rate{Bytes: 30 * 32}} })
		time.Sleep(3 * time.Second)
		f.wantRate(30, 10*time.Second) // a row has 32 bytes
		if s := f.status(); s.Workers > 3 {
			t.Errorf("status %+v", s)
		}
		f.brake("", func(b *jobs.Brakes) { *b = jobs.Brakes{Rate: jobs.Rate{Rows: 1000}} })
		if twice := f.finish(); twice != 0 {
			t.Errorf("%d rows twice", twice)
		}
	})
}

func TestBacksOffWhenTheTargetSlows(t *testing.T) {
	runFleet(t, 300, func(t *testing.T, f *fleet) {
		f.latency = 100 * time.Millisecond
		f.start("w", jobs.Options{Workers: 1, BatchRows: 1})
		time.Sleep(time.Second)
		f.wantRate(10, 3*time.Second)
		f.locked(func() { f.latency = time.Second })
		time.Sleep(5 * time.Second)
		before := f.written()
		time.Sleep(20 * time.Second)
		if f.written()-before > 12 {
			t.Errorf("%d writes of a second each in 20 seconds", f.written()-before)
		}
		f.locked(func() { f.latency = 100 * time.Millisecond })
		time.Sleep(20 * time.Second)
		f.wantRate(10, 3*time.Second)
		f.finish()
	})
}

func TestReenteringTheStageVoidsAJob(t *testing.T) {
	runFleet(t, 50, func(t *testing.T, f *fleet) {
		ctx, cancel := context.WithTimeout(f.Ctx, 2*time.Second)
		defer cancel()
		_ = f.run(ctx, "first", jobs.Options{Rate: jobs.Rate{Rows: 10}})
		done := f.written()
		f.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"a"}, To: tenants.RungPending})
		f.Force(tenants.RungReplicate, "a")
		if s := f.status(); s.State != job.Void {
			t.Errorf("status %+v", s)
		}
		f.start("second", jobs.Options{})
		if twice := f.finish(); done == 0 || twice != done {
			t.Errorf("%d of %d rows were copied again", twice, done)
		}
	})
}
