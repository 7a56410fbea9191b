package command

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func requireStage(t *testing.T, bed *testbed.Bed, tenant string, want tenants.Stage) {
	t.Helper()
	if got := bed.State().Of(tenant).Stage(); got != want {
		t.Fatalf("%s is at %s, want %s", tenant, got, want)
	}
}

func TestAdvanceThroughTheGates(t *testing.T) {
	soak := func(cfg *config.Config) { cfg.Gates.Soak = time.Hour }
	testbed.Run(t, testbed.Options{Configure: soak}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(2, 2, "acme")
		bed.App("web")
		h.run("advance", "--to", "replicate").exits(exitUsage).says("tenant")
		h.run("advance", "a#b", "--to", "replicate").exits(exitUsage).says("a#b")
		h.run("advance", "acme", "--to", "finished").exits(exitUsage).says("migratectl finish")
		h.ok("advance", "acme", "--to", "replicate", "--dry-run").prints("acme: would move from pending to replicate")
		requireStage(t, bed, "acme", tenants.Pending)

		// It goes as far as it can, and says so beside the refusal.
		h.run("advance", "acme", "--to", "verify").exits(exitRefused).prints("acme: moved from pending to replicate").
			says("gate:", "backfill", "not complete", "migratectl backfill acme")
		var refusal errorJSON
		r := h.run("advance", "acme", "globex", "--to", "verify", "--json").exits(exitRefused).decode(&refusal)
		if refusal.Gate != "backfill" || len(refusal.Tenants) != 2 || refusal.Figure == "" ||
			!strings.Contains(refusal.Next, "backfill acme globex") ||
			!strings.Contains(string(refusal.Result), `{"id":"globex","from":"pending","stage":"replicate"}`) {
			r.fatalf("the refusal is incomplete")
		}

		bed.Backfill("acme")
		h.ok("advance", "acme", "--to", "verify").prints("Next: migratectl verify acme")
		h.ok("advance", "acme", "--to", "verify").prints("acme: already at verify")
		h.ok("advance", "acme", "--to", "replicate").prints("acme: still at verify")
		h.run("advance", "acme", "--to", "switch-read", "--override", "sweep", "--reason", "hurry").exits(exitUsage).
			says("cannot be overridden")
		bed.Sweep("acme")
		h.run("advance", "acme", "--to", "switch-read").exits(exitRefused).says("soak", "--override soak")
		h.run("advance", "acme", "--to", "switch-read", "--override", "soak").exits(exitUsage).says("reason")
		h.ok("advance", "acme", "--to", "switch-read", "--override", "soak,latency", "--reason", "our own tenant")
		requireStage(t, bed, "acme", tenants.SwitchRead)
		h.ok("history", "acme").
			prints("started the migration", "backfilled", "sweep proved", "overriding soak", "our own tenant",
				"moved to switch-read")
	})
}

func TestStopWriteNeedsTheName(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.App("web")
		bed.Migrate(tenants.SwitchRead, "acme", "globex")
		bed.Sweep("acme", "globex")
		stop := []string{"advance", "acme", "--to", "stop-write"}
		h.run(stop...).exits(exitRefused).says("--confirm users")
		h.typing("yes\n").run(stop...).exits(exitRefused).says("cannot be rolled back", "Type the migration's name")
		h.typing("").run(stop...).exits(exitRefused)
		h.typing("users\n").run(append(stop, "--confirm", "other")...).exits(exitRefused)
		piped := h.typing("users\n")
		piped.env.Interactive = false
		piped.run(stop...).exits(exitRefused)
		h.ok(append(stop, "--dry-run")...).prints("would move")
		requireStage(t, bed, "acme", tenants.SwitchRead)

		h.typing("users\r\n").ok(stop...).prints("moved from switch-read to stop-write")
		if r := h.typing("").ok(stop...).prints("already at stop-write"); r.stderr != "" {
			r.fatalf("it asked about a step already taken")
		}
		h.ok("advance", "globex", "--to", "stop-write", "--confirm", "users")
		h.run("rollback", "acme", "--to", "verify").exits(exitRefused).says("no-return")
		requireStage(t, bed, "acme", tenants.StopWrite)
	})
}

