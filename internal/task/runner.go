package task

import (
	"context"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/jobs"
)

// Runner is [Run] on the workers of a cluster. It returns when the job has ended, or when ctx has
// and the workers have been told to stop.
type Runner func(ctx context.Context, cfg config.Config, t Task, on Cluster) (jobs.Result, error)

// Cluster says where a [Runner] starts its workers. All but MaxWorkers is for Dataflow.
type Cluster struct {
	// MaxWorkers is how many times the task is started, each with its own Workers.
	MaxWorkers int

	Project, Region string
	// Staging is a gs:// folder for the worker binary and the pipeline.
	Staging string
	// WorkerBinary is a migratectl for Linux. By default it is the running program.
	WorkerBinary string

	MachineType, ServiceAccount, Subnetwork, Image string
	PrivateIPs                                     bool
}
