//go:build unix

package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// TestTutorial pastes the shell blocks of docs/tutorial.md into one shell. Like a reader, it waits
// for the output that the page shows before it pastes the next block.
func TestTutorial(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/tutorial.md")
	if err != nil {
		t.Fatal(err)
	}
	steps := tutorialSteps(t, withFreePorts(t, string(page)))
	bash, stdin := startTutorialShell(t)
	for i, step := range steps {
		before := len(bash.stdout.String())
		printed := func(lines ...string) func() bool {
			return func() bool { return hasLinesInOrder(bash.stdout.String()[before:], lines) }
		}
		end := fmt.Sprintf("end of block %d", i+1)
		if _, err := fmt.Fprintf(stdin, "{\n%s} </dev/null\necho %s\n", step.script, end); err != nil {
			bash.fatalf("paste block %d: %v", i+1, err)
		}
		bash.await("the "+end, printed(end))
		if strings.Contains(step.script, " &\n") {
			bash.await("a server to start", printed(step.shown...))
		}
		if !printed(step.shown...)() {
			bash.fatalf("block %d did not print, in this order:\n%s", i+1, strings.Join(step.shown, "\n"))
		}
	}
}

// tutorialStep is an sh block, with the lines of the text block that follows it, if one does.
type tutorialStep struct {
	script string
	shown  []string
}

func tutorialSteps(t *testing.T, page string) []tutorialStep {
	t.Helper()
	var steps []tutorialStep
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		language, text := block[1], block[2]
		switch {
		case language == "sh":
			steps = append(steps, tutorialStep{script: text})
		case language == "text" && len(steps) > 0:
			last := &steps[len(steps)-1]
			last.shown = append(last.shown, strings.Split(strings.TrimSuffix(text, "\n"), "\n")...)
		default:
			t.Fatalf("this block is neither a command nor its output:\n%s", block[0])
		}
	}
	if len(steps) == 0 {
		t.Fatal("the tutorial has no sh block")
	}
	return steps
}

// withFreePorts gives each loopback address in the page a free port of its own.
func withFreePorts(t *testing.T, page string) string {
	t.Helper()
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	free := map[string]string{}
	for _, addr := range address.FindAllString(page, -1) {
		if free[addr] != "" {
			continue
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close() // only once all are chosen, so that they differ
		free[addr] = listener.Addr().String()
	}
	return address.ReplaceAllStringFunc(page, func(addr string) string { return free[addr] })
}

// tutorialPrelude ends the shell at the first command that fails. It also stands in for the one command
// that needs the network, `go mod tidy`, by taking this repository's requirements, which are in the
// module cache.
const tutorialPrelude = `set -e
go() {
	if [ "$*" = "mod tidy" ]; then
		grep -v -e '^module ' -e '^go ' "$REPOSITORY/go.mod" >> go.mod
		cp "$REPOSITORY/go.sum" .
	else
		command go "$@"
	fi
}
`

// startTutorialShell starts bash in an empty folder. Its stdout and stderr are joined, as on a terminal.
func startTutorialShell(t *testing.T) (*process, io.Writer) {
	t.Helper()
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("the tutorial needs bash")
	}
	p := &process{t: t, cmd: exec.Command("bash"), done: make(chan struct{})}
	p.cmd.Dir = t.TempDir()
	p.cmd.Env = tutorialEnv(t)
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stdout
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := p.cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // an early end fails the block that is under way
	}()
	t.Cleanup(func() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // it may have ended already
		<-p.done
	})
	// Without the trap, the servers of a shell that failed would keep its output open.
	if _, err := io.WriteString(stdin, "trap 'kill $(jobs -p)' EXIT\n"+tutorialPrelude); err != nil {
		t.Fatal(err)
	}
	return p, stdin
}

// tutorialEnv holds only migratectl, the usual tools, and Go's settings for an offline build.
func tutorialEnv(t *testing.T) []string {
	t.Helper()
	repository, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	env := []string{
		"PATH=" + filepath.Dir(binary(t)) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"REPOSITORY=" + repository,
		"GOPROXY=off",
	}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOPATH", "GOFLAGS", "CGO_ENABLED"} {
		value, err := exec.Command("go", "env", name).Output()
		if err != nil {
			t.Fatalf("go env %s: %v", name, err)
		}
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	return env
}

// hasLinesInOrder reports whether text has each of the wanted lines, whole, with any others between them.
func hasLinesInOrder(text string, want []string) bool {
	lines := strings.Split(text, "\n")
	for _, line := range want {
		at := slices.Index(lines, line)
		if at < 0 {
			return false
		}
		lines = lines[at+1:]
	}
	return true
}
