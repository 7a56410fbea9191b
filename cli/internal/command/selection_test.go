package command

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// picks returns the tenants that a command line would advance.
func picks(h *harness, args ...string) (names []string) {
	h.t.Helper()
	var res struct{ Tenants []struct{ ID string } }
	h.ok(append([]string{"advance", "--to", "replicate", "--dry-run", "--json"}, args...)...).decode(&res)
	for _, t := range res.Tenants {
		names = append(names, t.ID)
	}
	return names
}

func TestSelectors(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "a", "b", "a,b", "held", "back", "*")
		bed.Advance(tenants.Replicate, "logged", "back")
		bed.Rollback(tenants.Pending, "back")
		h.ok("hold", "held")
		file := h.write("tenants.txt", "\ufeffa\r\n\r\n  held \r\nback\r\nnew\r\n")
		for _, c := range []struct{ args, want string }{
			{"--all", "a a,b b logged"},
			{"--stage pending", "a a,b b"},
			{"--stage replicate,verify", "logged"},
			{"--all --except a,b", "a b logged"},
			{"--all --except a,logged --except b", "a,b"},
			{"--tenants-file " + file, "a new"},
			{"back b logged --stage pending", "b back"},
			{"* --except held", "*"},
			{"--stage verify", ""},
		} {
			if got := strings.Join(picks(h, strings.Fields(c.args)...), " "); got != c.want {
				t.Errorf("%s picks %q, want %q", c.args, got, c.want)
			}
		}
		for _, bad := range [][]string{
			{}, {"--all", "a"}, {"--except", "a"}, {"--percent", "0"}, {"a", "--percent", "101"},
			{"a", "--percent", "NaN"}, {"*", "--percent", "5"},
			{"--stage", "soon"}, {"--all", "--stage", ""}, {"--all", "--tenants-file", ""},
			{"--tenants-file", h.write("empty", "\n")}, {"a#b"},
		} {
			h.run(append([]string{"advance", "--to", "replicate"}, bad...)...).exits(exitUsage)
		}
		h.run("advance", "*", "--except", "a", "--to", "replicate").exits(exitRefused).says("migratectl hold a")

		before := bed.State().Seq
		h.ok("advance", "--stage", "verify", "--to", "switch-read").prints(noneSelected)
		h.ok("backfill", "--stage", "verify")
		if bed.State().Seq != before {
			t.Error("an empty selection changed the log")
		}
		h.ok("advance", "--all", "--except", "typo", "--to", "replicate").
			says("typo leaves nobody out", "Passing by 2 tenants")
		if state := bed.State(); state.Rung("*") != tenants.RungPending || state.Rung("held") != tenants.RungPending ||
			state.Rung("b") != tenants.RungReplicate {
			t.Errorf("'*', held and b are at %d, %d and %d", state.Rung("*"), state.Rung("held"), state.Rung("b"))
		}

		// A rollback needs nothing but the control table.
		bed.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, Hang: true})
		began := time.Now()
		h.ok("rollback", "--all", "--to", "pending")
		if bed.State().Rung("b") != tenants.RungPending || time.Since(began) > time.Second {
			t.Errorf("b is at rung %d after %v", bed.State().Rung("b"), time.Since(began))
		}
	})
}

func TestPercentIsCumulative(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		var names []string
		for i := range 300 {
			names = append(names, fmt.Sprint("t", i))
		}
		bed.Fill(1, 1, names...)
		ten, twenty := picks(h, "--percent", "10"), picks(h, "--percent", "20")
		if len(ten) < 15 || len(twenty) > 80 || len(twenty) <= len(ten) ||
			slices.ContainsFunc(ten, func(n string) bool { return !slices.Contains(twenty, n) }) {
			t.Errorf("10%% is %q, and 20%% is %q", ten, twenty)
		}
		if all := picks(h, "--percent", "100"); len(all) != len(names) {
			t.Errorf("100%% is %d tenants", len(all))
		}
	})
}

func TestCompletionOffersOnlyHarmlessNames(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme", "acorn", "beta", "a$(id)", "a`id`", "a\n:0", "a\tb", "a\x1b[2J", "a\xff", "-a", ":4",
			"_activeHelp_x")
		h.ok("tenants")
		h.ok("hold", "ace", "--allow-unknown")
		file := h.file
		h.file = ""
		for want, args := range map[string][]string{
			"ace\nacme\nacorn\nbeta\n:4\n": {""},
			"ace\nacorn\n:4\n":             {"acme", "a"},
			"beta\n:4\n":                   {"--except", "b"},
		} {
			if got := h.ok(append([]string{"__complete", "status", "-f", file}, args...)...).stdout; got != want {
				t.Errorf("%q completes to %q, want %q", args, got, want)
			}
		}
		bed.Server.Inject(emulator.Fault{Hang: true})
		began := time.Now()
		got := h.ok("__complete", "status", "-f", file, "").stdout
		if got != ":4\n" || time.Since(began) > completionTimeout {
			t.Errorf("with the control table down: %q after %v", got, time.Since(began))
		}
	})
}
