package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// stamped puts its version before each value, and panics in the method that panicIn names.
type stamped struct {
	layout.Keys
	version string
}

var panicIn atomic.Value

func registerStamped(version int) error {
	return layout.Register("stamped", version, func(_ layout.Spec, keys layout.Keys) (layout.Layout, error) {
		return stamped{keys, fmt.Sprintf("v%d:", version)}, nil
	})
}

func enter(method string) {
	if panicIn.Load() == method {
		panic("a bug in " + method)
	}
}

func (s stamped) Locate(key string) (layout.Slot, error) { enter("Locate"); return s.Keys.Locate(key) }
func (s stamped) Source(slot layout.Slot) (string, error) {
	enter("Source")
	return s.Keys.Source(slot)
}
func (s stamped) Cover(r row.Range) ([]row.Range, error)   { enter("Cover"); return s.Keys.Cover(r) }
func (s stamped) Schema(in row.Schema) (row.Schema, error) { return in, nil }

func (s stamped) Encode(dst []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	enter("Encode")
	for _, c := range source.Cells {
		c.Value = append([]byte(s.version), c.Value...)
		dst = append(dst, c)
	}
	return dst, nil
}

func (s stamped) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	enter("Decode")
	for _, c := range stored {
		value, ok := strings.CutPrefix(string(c.Value), s.version)
		if !ok {
			return dst, errors.New("another version wrote this value")
		}
		c.Value = []byte(value)
		dst = append(dst, c)
	}
	return dst, nil
}

// Each request must give the right answer or an error, on every goroutine that calls the layout.
func TestPanickingLayoutFailsOnlyRequests(t *testing.T) {
	for _, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead, tenants.StopWrite} {
		for _, method := range []string{"Locate", "Source", "Cover", "Encode", "Decode"} {
			t.Run(string(stage)+"/"+method, func(t *testing.T) {
				testbed.Run(t, testbed.Options{Layout: config.Layout{Kind: "stamped"}}, func(t *testing.T, b *testbed.Bed) {
					keys, app := b.Fill(2, 2, "a"), b.App("app")
					b.Migrate(stage, "a")
					panicIn.Store(method)
					defer panicIn.Store("")

					want := keys[0]
					if err := app.Apply(b.Ctx, keys[0], testbed.SetValue("new")); err == nil {
						want = "new"
					} else if stage.Rung() <= tenants.RungVerify {
						t.Errorf("a write failed while the source serves the tenant: %v", err)
					}
					checkRightOrFailed(t, app, stage, keys, want)
					// The jobs may fail, and must return.
					_, _ = backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"a"}})
					_, _ = verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: []string{"a"}, DryRun: true})
					time.Sleep(b.Config.Timing.Settle())

					panicIn.Store("")
					if got := b.Get(app, keys[0]); got != want {
						t.Errorf("with the bug gone the row holds %q, want %q", got, want)
					}
				})
			})
		}
	}
}

func checkRightOrFailed(t *testing.T, app *testbed.App, stage tenants.Stage, keys []string, first string) {
	for name, set := range map[string]bigtable.RowSet{
		"a row": bigtable.RowList(keys[1:2]), "a list": bigtable.RowList(keys), "a range": bigtable.PrefixRange("a#"),
	} {
		rows := 0
		err := app.ReadRows(context.Background(), set, func(r bigtable.Row) bool {
			if got := string(r["d"][0].Value); got != r.Key() && (r.Key() != keys[0] || got != first) {
				t.Errorf("%s: row %s holds %q", name, r.Key(), got)
			}
			rows++
			return true
		})
		want := len(keys)
		if list, ok := set.(bigtable.RowList); ok {
			want = len(list)
		}
		if (err != nil && stage != tenants.StopWrite) || (err == nil && rows != want) {
			t.Errorf("%s: %d rows of %d, %v", name, rows, want, err)
		}
	}
}

// A process has one version of a layout, so other versions are this test binary run with versionVar.
const versionVar = "CONFORMANCE_LAYOUT_VERSION"

// otherVersion runs init, or a proxy until its input ends, and prints how that went.
func otherVersion(version, action, path string) error {
	n, err := strconv.Atoi(version)
	if err = errors.Join(err, registerStamped(n)); err != nil {
		return err
	}
	ctx := context.Background()
	cfg, err := config.Load(path)
	if err != nil {
		return err
	}
	if action == "init" {
		_, err := cutover.Init(ctx, cfg)
		return err
	}
	proxy, err := dualwrite.Open(ctx, cfg)
	if err != nil {
		return err
	}
	fmt.Println("serving")
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, proxy.Close(ctx))
}

func TestLayoutVersionChanges(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Layout: config.Layout{Kind: "stamped"}, NoInit: true})
	keys, timing, path := b.Fill(2, 2, "a"), b.Config.Timing, filepath.Join(t.TempDir(), "migration.yaml")
	b.Must(os.WriteFile(path, fmt.Appendf(nil, `name: users
source: {project: demo, instance: demo, table: users_v1}
target: {project: demo, instance: demo, table: users_v2}
key: "{tenant}#{user}#{period}"
layout: {kind: stamped}
timing: {poll: %s, lease: %s, write_timeout: %s, grace: %s, max_stale: %s}
`, timing.Poll, timing.Lease, timing.WriteTimeout, timing.Grace, timing.MaxStale), 0o600))
	program := func(version, action string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], action, path)
		cmd.Env = []string{versionVar + "=" + version, "BIGTABLE_EMULATOR_HOST=" + b.Server.Addr()}
		return cmd
	}
	refused := func(cmd *exec.Cmd, cause string) {
		t.Helper()
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), cause) {
			t.Errorf("%s %s: %v, %s; want %q", cmd.Env[0], cmd.Args[1], err, out, cause)
		}
	}

	b.Must(program("1", "init").Run())
	old := program("1", "proxy")
	stdin, err := old.StdinPipe()
	b.Must(err)
	stdout, err := old.StdoutPipe()
	b.Must(err)
	b.Must(old.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	b.Must(err)
	if _, err := dualwrite.Open(b.Ctx, b.Config); !errors.Is(err, config.ErrInvalid) {
		t.Errorf("version 2 before its init: %v", err)
	}
	b.Set(b.Table(testbed.Target), keys[0], "v1:"+keys[0])

	_, err = cutover.Init(b.Ctx, b.Config)
	b.Must(err)
	refused(program("1", "proxy"), "moved on to version 2")
	app := b.App("app")
	b.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"a"}, To: tenants.RungReplicate})
	b.Append(log.Entry{Kind: log.KindBackfilled, Tenants: []string{"a"}, Under: b.State().Seq})
	err = b.TryAdvance(tenants.Verify, "a")
	if refusal, ok := errors.AsType[*tenants.Refusal](err); !ok || refusal.Gate != "members" {
		t.Errorf("verify while a proxy has version 1: %v", err)
	}

	b.Must(errors.Join(stdin.Close(), old.Wait()))
	b.Migrate(tenants.SwitchRead, "a")
	if stored, read := b.Get(b.Table(testbed.Target), keys[0]), b.Get(app, keys[0]); stored != "v2:"+keys[0] ||
		read != keys[0] {
		t.Errorf("the row that version 1 wrote is stored as %q and read as %q", stored, read)
	}
	refused(program("3", "init"), "only while no tenant is past replicate")
}
