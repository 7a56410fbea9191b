package python

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

func TestPythonCannotTellTheSidecarFromAPlainTable(t *testing.T) {
	python := os.Getenv("BTMIGRATE_TEST_PYTHON")
	if python == "" {
		t.Skip("set BTMIGRATE_TEST_PYTHON to a Python that has google-cloud-bigtable")
	}
	t.Run("copy", func(t *testing.T) { compareAtEveryStage(t, python, testbed.Copy) })
	t.Run("pack", func(t *testing.T) { compareAtEveryStage(t, python, testbed.Pack) })
}

func compareAtEveryStage(t *testing.T, python string, layout config.Layout) {
	// The write timeout allows for a busy machine.
	opts := testbed.Options{
		Layout:    layout,
		Families:  map[string]bigtable.Family{"d": {GCPolicy: bigtable.MaxVersionsPolicy(2)}, "e": {}},
		Configure: func(cfg *config.Config) { cfg.Timing.WriteTimeout = 2 * time.Second },
	}
	b := testbed.Listen(t, opts)
	opts.NoInit = true
	plain := testbed.Listen(t, opts)

	cmd := exec.CommandContext(t.Context(), python, "-B", "testdata/compare.py")
	cmd.Env = []string{"HOME=" + t.TempDir(), "PYTHONPATH=.", "NO_GCE_CHECK=true"}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	b.Must(err)
	stdout, err := cmd.StdoutPipe()
	b.Must(err)
	b.Must(cmd.Start())

	addr, stop := b.Sidecar(b.Config)
	replies, round := bufio.NewScanner(stdout), 0
	compare := func(when string) {
		_, err := fmt.Fprintln(stdin, addr, plain.Server.Addr(), round)
		if err != nil || !replies.Scan() {
			t.Fatalf("%s: %v\n%s", when, cmd.Wait(), &stderr)
		}
		t.Logf("%s: %s answers are the same", when, replies.Text())
		round++
	}
	b.AtEveryStage(compare)
	stop()
	translator := b.Config
	translator.Finished = true
	addr, _ = b.Sidecar(translator)
	compare("through a translator")

	b.Must(stdin.Close())
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
}
