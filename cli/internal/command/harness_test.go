package command

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// harness runs migratectl in process.
type harness struct {
	t   *testing.T
	ctx context.Context
	// env's Stdout and Stderr are replaced for each run.
	env Env
	// file, if set, is passed as -f.
	file string
}

// newHarness returns a harness with no migration.
func newHarness(t *testing.T) *harness { return &harness{t: t, ctx: t.Context()} }

// onBed returns a harness for a bed's migration, on virtual time if the bed is. The file is only a
// stand-in: each run takes the bed's Config as it is then, and connects as the caller "migratectl".
func onBed(t *testing.T, bed *testbed.Bed) *harness {
	t.Helper()
	h := newHarness(t)
	h.file = h.write("users.yaml", `name: users
source: {project: demo, instance: demo, table: users_v1}
target: {project: demo, instance: demo, table: users_v2}
key: "{tenant}#{user}#{period}"
`)
	h.env.Configure = func(cfg *config.Config) {
		logger, file := cfg.Logger, cfg.File
		*cfg = bed.As("migratectl")
		cfg.Logger, cfg.File = logger, file
	}
	return h
}

// write puts a file in a new folder, and returns its path.
func (h *harness) write(name, content string) string {
	h.t.Helper()
	path := filepath.Join(h.t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		h.t.Fatal(err)
	}
	return path
}

// typing returns a harness whose operator answers prompts with input.
func (h *harness) typing(input string) *harness {
	typist := *h
	typist.env.Stdin, typist.env.Interactive = strings.NewReader(input), true
	return &typist
}

// run runs a command to its end.
func (h *harness) run(args ...string) ran { return h.start(args...).wait() }

// ok runs a command that must succeed.
func (h *harness) ok(args ...string) ran {
	h.t.Helper()
	return h.run(args...).exits(exitDone)
}

// started is a command that runs in the background. It is stopped when the test ends.
type started struct {
	stdout, stderr liveOutput
	interrupt      context.CancelFunc
	done           chan struct{}
	result         ran
}

func (h *harness) start(args ...string) *started {
	ctx, cancel := context.WithCancel(h.ctx)
	s := &started{interrupt: cancel, done: make(chan struct{})}
	env, full := h.env, args
	env.Stdout, env.Stderr = &s.stdout, &s.stderr
	if h.file != "" {
		full = append([]string{"-f", h.file}, args...)
	}
	go func() {
		defer close(s.done)
		code := Run(ctx, full, env)
		s.result = ran{t: h.t, args: args, code: code, stdout: s.stdout.String(), stderr: s.stderr.String()}
		if h.file != "" { // so that suggested commands read the same in every run
			s.result.stdout = strings.ReplaceAll(s.result.stdout, " -f "+h.file, "")
			s.result.stderr = strings.ReplaceAll(s.result.stderr, " -f "+h.file, "")
		}
	}()
	h.t.Cleanup(func() { s.stop() })
	return s
}

func (s *started) wait() ran {
	<-s.done
	return s.result
}

// stop does what SIGTERM would, and waits.
func (s *started) stop() ran {
	s.interrupt()
	return s.wait()
}

// liveOutput can be read while a command writes to it.
type liveOutput struct {
	mu sync.Mutex
	b  strings.Builder
}

func (o *liveOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.Write(p)
}

func (o *liveOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.String()
}

// ran is what a command left. Its checks can be chained.
type ran struct {
	t              *testing.T
	args           []string
	code           int
	stdout, stderr string
}

func (r ran) fatalf(format string, args ...any) {
	r.t.Helper()
	r.t.Fatalf("migratectl %q: "+format+"\nstdout:\n%s\nstderr:\n%s",
		append(append([]any{r.args}, args...), r.stdout, r.stderr)...)
}

func (r ran) exits(code int) ran {
	r.t.Helper()
	if r.code != code {
		r.fatalf("exit code %d, want %d", r.code, code)
	}
	return r
}

// prints checks that stdout holds each of parts.
func (r ran) prints(parts ...string) ran {
	r.t.Helper()
	return r.holds("stdout", r.stdout, parts)
}

// says checks that stderr holds each of parts.
func (r ran) says(parts ...string) ran {
	r.t.Helper()
	return r.holds("stderr", r.stderr, parts)
}

func (r ran) holds(stream, got string, parts []string) ran {
	r.t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			r.fatalf("%s lacks %q", stream, part)
		}
	}
	return r
}

// decode reads stdout, which must be one JSON value, into v.
func (r ran) decode(v any) ran {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), v); err != nil {
		r.fatalf("stdout is not JSON: %v", err)
	}
	return r
}