func TestRollbackWhileTheTargetIsDown(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "globex")
		bed.App("web")
		bed.Migrate(tenants.SwitchRead, "acme")
		mend := bed.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target}, Err: status.Error(codes.Unavailable, "down"),
		})
		h.ok("rollback", "acme", "--to", "verify", "--dry-run").prints("would move from switch-read to verify")
		requireStage(t, bed, "acme", tenants.SwitchRead)
		h.ok("rollback", "acme", "globex", "--to", "verify", "--reason", "target down").
			prints("acme: rolled back from switch-read to verify", "globex: still at pending")
		mend()

		var log struct {
			Entries []struct {
				Kind, Stage, Reason, Who string
				Rollback                 bool
			}
		}
		r := h.ok("history", "--last", "1", "--json").decode(&log)
		if e := log.Entries[0]; len(log.Entries) != 1 || e.Kind != "move" || e.Stage != "verify" || !e.Rollback ||
			e.Reason != "target down" || e.Who == "" {
			r.fatalf("the rollback is not the last entry")
		}
		if r := h.ok("history", "globex"); strings.Contains(r.stdout, "acme") {
			r.fatalf("it shows another tenant's entries")
		}
		h.ok("advance", "acme", "--to", "switch-read")
	})
}

func TestSelectorsReachHeldTenantsOnlyOnTheWayDown(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Migrate(tenants.Verify, "acme", "globex")
		h.ok("hold", "acme")
		h.ok("rollback", "--stage", "verify", "--to", "replicate").prints("acme, globex: rolled back")
		h.ok("advance", "--stage", "replicate", "--to", "verify").prints(noneSelected)
		h.ok("release", "--stage", "replicate", "--except", "globex").prints("acme: released")
		h.ok("advance", "--stage", "replicate", "--to", "verify").prints("acme: moved")
		requireStage(t, bed, "globex", tenants.Replicate)
	})
}

func TestAdvanceThatIsCutShortCanBeRepeated(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.App("web").Crash()
		h.run("advance", "acme", "--to", "replicate", "--timeout", "5s").exits(exitTimedOut).
			says("timed out after 5s", "waiting for members")
		waiting := h.start("advance", "acme", "--to", "replicate")
		time.Sleep(time.Second)
		waiting.stop().exits(exitFailed).says("interrupted")
		h.ok("advance", "acme", "--to", "replicate").prints("already at replicate")
	})
}

func TestATableWithNoTenantMovesAsAWhole(t *testing.T) {
	whole := func(cfg *config.Config) { cfg.Key = "{user}#{period}" }
	testbed.Run(t, testbed.Options{Configure: whole}, func(t *testing.T, bed *testbed.Bed) {
		onBed(t, bed).ok("advance", "--to", "replicate").prints("*: moved from pending to replicate", "backfill '*'")
	})
}

func TestHoldReleaseAndSkip(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme", "globex", "oldco", "other")
		h.ok("hold", "acme", "--dry-run").prints("acme: would be held")
		h.ok("hold", "acme", "--reason", "launch").prints("acme: held")
		h.ok("hold", "acme", "globex", "--json").prints(`"changed":["globex"],"unchanged":["acme"]`)
		h.run("advance", "acme", "--to", "replicate").exits(exitRefused).says("launch", "migratectl release acme")
		h.ok("release", "acme", "other").prints("acme: released", "other: neither held nor rolled back")
		h.ok("advance", "acme", "--to", "replicate")

		h.run("skip", "acme", "--confirm", "users").exits(exitRefused).says("rollback acme --to pending")
		h.run("skip", "oldco").exits(exitRefused).says("skip oldco --confirm users")
		h.ok("skip", "oldco", "--dry-run").prints("would be skipped")
		h.typing("users\n").ok("skip", "oldco").prints("oldco: skipped").says("left behind")
		h.ok("skip", "oldco").prints("already skipped")
		h.run("advance", "oldco", "--to", "replicate").exits(exitRefused).says("skipped")
	})
}

func TestFinish(t *testing.T) {
	waysOut := map[string]config.Layout{"remove its proxy": testbed.Copy, "finished: true": testbed.Pack}
	for wayOut, layout := range waysOut {
		t.Run(layout.Kind, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, bed *testbed.Bed) {
				h := onBed(t, bed)
				bed.Fill(2, 2, "acme")
				bed.App("web")
				h.run("finish").exits(exitRefused).says("stop-write or skipped")
				bed.Migrate(tenants.StopWrite, tenants.Everyone)
				h.ok("finish", "--dry-run").prints("Would finish")

				bed.Set(bed.Table(testbed.Source), "scratch", "fits no tenant")
				h.run("finish").exits(exitDifferences).prints("scratch").says("--accept-changes")
				var failure errorJSON
				r := h.run("finish", "--json").exits(exitDifferences).decode(&failure)
				if !strings.Contains(string(failure.Result), `"key":"scratch"`) {
					r.fatalf("the row is not listed")
				}
				h.run("finish", "--accept-changes").exits(exitUsage).says("reason")
				requireStage(t, bed, "acme", tenants.StopWrite)

				h.ok("finish", "--accept-changes", "--reason", "only scratch").prints("is finished", wayOut)
				requireStage(t, bed, "acme", tenants.Finished)
				h.ok("finish", "--json").prints(`"finished":true`)
				h.ok("history").prints("finished the migration", "only scratch")
			})
		})
	}
}
