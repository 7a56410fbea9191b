//go:build unix

package main

import (
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"go.yaml.in/yaml/v3"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

const jobRows = 6000

// jobSite is a migration whose tenant acme is ready for a backfill by real processes.
type jobSite struct {
	*shell
	bed *testbed.Bed

	mu     sync.Mutex
	writes map[string]int // to the target, by key
}

func newJobSite(t *testing.T) *jobSite {
	binary(t)
	s := &jobSite{shell: newShell(t), bed: testbed.Listen(t, testbed.Options{}), writes: map[string]int{}}
	text, err := yaml.Marshal(s.bed.Config)
	s.bed.Must(err)
	s.write("migration.yaml", string(text))
	s.bed.Fill(jobRows/10, 10, "acme")
	s.bed.Advance(tenants.Replicate, "acme")
	s.bed.Server.Intercept(func(c emulator.Call) emulator.Fault {
		if req, ok := c.Request.(*pb.MutateRowsRequest); ok && c.Table == testbed.Target {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, e := range req.Entries {
				s.writes[string(e.RowKey)]++
			}
		}
		return emulator.Fault{}
	})
	return s
}

// job returns the latest job as its checkpoints have it.
func (s *jobSite) job() job.Status {
	listed, err := job.List(s.bed.Ctx, s.bed.Control())
	s.bed.Must(err)
	if len(listed) == 0 {
		return job.Status{}
	}
	return listed[0]
}

// written returns the keys that the target has been sent.
func (s *jobSite) written() (keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.writes {
		keys = append(keys, key)
	}
	return keys
}

// redone counts those of keys that the target has been sent more than once.
func (s *jobSite) redone(keys []string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if s.writes[key] > 1 {
			n++
		}
	}
	return n
}

func (s *jobSite) throttle(rowsPerSecond float64) {
	_, err := job.SetBrakes(s.bed.Ctx, s.bed.Control(), "", func(b *jobs.Brakes) { b.Rate.Rows = rowsPerSecond })
	s.bed.Must(err)
}

// jobResult is part of what backfill and verify print.
type jobResult struct {
	Achieved []string
	Resumed  bool
	Counts   jobs.Counts
}

// backfilled checks the result of a process, and that the tables are equal.
func (s *jobSite) backfilled(p *process) (res jobResult) {
	s.t.Helper()
	p.exits(0).decode(&res)
	if res.Counts.Copied != jobRows || !slices.Equal(res.Achieved, []string{"acme"}) {
		p.fatalf("want each of %d rows counted once", jobRows)
	}
	all := bigtable.PrefixRange("acme#")
	if !slices.Equal(s.bed.Dump(s.bed.Table(testbed.Source), all), s.bed.Dump(s.bed.Table(testbed.Target), all)) {
		p.fatalf("the tables differ")
	}
	return res
}

func TestThreeWorkersOutliveAKillAndAFreeze(t *testing.T) {
	t.Parallel()
	s := newJobSite(t)
	s.run(0, "throttle", "--rate", "60")
	var workers []*process
	for range 3 {
		workers = append(workers, s.start("backfill", "acme", "--workers", "1", "--batch-rows", "20", "--json"))
	}
	killed, frozen, sound := workers[0], workers[1], workers[2]
	sound.await("all three to have a shard", func() bool { return s.job().Processes == 3 })
	s.throttle(1500)
	sound.await("some rows", func() bool { return len(s.written()) > jobRows/6 })
	s.throttle(30)
	var saved int
	var written []string
	sound.await("checkpoints", func() bool {
		status := s.job()
		saved, written = int(status.Copied), s.written()
		return status.Processes == 3 && len(written)-saved < 100
	})

	killed.kill()
	frozen.signal(syscall.SIGSTOP)
	sound.await("their leases to run out", func() bool { return s.job().Processes <= 1 })
	s.throttle(0)
	sound.await("their shards to be taken over", func() bool { return len(s.written()) == jobRows })
	frozen.signal(syscall.SIGCONT)

	s.backfilled(sound)
	s.backfilled(frozen)
	if redone, unsaved := s.redone(written), len(written)-saved; redone > unsaved {
		t.Errorf("%d of the first %d rows were copied again, and only %d lay after a checkpoint",
			redone, len(written), unsaved)
	}
}

func TestJobsCompleteOnPrism(t *testing.T) {
	t.Parallel()
	s := newJobSite(t)
	s.throttle(60)
	p := s.start("backfill", "acme", "--runner", "prism", "--max-workers", "3", "--workers", "1", "--json")
	p.await("three Beam workers to have a shard", func() bool { return s.job().Processes == 3 })
	s.throttle(0)
	s.backfilled(p)
	for line := range strings.Lines(p.stderr.String()) {
		if !strings.Contains(line, " job=backfill") {
			p.fatalf("Beam's own logs leak: %s", line)
		}
	}

	s.bed.Advance(tenants.Verify, "acme")
	s.bed.Delete(s.bed.Table(testbed.Target), "acme#u0007#p03")
	s.run(4, "verify", "acme", "--runner", "prism", "--no-repair", "--verbose").says("1 missing", "from=beam")
	var res jobResult
	s.run(0, "verify", "acme", "--runner", "prism", "--json").decode(&res)
	if res.Counts.Repaired != 1 || !s.bed.State().Of("acme").Swept {
		t.Errorf("the sweep gave %+v, and should have repaired one row and proven acme", res)
	}

	s.bed.Force(tenants.RungSwitchRead, "acme")
	s.bed.Set(s.bed.Table(testbed.Source), "acme#u0007#p03", "behind the proxy")
	s.run(4, "verify", "acme", "--runner", "prism").says("had to be repaired after switch-read", "acme#u0007#p03")
	if s.bed.State().Of("acme").Swept {
		t.Error("a sweep that repaired a row after switch-read has proven acme")
	}
}

func TestJobBegunOnPrismResumesLocally(t *testing.T) {
	t.Parallel()
	s := newJobSite(t)
	p := s.start("backfill", "acme", "--runner", "prism", "--rate", "200")
	p.await("a checkpoint", func() bool { return s.job().Copied > 0 })
	p.signal(syscall.SIGTERM).exits(1).says("interrupted")
	status, written := s.job(), s.written()
	if status.Workers != 0 || status.State.Ended() {
		p.fatalf("it left the job %s, with %d shards leased", status.State, status.Workers)
	}

	if res := s.backfilled(s.start("backfill", "acme", "--rate", "1000000", "--json")); !res.Resumed {
		t.Error("the job began again")
	}
	if redone, unsaved := s.redone(written), len(written)-int(status.Copied); redone > unsaved {
		t.Errorf("%d rows were copied again, and only %d lay after a checkpoint",
			redone, unsaved)
	}
}

func TestBeamsFlagsAreNotOffered(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run(2, "backfill", "acme", "--worker_binary=x").says("unknown flag")
	s.run(2, "--logging_endpoint=x").says("unknown flag")
}
