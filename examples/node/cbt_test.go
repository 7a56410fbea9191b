package node

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// cbt returns a function that runs cbt against addr. With a project, an instance and a credentials
// file, cbt asks neither gcloud nor the metadata server for them.
func cbt(t *testing.T, path, addr string) func(args ...string) (string, error) {
	home := t.TempDir()
	creds := filepath.Join(home, "creds.json")
	if err := os.WriteFile(creds, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), path,
			append([]string{"-project", "demo", "-instance", "demo", "-creds", creds}, args...)...)
		cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "BIGTABLE_EMULATOR_HOST=" + addr}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
}

var keysAndValues = regexp.MustCompile(`(?m)^\w+#\w+#\w+$|"[^"]*"$`)

func TestCbtAcrossAMigration(t *testing.T) {
	t.Parallel()
	path, err := exec.LookPath("cbt")
	if err != nil {
		t.Skip("cbt is not installed")
	}
	b := testbed.Listen(t, options)
	addr, _ := b.Sidecar(b.Config)
	run := cbt(t, path, addr)
	var rows []string // each key and its value, in order
	b.AtEveryStage(func(when string) {
		must := func(args ...string) string {
			out, err := run(args...)
			if err != nil {
				t.Fatalf("%s: cbt %q: %v\n%s", when, args, err, out)
			}
			return out
		}
		key := fmt.Sprintf("acme#ann#%02d", len(rows))
		rows = append(rows, key, `"`+when+`"`)
		must("set", testbed.Source, key, "d:c="+when)
		must("set", testbed.Source, "globex#bob#1", "d:c="+when)
		want := append(slices.Clone(rows), "globex#bob#1", `"`+when+`"`)
		if out := must("read", testbed.Source); !slices.Equal(keysAndValues.FindAllString(out, -1), want) {
			t.Fatalf("%s: cbt read gives\n%swant %q", when, out, want)
		}
		must("deleterow", testbed.Source, "globex#bob#1")
		if out := must("lookup", testbed.Source, key,
			"columns=d:c"); !slices.Equal(keysAndValues.FindAllString(out, -1), rows[len(rows)-2:]) {
			t.Fatalf("%s: cbt lookup gives\n%s", when, out)
		}
		if out := must("count", testbed.Source); strings.TrimSpace(out) != fmt.Sprint(len(rows)/2) {
			t.Fatalf("%s: cbt count gives %s", when, out)
		}
	})
	if out, err := run("deleteallrows", testbed.Target); err == nil || !strings.Contains(out, "belongs to migration") {
		t.Errorf("cbt deleteallrows: %v\n%s", err, out)
	}
}
