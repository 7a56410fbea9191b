package command

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestInitAsksBeforeItRemovesData(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme")
		bed.App("app")
		bed.Migrate(tenants.StopWrite, "acme")
		bed.Must(bed.Admin.DeleteColumnFamily(bed.Ctx, testbed.Source, "e"))
		targetHasFamily := func() bool {
			info, err := bed.Admin.TableInfo(bed.Ctx, testbed.Target)
			bed.Must(err)
			return slices.Contains(info.Families, "e") //nolint:staticcheck // only the names matter
		}

		h.ok("status").prints("! the tables have drifted", "migratectl init")
		h.ok("report", "--output", "-").prints("the tables have drifted")
		h.ok("init", "--dry-run").prints("Would:", "family e")
		h.run("init").exits(exitRefused).says("confirm", "acme", "migratectl init --confirm users").lacks("Done:")
		h.run("init", "--json").exits(exitRefused).prints(`"gate":"confirm"`)
		h.run("init", "--confirm", "user").exits(exitRefused)
		h.typing("no\n").run("init").exits(exitRefused)
		if !targetHasFamily() {
			t.Fatal("the family was dropped without a confirmation")
		}
		h.typing("users\n").ok("init").says("for good", "family e", "Type the migration's name").prints("Done:")
		if targetHasFamily() {
			t.Error("the family was not dropped")
		}
		h.typing("").ok("init").prints("nothing to do").lacks("Type")
		h.ok("status").lacks("drifted")
		h.ok("history").prints("began to change the families", "recorded the source's families")
	})
}

// needingTheLog has a use of every command that reads the log.
var needingTheLog = []string{
	"status", "status acme", "history", "report --output -", "inspect acme#u0000#p00", "members",
	"members evict someone --confirm users", "tenants", "tenants --stored", "doctor", "guard",
	"advance globex --to replicate", "rollback acme --to verify", "hold acme", "release acme",
	"skip globex --confirm users", "unskip globex", "rollout", "rollout --dry-run", "finish", "finish --dry-run",
	"backfill acme", "verify acme", "reset globex", "wait acme --stage verify", "pause", "resume", "throttle",
}

func TestInitRebuildsTheControlTable(t *testing.T) {
	for _, cause := range []string{"lost", "out of date"} {
		t.Run(cause, func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
				h := onBed(t, bed)
				bed.Config.Rollout.Waves = []config.Wave{{Name: "all", Rest: true}}
				key := bed.Fill(1, 1, "acme", "globex")[0]
				app := bed.App("app")
				bed.Migrate(tenants.SwitchRead, "acme")
				restore := bed.Backup(testbed.Control)
				bed.Migrate(tenants.StopWrite, "acme")
				bed.Set(app, key, "only in the target")
				app.Crash()
				restore()
				if cause == "lost" {
					bed.DeleteTable(testbed.Control)
				}

				for _, line := range needingTheLog {
					running := h.start(strings.Fields(line)...)
					limit := time.AfterFunc(time.Minute, running.interrupt)
					r := running.wait()
					limit.Stop()
					if r.code == exitDone || !strings.Contains(r.stderr, cause) || !strings.Contains(r.stderr, "migratectl init") {
						t.Errorf("%s exits %d, and says:\n%s%s", line, r.code, r.stdout, r.stderr)
					}
				}
				h.ok("init", "--dry-run").prints("Would:", "rebuild the control table")
				h.ok("init").prints("Done:", "rebuild the control table")
				h.ok("status", "acme").prints("acme: stop-write")
				h.ok("history", "acme").prints("rebuilt from the target")
				if got := bed.Get(bed.App("app"), key); got != "only in the target" {
					t.Errorf("after the rebuild the row holds %q", got)
				}
			})
		})
	}
}
