package beamrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/dataflow/dataflowlib"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	df "google.golang.org/api/dataflow/v1b3"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ofAcme(kind jobs.Kind) task.Task {
	return task.Task{Kind: kind, Options: jobs.Options{Tenants: []string{"acme"}}}
}

func cloudConfig(t *testing.T) config.Config {
	t.Setenv("BIGTABLE_EMULATOR_HOST", "")
	cfg, err := config.Parse([]byte(`name: Users_2
source: {project: demo, instance: demo, table: users_v1, batch_app_profile: batch}
target: {project: demo, instance: demo, table: users_v2}
key: "{tenant}#{user}#{period}"
layout: {kind: pack, key: "{tenant}#{user}#"}
exclude: {families: [e], before: 2020-01-01T00:00:00Z}
timing: {lease: 45s}
gates: {soak: 0s}
`))
	must(t, err)
	return cfg
}

func TestAnOrderCarriesTheWholeJob(t *testing.T) {
	cfg := cloudConfig(t)
	cfg.Exclude.Columns = []string{"d:\xff\x00"}
	sent, err := newOrder(cfg, task.Task{
		Kind: jobs.Sweep,
		Options: jobs.Options{
			Tenants: []string{"\xfe%", "acme"}, Workers: 3, Rate: jobs.Rate{Bytes: 1e6}, NoRepair: true,
		},
		Query: bigquery.Options{SQL: "SELECT 1", Project: "p", JobKey: "k"},
	}, "beam/1", 7)
	must(t, err)
	wire, err := json.Marshal(sent)
	must(t, err)
	var received order
	must(t, json.Unmarshal(wire, &received))
	got, err := received.config()
	must(t, err)
	local := cmp.Options{cmpopts.IgnoreFields(config.Config{}, "Logger",
		"Now"), cmpopts.IgnoreUnexported(config.Config{}), cmpopts.EquateEmpty()}
	if diff := cmp.Diff(cfg, got, local) + cmp.Diff(sent, received); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(sent.Task, wireTaskOf(received.Task.task())); diff != "" {
		t.Error(diff)
	}
	received.Version++
	if _, err := received.config(); err == nil {
		t.Error("an order of a later version was accepted")
	}
}

func TestTicketFormat(t *testing.T) {
	golden, err := os.ReadFile("testdata/ticket_v1.json")
	must(t, err)
	outcome := jobs.Result{
		Counts: jobs.Counts{Rows: 9, Missing: 1, Failed: 1}, Proven: []string{"acme"}, Ran: true,
		FailedKeys: []jobs.Finding{{Key: "globex#\xff", Tenant: "globex", Reason: "too large"}},
	}
	want := ticket{Version: formatVersion, End: endingOf(outcome, errors.Join(verify.ErrDifferences, jobs.ErrFailedKeys))}
	if text, err := json.Marshal(want); err != nil || string(text)+"\n" != string(golden) {
		t.Errorf("a ticket is now written as %s (%v)", text, err)
	}
	var got ticket
	must(t, json.Unmarshal(golden, &got))
	if err := got.End.err(); !cmp.Equal(got, want) || !errors.Is(err, verify.ErrDifferences) ||
		!errors.Is(err, jobs.ErrFailedKeys) {
		t.Errorf("read %+v", got.End)
	}
	if _, ok := errors.AsType[*tenants.Refusal](
		endingOf(outcome, job.Left(config.Config{}, jobs.Sweep, []string{"acme"})).err()); !ok {
		t.Error("a refusal was lost")
	}
	if endingOf(outcome, errors.New("unavailable")) != nil {
		t.Error("an error that is worth a retry ended the run")
	}
}

func TestDataflowJobIsBuiltOffline(t *testing.T) {
	cfg := cloudConfig(t)
	start(cfg.Logger)
	o, err := newOrder(cfg, ofAcme(jobs.Backfill), "beam/abc", 1)
	must(t, err)
	j, err := newDataflowJob(t.Context(), cfg.Name, o, task.Cluster{
		MaxWorkers: 40, Project: "ops", Region: "europe-west1",
		Staging: "gs://bucket/tmp/", MachineType: "n2-standard-4", PrivateIPs: true,
	})
	must(t, err)
	built, err := dataflowlib.Translate(t.Context(), j.pipeline, j.options, j.workerURL, j.modelURL, "hash")
	must(t, err)
	pool := built.Environment.WorkerPools[0]
	got := fmt.Sprintln(built.ProjectId, built.Name, built.Type, pool.NumWorkers, pool.AutoscalingSettings.MaxNumWorkers,
		pool.MachineType, pool.IpConfiguration, pool.Packages[0].Location, pool.SdkHarnessContainerImages[0].ContainerImage)
	want := "ops btmigrate-users-2-backfill-abc JOB_TYPE_BATCH 40 40 n2-standard-4 WORKER_IP_PRIVATE " +
		"gs://bucket/tmp/btmigrate-users-2-backfill-abc/worker " + defaultImage + "\n"
	if got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if text := j.pipeline.String(); !strings.Contains(text, "beamrun.workFn") ||
		!strings.Contains(text, "beam:transform:reshuffle") {
		t.Errorf("the pipeline lacks its steps: %s", text)
	}
}

