package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"cloud.google.com/go/bigtable/bttest"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// StartBttest returns the address of Google's own emulator, which sends a message for each row.
func (c *Child) StartBttest(_ bool, addr *string) error {
	server, err := bttest.NewServer("127.0.0.1:0", grpc.MaxRecvMsgSize(bt.MaxMessage))
	if err == nil {
		*addr = server.Addr
	}
	return err
}

// StockCopy runs the stock backfill on the emulator, source and target that places name, and returns the
// CPU time that it took. The start of the process is left out, as this program links much else.
func (c *Child) StockCopy(places [3]string, used *time.Duration) error {
	ctx, before, l := context.Background(), cpuTime(), &lab{}
	client, err := l.connect(ctx, places[0])
	if err == nil {
		err = errors.Join(stockCopy(ctx, client.Open(places[1]), client.Open(places[2])), l.close())
	}
	*used = cpuTime() - before
	return err
}

// backfillProcess measures migratectl from its start to its exit, on bttest.
func backfillProcess(ctx context.Context, l *lab) error {
	var addr string
	if err := l.emulator.Call("Child.StartBttest", true, &addr); err != nil {
		return err
	}
	if err := errors.Join(l.reachAt(ctx, addr), l.build(ctx, "migratectl", &l.migratectl)); err != nil {
		return err
	}
	return errors.Join(
		l.compareJobs(ctx, "migratectl on bttest, 1 KB in 1 cell", l.processes, copyLayout, l.oneCell(), atLeast(2)),
		l.compareJobs(ctx, "migratectl on bttest, 1 KB in 10 cells", l.processes, copyLayout, l.tenCells(), atLeast(4)))
}

// build builds a program of the module above this one, and sets path to it, unless a flag has.
func (l *lab) build(ctx context.Context, program string, path *string) error {
	if *path != "" {
		return nil
	}
	*path = filepath.Join(l.dir, program)
	build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", *path, "./cmd/"+program)
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w: %s", program, err, out)
	}
	return nil
}

// processes returns the cost of our backfill and of the stock one, each in a new process.
func (l *lab) processes(ctx context.Context, w workload) (ours, stock cost, err error) {
	costs, err := l.medianCosts(func() (cost, error) {
		m, err := l.replicating(ctx, w.setup)
		if err != nil {
			return cost{}, err
		}
		cmd := exec.CommandContext(ctx, l.migratectl, append([]string{"backfill", "-f", m.file}, w.tenants...)...)
		if out, err := cmd.CombinedOutput(); err != nil {
			return cost{}, fmt.Errorf("migratectl backfill: %w: %.1000s", err, out)
		}
		used := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		return cost{cpu: used}, l.checkAndDrop(ctx, m.target, w.layout, w.holds)
	}, func() (c cost, err error) {
		target, err := l.newTable(ctx)
		if err != nil {
			return c, err
		}
		child, err := l.spawn(ctx)
		if err == nil {
			err = child.Call("Child.StockCopy", [3]string{l.addr, w.source, target}, &c.cpu)
		}
		if err != nil {
			return c, err
		}
		return c, l.checkAndDrop(ctx, target, copyLayout, w.holds)
	})
	return costs[0], costs[1], err
}
