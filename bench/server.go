package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/bigtable"
)

// server is another process that serves the source, and whose costs Linux's /proc shows while it runs.
type server struct {
	pid   int
	table *bigtable.Table
	stop  func() error // nil if it ends only with the lab
}

// startProxy starts btmigrate-proxy, as users run it.
func (m *migration) startProxy(ctx context.Context) (*server, error) {
	l := m.lab
	if err := l.build(ctx, "btmigrate-proxy", &l.proxy); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, l.proxy, "--listen", "127.0.0.1:0", "--json", "-f", m.file)
	var logs strings.Builder
	cmd.Stderr = &logs
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	stop := sync.OnceValue(func() error {
		if err := errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()); err != nil {
			return fmt.Errorf("btmigrate-proxy: %w: %.1000s", err, &logs)
		}
		return nil
	})
	l.closers = append(l.closers, stop)
	var serving struct{ Address string }
	if err := json.NewDecoder(out).Decode(&serving); err != nil {
		return nil, err
	}
	client, err := l.connect(ctx, serving.Address)
	if err != nil {
		return nil, err
	}
	return &server{pid: cmd.Process.Pid, table: client.Open(m.source), stop: stop}, nil
}

// startRelay starts a bare relay in front of the emulator.
func (m *migration) startRelay(ctx context.Context) (*server, error) {
	child, err := m.lab.spawn(ctx)
	if err != nil {
		return nil, err
	}
	var addr string
	var pid int
	err = errors.Join(child.Call("Child.StartRelay", m.lab.addr, &addr), child.Call("Child.Pid", true, &pid))
	if err != nil {
		return nil, err
	}
	client, err := m.lab.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	return &server{pid: pid, table: client.Open(m.source)}, nil
}

// cpu returns the time that the server's threads have run for.
func (s *server) cpu() (total time.Duration, _ error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.pid))
	if err != nil {
		return 0, err
	}
	for _, thread := range threads {
		ran, err := numberIn(thread, "")
		if err != nil {
			return 0, err
		}
		total += time.Duration(ran)
	}
	return total, nil
}

// peakBytes returns the most memory that the server has had resident, the program itself included.
func (s *server) peakBytes() (int64, error) {
	kib, err := numberIn(fmt.Sprintf("/proc/%d/status", s.pid), "VmHWM:")
	return kib << 10, err
}

// numberIn returns the number that follows label in a file.
func numberIn(file, label string) (n int64, _ error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), label)
	if _, err := fmt.Sscan(rest, &n); err != nil {
		return 0, fmt.Errorf("read %s: %w", file, err)
	}
	return n, nil
}
