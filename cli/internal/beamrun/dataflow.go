package beamrun

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/dataflow/dataflowlib"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
)

const (
	defaultImage = "gcr.io/cloud-dataflow/v1beta3/beam_go_sdk:" + core.SdkVersion
	// maxDataflowWorkers is the service's limit for one job.
	maxDataflowWorkers = 2000
	// elementsEach is how many elements there are for each machine. Dataflow deals them out at random, and a
	// machine that got none would stand idle. Each takes one, and the rest find that the job has ended.
	elementsEach = 32
)

var (
	stagingSyntax = regexp.MustCompile(`^gs://[^/]+`)
	notInJobName  = regexp.MustCompile(`[^a-z0-9]+`)
	// armMachine matches the machine series with Arm processors, such as t2a and c4a.
	armMachine = regexp.MustCompile(`^[a-z]\da-`)
)

func runOnDataflow(ctx context.Context, cfg config.Config, t task.Task, on task.Cluster) (_ jobs.Result, err error) {
	if on, err = checkCluster(cfg, on); err != nil {
		return jobs.Result{}, fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	return launch(ctx, cfg, t, func(ctx context.Context, o order) error {
		start(cfg.Logger)
		if err := submitToDataflow(ctx, cfg, o, on); err != nil {
			return fmt.Errorf("run on Dataflow: %w", err)
		}
		return nil
	})
}

// checkCluster returns on with its worker binary filled in.
func checkCluster(cfg config.Config, on task.Cluster) (_ task.Cluster, err error) {
	switch {
	case on.Region == "":
		return on, fmt.Errorf("--runner dataflow needs --region")
	case !stagingSyntax.MatchString(on.Staging):
		return on, fmt.Errorf("--runner dataflow needs --staging gs://BUCKET/FOLDER")
	case on.MaxWorkers > maxDataflowWorkers:
		return on, fmt.Errorf("--max-workers is %d, and Dataflow allows %d", on.MaxWorkers, maxDataflowWorkers)
	case cmp.Or(cfg.Source.Emulator(), cfg.Target.Emulator(), cfg.Control.Emulator()) != "":
		return on, fmt.Errorf("the tables are on an emulator, which Dataflow's workers cannot reach: use --runner prism")
	}
	if on.WorkerBinary == "" {
		if on.WorkerBinary, err = os.Executable(); err != nil {
			return on, err
		}
	}
	return on, checkBinary(on.WorkerBinary, on.MachineType)
}

func checkBinary(path, machineType string) error {
	arch, machine := "amd64", elf.EM_X86_64
	if armMachine.MatchString(machineType) {
		arch = "arm64"
		machine = elf.EM_AARCH64
	}
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("the worker binary: %w", err)
	}
	if f, err := elf.Open(path); err == nil {
		defer f.Close() //nolint:errcheck // only read
		if f.Machine == machine && (f.OSABI == elf.ELFOSABI_NONE || f.OSABI == elf.ELFOSABI_LINUX) {
			return nil
		}
	}
	return fmt.Errorf("%s cannot be a Dataflow worker, which needs linux/%s: build this migratectl with "+
		"`CGO_ENABLED=0 GOOS=linux GOARCH=%[2]s go build`, and give it as --worker-binary", path, arch)
}

// dataflowJob is what is submitted. Building it contacts nothing.
type dataflowJob struct {
	pipeline            *pipepb.Pipeline
	options             *dataflowlib.JobOptions
	workerURL, modelURL string
}

func newDataflowJob(ctx context.Context, migration string, o order, on task.Cluster) (dataflowJob, error) {
	image := cmp.Or(on.Image, defaultImage)
	graph, err := model(ctx, o, elementsEach*on.MaxWorkers, graphx.URNEnvDocker, image)
	if err != nil {
		return dataflowJob{}, err
	}
	run := strings.TrimPrefix(o.Ticket, ticketPrefix)
	name := strings.ToLower(fmt.Sprint("btmigrate-", migration, "-", o.Task.Kind, "-", run))
	name = notInJobName.ReplaceAllString(name, "-")
	folder := strings.TrimSuffix(on.Staging, "/") + "/" + name
	hooks.SerializeHooksToOptions()
	options := &dataflowlib.JobOptions{
		Name: name, Project: on.Project, Region: on.Region, TempLocation: folder + "/tmp",
		Worker: on.WorkerBinary, ContainerImage: image, MachineType: on.MachineType,
		ServiceAccountEmail: on.ServiceAccount, Subnetwork: on.Subnetwork, NoUsePublicIPs: on.PrivateIPs,
		// An element shows no throughput to scale by, and needs a machine to itself.
		Algorithm: "NONE", NumWorkers: int64(on.MaxWorkers), MaxNumWorkers: int64(on.MaxWorkers), WorkerHarnessThreads: 1,
		// Those that Beam's own launcher sets for every Go pipeline.
		Experiments: []string{"beam_fn_api", "use_runner_v2", "use_unified_worker", "use_portable_job_submission"},
		Options:     beam.PipelineOptions.Export(),
	}
	return dataflowJob{
		pipeline: graph, workerURL: folder + "/worker", modelURL: folder + "/model", options: options,
	}, nil
}

func submitToDataflow(ctx context.Context, cfg config.Config, o order, on task.Cluster) error {
	j, err := newDataflowJob(ctx, cfg.Name, o, on)
	if err != nil {
		return err
	}
	client, err := dataflowlib.NewClient(ctx, "")
	if err != nil {
		return err
	}
	const async = true // Beam's own wait ignores its context, and gives up at the first error
	submitted, err := dataflowlib.Execute(ctx, j.pipeline, j.options, j.workerURL, j.modelURL, "", async)
	if err != nil {
		return err
	}
	cfg.Logger.InfoContext(ctx, "submitted to Dataflow", "name", j.options.Name,
		"id", submitted.JobID(), "project", on.Project, "region", on.Region)
	return pipeline{client.Projects.Locations.Jobs, on.Project, on.Region, submitted.JobID()}.follow(ctx, cfg)
}
