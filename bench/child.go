package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
)

// childVariable makes this program serve [Child] on its standard streams, until they close.
const childVariable = "BTMIGRATE_BENCH_CHILD"

// Child is a second process, for the emulator or the sidecar, whose CPU time must not count as ours.
type Child struct {
	server  *emulator.Server
	latency atomic.Pointer[map[string]time.Duration]
}

// StartEmulator returns the address of a new emulator.
func (c *Child) StartEmulator(_ bool, addr *string) (err error) {
	if c.server, err = emulator.Start(emulator.Options{}); err != nil {
		return err
	}
	c.latency.Store(new(map[string]time.Duration))
	c.server.Intercept(func(call emulator.Call) emulator.Fault {
		if d := (*c.latency.Load())[call.Table]; d > 0 {
			return emulator.Fault{Err: delay(d)}
		}
		return emulator.Fault{}
	})
	*addr = c.server.Addr()
	return nil
}

// SetLatency delays every call to the given tables, and no other.
func (c *Child) SetLatency(byTable map[string]time.Duration, _ *bool) error {
	c.latency.Store(&byTable)
	return nil
}

// Stats returns the traffic to each of tables.
func (c *Child) Stats(tables []string, stats *[]emulator.Stats) error {
	for _, table := range tables {
		*stats = append(*stats, c.server.Stats(table))
	}
	return nil
}

// CPU returns the CPU time that the child has used.
func (c *Child) CPU(_ bool, used *time.Duration) error {
	*used = cpuTime()
	return nil
}

// StartSidecar returns the address of a sidecar for the migration in file.
func (c *Child) StartSidecar(file string, addr *string) error {
	cfg, err := loadConfig(file)
	if err != nil {
		return err
	}
	started := make(chan error, 2)
	sidecar := dualwrite.Sidecar{Listen: "127.0.0.1:0", OnListen: func(_ *dualwrite.Proxy, a net.Addr) {
		*addr = a.String()
		started <- nil
	}}
	go func() { started <- dualwrite.RunSidecar(context.Background(), sidecar, cfg) }() // ends with the process
	return <-started
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func serveIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	if err := rpc.Register(new(Child)); err != nil {
		os.Exit(1)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	os.Exit(0)
}

// spawn starts a [Child], which lives as long as the lab.
func (l *lab) spawn(ctx context.Context) (*rpc.Client, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), childVariable+"=1")
	cmd.Stderr = os.Stderr
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	client := rpc.NewClient(pipes{out, in})
	l.closers = append(l.closers, cmd.Wait, client.Close)
	return client, nil
}
