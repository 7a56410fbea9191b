// A Beam worker caps its own address space, which the race detector cannot live with.
//go:build !race

package beamrun

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// TestMain makes the test binary a user's own migratectl: a layout, and then what cli.Main does first.
func TestMain(m *testing.M) {
	if err := layout.Register("marked", 1,
		func(_ layout.Spec, keys layout.Keys) (layout.Layout, error) { return marked{keys}, nil }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	if IsWorker(os.Args[1:]) {
		Serve()
	}
	m.Run()
}

// marked stores each value after an exclamation mark.
type marked struct{ layout.Keys }

func (marked) Schema(source row.Schema) (row.Schema, error) { return source, nil }

func (marked) Encode(dst []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	for _, c := range source.Cells {
		c.Value = append([]byte("!"), c.Value...)
		dst = append(dst, c)
	}
	return dst, nil
}

func (marked) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	for _, c := range stored {
		c.Value = c.Value[1:]
		dst = append(dst, c)
	}
	return dst, nil
}

// containers starts workers with the arguments that Beam's container gives them.
type containers struct {
	fnpb.UnimplementedBeamFnExternalWorkerPoolServer
	t *testing.T
}

func (c containers) StartWorker(_ context.Context, req *fnpb.StartWorkerRequest) (*fnpb.StartWorkerResponse, error) {
	cmd := exec.CommandContext(c.t.Context(), os.Args[0], "--worker=true", "--id="+req.GetWorkerId(),
		"--logging_endpoint="+req.GetLoggingEndpoint().GetUrl(), "--control_endpoint="+req.GetControlEndpoint().GetUrl())
	cmd.Env, cmd.Stderr = []string{}, c.t.Output()
	c.t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
	return &fnpb.StartWorkerResponse{}, cmd.Start()
}

func TestAProgramWithItsOwnLayoutIsTheWorker(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Layout: config.Layout{Kind: "marked"}})
	keys := b.Fill(20, 5, "acme")
	b.Advance(tenants.Replicate, "acme")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	pool := grpc.NewServer()
	fnpb.RegisterBeamFnExternalWorkerPoolServer(pool, containers{t: t})
	go func() { _ = pool.Serve(listener) }() // until it is stopped
	defer pool.Stop()

	start(b.Config.Logger)
	outcome, err := launch(b.Ctx, b.Config, ofAcme(jobs.Backfill), func(ctx context.Context, o order) error {
		return submitToPrism(ctx, o, 2, listener.Addr().String())
	})
	if got := b.Get(b.Table(testbed.Target), keys[7]); err != nil || outcome.Copied != 100 || got != "!"+keys[7] {
		t.Errorf("got %+v, %v, and the value %q", outcome, err, got)
	}
}
