package command

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func wantRungs(t *testing.T, bed *testbed.Bed, want tenants.Rung, names ...string) {
	t.Helper()
	for _, name := range names {
		if got := bed.State().Rung(name); got != want {
			t.Fatalf("%s is at rung %d, want %d", name, got, want)
		}
	}
}

func TestBrakesWorkWithEditedTimings(t *testing.T) {
	for name, edit := range map[string]func(*harness, *testbed.Bed){
		"different": func(_ *harness, bed *testbed.Bed) { bed.Config.Timing.Lease = time.Minute },
		"invalid": func(h *harness, _ *testbed.Bed) {
			file, _ := os.ReadFile(h.file)
			h.file = h.write("users.yaml", string(file)+"timing: {lease: 10, pol: 1m}\n")
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
				h := onBed(t, bed)
				key := bed.Fill(1, 1, "acme")[0]
				bed.Force(tenants.RungSwitchRead, "acme")
				edit(h, bed)
				for _, line := range []string{
					"status", "status --all", "history", "members", "inspect " + key, "tenants --stored",
					"report --output " + h.write("report.html", ""), "wait acme --stage verify",
					"pause", "throttle --rate 5", "resume", "hold acme", "release acme",
				} {
					r := h.ok(strings.Fields(line)...)
					if strings.Count(r.stderr, "timings") != 1 {
						r.fatalf("want one warning")
					}
				}
				guard := h.start("guard", "--all")
				time.Sleep(5 * time.Second)
				guard.stop().exits(exitDone).says("timings", "guarding")
				h.ok("rollback", "acme", "--to", "pending").prints("acme: rolled back").says("timings")

				before := bed.State().Seq
				for _, line := range []string{
					"advance acme --to replicate", "backfill acme", "verify acme", "reset acme", "finish",
					"skip acme --confirm users",
				} {
					h.run(strings.Fields(line)...).exits(exitUsage).says("timing")
				}
				if bed.State().Seq != before {
					t.Error("a refused command changed the log")
				}
				if name == "invalid" {
					h.run("init").exits(exitUsage).says("timing")
					return
				}
				h.ok("init").prints("timing.lease from 30s to 1m0s")
				h.ok("advance", "acme", "--to", "replicate")
			})
		})
	}
}

func TestAMisspeltNameIsNoSuccess(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme", "globex", "initech")
		bed.Force(tenants.RungSwitchRead, "acme", "globex", "initech")
		const hint = "acmee (did you mean acme?)"

		r := h.run("rollback", "acmee", "--to", "verify").exits(exitUsage).says(hint, "--allow-unknown")
		if r.stdout != "" {
			r.fatalf("want no result")
		}
		r = h.run("rollback", "acmee", "globex", "--to", "verify").exits(exitUsage).says(hint)
		if r.stdout != "globex: rolled back from switch-read to verify\n" {
			r.fatalf("want only globex's result")
		}
		var got struct {
			Tenants []string
			Result  struct{ Tenants []struct{ ID, Stage string } }
		}
		h.run("rollback", "acmee", "initech", "--to", "verify", "--json").exits(exitUsage).decode(&got)
		if !slices.Equal(got.Tenants, []string{"acmee"}) || len(got.Result.Tenants) != 1 {
			t.Errorf("the JSON error is %+v", got)
		}
		wantRungs(t, bed, tenants.RungVerify, "globex", "initech")

		h.run("hold", "acmee", "globex").exits(exitUsage).prints("globex: held").says(hint)
		h.run("release", "acmee").exits(exitUsage).says(hint)
		h.run("skip", "acmee", "--confirm", "users").exits(exitUsage).says(hint)
		h.run("guard", "acmee").exits(exitUsage).says(hint)
		r = h.run("reset", "acmee").exits(exitUsage).says(hint)
		if strings.Contains(r.stdout, "Cleared") {
			r.fatalf("nobody was cleared")
		}
		h.ok("status", "acmee").says(hint)
		h.ok("history", "acmee").says(hint)
		h.ok("advance", "acmee", "--to", "replicate").prints("acmee: moved").says("WARN", hint)
		h.ok("hold", "newco", "--allow-unknown").prints("newco: held")
	})
}

