package testbed

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/workload"
)

// Workload is traffic that can be checked for linearizability.
type Workload = workload.Workload

// StartWorkload is [workload.Start] for traffic that ends only when it is stopped.
func StartWorkload(seed uint64, keys []string, pause time.Duration, tables ...Table) *Workload {
	return workload.Start(context.Background(), seed, keys, pause, tables...)
}
