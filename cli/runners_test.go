package cli_test

import (
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/btmigrate/btmigrate/cli"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

// Pass the options to rollout.Run, and each backfill and sweep runs on Dataflow.
func ExampleRunner() {
	runner, err := cli.Runner("dataflow", cli.Cluster{
		MaxWorkers: 40, Region: "us-central1", Staging: "gs://ops/tmp", WorkerBinary: "bin/migratectl",
	})
	if err != nil {
		log.Fatal(err)
	}
	opts := rollout.Options{Runner: runner, Workers: 16}
	fmt.Println(opts.Runner != nil)
	// Output: true
}

func TestRunnerRunsARolloutsJobs(t *testing.T) {
	for name, on := range map[string]cli.Cluster{"spark": {MaxWorkers: 1}, "prism": {}} {
		if _, err := cli.Runner(name, on); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("%s on %+v: %v", name, on, err)
		}
	}
	b := testbed.Listen(t, testbed.Options{})
	keys := b.Fill(3, 1, "acme")
	b.App("app")
	b.Config.Rollout.Waves = []config.Wave{{Tenants: []string{"acme"}}}
	runner, err := cli.Runner("prism", cli.Cluster{MaxWorkers: 1})
	b.Must(err)
	_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{Runner: runner})
	b.Must(err)
	if rung := b.State().Rung("acme"); rung != tenants.RungSwitchRead || b.Get(b.Table(testbed.Target), keys[2]) == "" {
		t.Errorf("acme is at rung %d, or lacks its rows", rung)
	}
}
