package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience bounds each wait for a process. It only ends a test that has already failed.
const patience = 2 * time.Minute

var buildDir string

func TestMain(m *testing.M) {
	var err error
	buildDir, err = os.MkdirTemp("", "migratectl-test")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(buildDir)
	// These tests mostly wait for leases and timeouts, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "8") // a default, which the command line overrides
	m.Run()
}

// build leaves out the race detector and the symbols, which would make linking slow.
var build = sync.OnceValues(func() (string, error) {
	path := filepath.Join(buildDir, "migratectl")
	build := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-ldflags=-s -w", "-o", path, ".")
	out, err := build.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return path, nil
})

// binary returns the path of migratectl, which is built on first use.
func binary(t *testing.T) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// shell runs migratectl in a folder of its own, with nothing of the test's environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T) *shell {
	dir := t.TempDir()
	return &shell{t: t, dir: dir, env: []string{"HOME=" + dir, "TMPDIR=" + dir}}
}

// write puts a file in the shell's folder.
func (s *shell) write(name, content string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// run runs a command to its end, and fails the test unless it exits with code.
func (s *shell) run(code int, args ...string) *process {
	s.t.Helper()
	return s.start(args...).exits(code)
}

// start starts a command. It is killed when the test ends, if it still runs.
func (s *shell) start(args ...string) *process {
	s.t.Helper()
	p := &process{t: s.t, cmd: exec.Command(binary(s.t), args...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = s.dir, s.env, &p.stdout, &p.stderr
	if err := p.cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // exits reads the state
	}()
	s.t.Cleanup(p.kill)
	return p
}

// serve starts `emulator` or `proxy` on a free port, and returns its address once it serves.
func (s *shell) serve(args ...string) (_ *process, addr string) {
	s.t.Helper()
	p := s.start(append([]string{args[0], "--json", "--listen", "127.0.0.1:0"}, args[1:]...)...)
	p.await("its address", func() bool { return strings.HasSuffix(p.stdout.String(), "\n") })
	var serving struct{ Address string }
	p.decode(&serving)
	if serving.Address == "" {
		p.fatalf("it does not serve")
	}
	return p, serving.Address
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

func (p *process) fatalf(format string, args ...any) {
	p.t.Helper()
	p.t.Fatalf("migratectl %q: %s\nstdout:\n%s\nstderr:\n%s",
		p.cmd.Args[1:], fmt.Sprintf(format, args...), &p.stdout, &p.stderr)
}

// exits waits for the process, and fails the test unless it exits with code.
func (p *process) exits(code int) *process {
	p.t.Helper()
	p.await("its end", p.ended)
	if p.cmd.ProcessState.ExitCode() != code {
		p.fatalf("%v, want exit code %d", p.cmd.ProcessState, code)
	}
	return p
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// await polls until done, and fails the test if the process ends first.
func (p *process) await(what string, done func() bool) {
	p.t.Helper()
	for limit := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		ended := p.ended()
		if done() {
			return
		}
		if ended || time.Now().After(limit) {
			p.fatalf("gave up waiting for %s", what)
		}
	}
}

func (p *process) signal(sig os.Signal) *process {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.fatalf("send %v: %v", sig, err)
	}
	return p
}

// kill sends SIGKILL, and waits.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.done
}

// says checks that stderr holds each of parts.
func (p *process) says(parts ...string) *process {
	p.t.Helper()
	for _, part := range parts {
		if !strings.Contains(p.stderr.String(), part) {
			p.fatalf("stderr lacks %q", part)
		}
	}
	return p
}

// decode reads stdout, which must be one JSON value, into v.
func (p *process) decode(v any) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), v); err != nil {
		p.fatalf("stdout is not JSON: %v", err)
	}
}

// output can be read while a process writes to it.
type output struct {
	mu sync.Mutex
	b  strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.String()
}
