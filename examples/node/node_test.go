package node

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// options use pack, which leaves the least of a reply as Bigtable made it. The write timeout allows
// for a busy machine.
var options = testbed.Options{Layout: testbed.Pack, Configure: func(cfg *config.Config) {
	cfg.Timing.WriteTimeout = 2 * time.Second
}}

// node returns a command that has nothing of the test's environment, and can reach loopback only.
func node(t *testing.T, args ...string) *exec.Cmd {
	if _, err := os.Stat("node_modules"); err != nil {
		t.Skip("run `npm ci` in examples/node first")
	}
	cmd := exec.CommandContext(t.Context(),
		"node", append([]string{"--require", "./testdata/loopback-only.js"}, args...)...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	return cmd
}

func TestNodeAcrossAMigration(t *testing.T) {
	t.Parallel()
	cmd := node(t, "service.js")
	b := testbed.Listen(t, options)
	addr, _ := b.Sidecar(b.Config)
	cmd.Args = append(cmd.Args, addr)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	b.Must(err)
	stdout, err := cmd.StdoutPipe()
	b.Must(err)
	b.Must(cmd.Start())

	var rounds atomic.Int64
	ended := make(chan error, 1)
	go func() {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			rounds.Add(1)
		}
		ended <- cmd.Wait()
	}()
	b.AtEveryStage(func(when string) {
		// The round that is under way may have begun before the move.
		for goal := rounds.Load() + 2; rounds.Load() < goal; {
			select {
			case err := <-ended:
				t.Fatalf("%s: the service ended after %d rounds: %v\n%s", when, rounds.Load(), err, &stderr)
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	b.Must(stdin.Close())
	if err := <-ended; err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	t.Logf("%d rounds", rounds.Load())
}

func TestNodeReadsALargeRow(t *testing.T) {
	t.Parallel()
	cmd := node(t, "testdata/large-row.js")
	b := testbed.Listen(t, options)
	const size = 5 << 20
	b.Set(b.Table(testbed.Source), "acme#ann#large", strings.Repeat("x", size))
	addr, _ := b.Sidecar(b.Config)
	cmd.Args = append(cmd.Args, addr)
	cmd.Stderr = t.Output()
	if out, err := cmd.Output(); err != nil || strings.TrimSpace(string(out)) != strconv.Itoa(size) {
		t.Errorf("Node read %s bytes: %v", out, err)
	}
}

func TestNodeReadsThePackFormat(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"v1-sample", "v1-large", "v2-plain", "v2-micros", "v2-large", "v2-linked"} {
		path := filepath.Join("..", "..", "layout", "testdata", "pack-"+name+".golden")
		cmd := node(t, "unpack.js", path, "d")
		cmd.Stderr = t.Output()
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		var got []row.Cell
		if err := json.Unmarshal(out, &got); err != nil {
			t.Fatal(err)
		}
		value, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		want, err := layout.UnpackCell(nil, row.Cell{Family: "d", Value: value})
		if err != nil || !row.Equal(got, want) {
			t.Errorf("%s: Node read %d cells that are not Go's %d: %v", name, len(got), len(want), err)
		}
	}
}