func TestRollbackReadsAnExport(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Force(tenants.RungSwitchRead, "acme", "globex")
		unclear := h.write("unclear.csv", "1,acme\n")
		h.run("rollback", "--tenants-file", unclear, "--to", "verify").exits(exitUsage).
			says("line 1", "--tenants-column")
		wantRungs(t, bed, tenants.RungSwitchRead, "acme")
		h.ok("rollback", "--tenants-file", unclear, "--tenants-column", "2", "--to", "verify").
			prints("acme: rolled back")

		export := h.write("export.csv", "\ufeff\"Tenant\",\"Plan\"\r\n\"acme\",\"gold\"\r\n\"globex\",\"free\"\r\n")
		h.ok("rollback", "--tenants-file", export, "--to", "replicate").says("2 tenants from the column headed Tenant")
		wantRungs(t, bed, tenants.RungReplicate, "acme", "globex")
		h.ok("tenants", "--tenants-file", export).prints("2 tenants")
	})
}

func TestBrakesSelectEveryone(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme", "follower")
		bed.Force(tenants.RungSwitchRead, "acme", "*")
		h.ok("hold", "--all", "--except", "follower", "--dry-run").prints("acme: would be held").says("'*' is at")
		h.ok("rollback", "--all", "--except", "*", "--to", "verify", "--dry-run").prints("acme, follower: would move")

		bed.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, Hang: true})
		h.run("rollback", "--all", "--except", "follower", "--to", "verify").exits(exitRefused).says("hold follower")
		h.ok("rollback", "--stage", "verify", "--to", "pending").prints(noneSelected)
		h.ok("rollback", "--stage", "switch-read", "--to", "verify").prints("*, acme: rolled back")
		wantRungs(t, bed, tenants.RungVerify, "*", "acme", "follower")
		h.ok("release", "--stage", "verify").prints("*, acme: released")
		h.ok("hold", "--all").prints("*, acme: held")
		h.ok("rollback", "--all", "--to", "pending").prints("*, acme: rolled back")
	})
}

func TestResetAllClearsWhatWasRolledBack(t *testing.T) {
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, bed *testbed.Bed) {
				h := onBed(t, bed)
				target := func() []string {
					return bed.Dump(bed.Table(testbed.Target), bigtable.InfiniteRange("\x01"))
				}
				bed.Fill(2, 2, "acme", "follower", "stays")
				bed.Migrate(tenants.Verify, "stays")
				kept := target()
				bed.Migrate(tenants.Verify, "acme", "*")
				h.run("reset", "--all").exits(exitRefused).says("only a pending tenant")
				bed.Rollback(tenants.Pending, "acme", "*")

				h.ok("reset", "*", "--dry-run").says("'*' does not include acme", "reset --all")
				h.ok("reset", "--all").prints("Cleared from the target: *, acme.").
					says("rows stay in the target: stays")
				if left := target(); !slices.Equal(left, kept) {
					t.Errorf("the target has %q, want %q", left, kept)
				}
			})
		})
	}
}

func TestARetryDoesNotUndoARollback(t *testing.T) {
	manifest, err := os.ReadFile("../../../examples/argo/workflow.yaml")
	if err != nil {
		t.Fatal(err)
	}
	filled := strings.NewReplacer("{{inputs.parameters.stage}}", "replicate", "{{workflow.parameters.tenant}}", "acme")
	lines := containerArgs(t, filled.Replace(string(manifest)))
	step := lines[slices.IndexFunc(lines, func(args []string) bool { return args[0] == "advance" })]
	step = slices.DeleteFunc(step, func(arg string) bool { return strings.HasPrefix(arg, "--file") })

	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme")
		h.ok(step...)
		h.ok("rollback", "acme", "--to", "replicate").prints("already at replicate").says("migratectl hold acme")
		h.ok("rollback", "acme", "--to", "pending")
		h.run(step...).exits(exitRefused).says("rolled back", "migratectl release acme")
		wantRungs(t, bed, tenants.RungPending, "acme")
		h.ok("release", "acme")
		h.ok(step...).prints("acme: moved")
	})
}

func TestARestartedRolloutSaysHowToDecide(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Config.Rollout.Waves = []config.Wave{{Tenants: []string{"acme", "globex"}}}
		bed.Force(tenants.RungSwitchRead, "acme")
		h.ok("rollback", "acme", "--to", "verify", "--reason", "guard: slow")
		h.run("rollout").exits(exitRefused).prints("Passed by").says("stays halted", "release acme", "hold acme")
		wantRungs(t, bed, tenants.RungPending, "globex")
	})
}