func TestDataflowSettingsAreChecked(t *testing.T) {
	script := filepath.Join(t.TempDir(), "migratectl.exe")
	must(t, os.WriteFile(script, []byte("MZ"), 0o600))
	for want, change := range map[string]func(*config.Config, *task.Cluster){
		"needs --region":    func(_ *config.Config, on *task.Cluster) { on.Region = "" },
		"needs --staging":   func(_ *config.Config, on *task.Cluster) { on.Staging = "/tmp" },
		"allows 2000":       func(_ *config.Config, on *task.Cluster) { on.MaxWorkers = 2001 },
		"on an emulator":    func(cfg *config.Config, _ *task.Cluster) { cfg.Target.Endpoint = "127.0.0.1:1" },
		"needs linux/amd64": func(_ *config.Config, on *task.Cluster) { on.WorkerBinary = script },
		"GOARCH=arm64": func(_ *config.Config, on *task.Cluster) {
			on.WorkerBinary, on.MachineType = script, "t2a-standard-1"
		},
		"the worker binary:": func(_ *config.Config, on *task.Cluster) { on.WorkerBinary = script + ".absent" },
	} {
		cfg, on := cloudConfig(t), task.Cluster{Region: "r", Staging: "gs://b"}
		change(&cfg, &on)
		if _, err := checkCluster(cfg, on); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	on, err := checkCluster(cloudConfig(t), task.Cluster{Region: "r", Staging: "gs://b"})
	if fit := runtime.GOOS == "linux" && runtime.GOARCH == "amd64"; (err == nil) != fit || on.WorkerBinary == "" {
		t.Errorf("the running program as a worker: %q, %v", on.WorkerBinary, err)
	}
}

func TestDataflowIsAwaitedThroughErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		await := func(states ...string) error {
			return awaitDataflow(t.Context(), func() (*df.Job, error) {
				if len(states) == 0 {
					return nil, errors.New("unavailable")
				}
				state := states[0]
				states = states[1:]
				if state == "" {
					return nil, errors.New("unavailable")
				}
				return &df.Job{CurrentState: state}, nil
			})
		}
		must(t, await("JOB_STATE_PENDING", "", "JOB_STATE_RUNNING", "JOB_STATE_DONE"))
		if await("JOB_STATE_CANCELLED") == nil || await("JOB_STATE_RUNNING") == nil {
			t.Error("a job that was cancelled, or is out of sight, counts as done")
		}
	})
}

// inTurn is a runner that has room for only one element at a time.
func inTurn(c *control.Control, elements int) submit {
	return func(ctx context.Context, o order) (err error) {
		for range elements {
			err = errors.Join(err, o.work(context.WithoutCancel(ctx), c, o.Task.task()))
		}
		return err
	}
}

func TestALateWorkerStartsNoSecondSweep(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(10, 1, "acme")
		b.Force(tenants.RungVerify, "acme")
		outcome, err := launch(b.Ctx, b.Config, ofAcme(jobs.Sweep), inTurn(b.Control(), 3))
		list, _ := job.List(b.Ctx, b.Control())
		if err != nil || outcome.Repaired != 10 || list[0].Repaired != 10 {
			t.Errorf("got %+v, %v; the latest sweep is %+v", outcome, err, list[0])
		}
	})
}

func TestRemoteWorkersStopWithTheirLauncher(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(300, 1, "acme")
		slow := ofAcme(jobs.Backfill)
		slow.Rate.Rows = 5
		if _, err := launch(b.Ctx, b.Config, slow, nil); !errors.As(err, new(*tenants.Refusal)) {
			t.Fatalf("a pending tenant gave %v, and should be refused before any worker starts", err)
		}
		b.Advance(tenants.Replicate, "acme")
		var last jobs.Progress
		slow.OnProgress = func(p jobs.Progress) { last = p }
		ctx, cancel := context.WithTimeout(b.Ctx, 20*time.Second)
		defer cancel()
		outcome, err := launch(ctx, b.Config, slow, inTurn(b.Control(), 2))
		list, _ := job.List(b.Ctx, b.Control())
		if !errors.Is(err, context.DeadlineExceeded) || outcome.Copied == 0 || last.ETA == 0 ||
			list[0].Workers != 0 || list[0].State.Ended() {
			t.Errorf("got %+v, %v after %+v; the job is %+v", outcome, err, last, list[0])
		}
	})
}

func TestIsWorker(t *testing.T) {
	if !IsWorker([]string{"--worker=true", "--id=1"}) || IsWorker(nil) ||
		IsWorker([]string{"backfill", "--", "--worker=true"}) {
		t.Error("only Beam's container starts a worker")
	}
}
