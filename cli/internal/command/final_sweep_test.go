package command

import (
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// lacks checks that neither stream holds part.
func (r ran) lacks(part string) ran {
	r.t.Helper()
	if strings.Contains(r.stdout+r.stderr, part) {
		r.fatalf("the output holds %q", part)
	}
	return r
}

// switched runs test with acme and globex at switch-read, and a final soak of ten minutes ahead of them.
func switched(t *testing.T, test func(*testing.T, *testbed.Bed, *harness)) {
	opts := testbed.Options{Configure: func(cfg *config.Config) {
		cfg.Gates.FinalSoak = 10 * time.Minute
		cfg.Rollout.Waves = []config.Wave{{Name: "first", Tenants: []string{"acme", "globex"}}}
	}}
	testbed.Run(t, opts, func(t *testing.T, bed *testbed.Bed) {
		bed.Fill(2, 1, "acme", "globex")
		bed.App("app")
		bed.Migrate(tenants.SwitchRead, "acme", "globex")
		test(t, bed, onBed(t, bed))
	})
}

func TestTheFinalSweepFollowsTheSoak(t *testing.T) {
	switched(t, func(_ *testing.T, _ *testbed.Bed, h *harness) {
		stopWrite := []string{"advance", "acme", "--to", "stop-write", "--confirm", "users"}
		h.ok("status", "acme").prints("next: wait").lacks("migratectl verify")
		h.ok("status").prints("next: wait").lacks("migratectl verify")
		h.run(stopWrite...).exits(exitRefused).says("soak").lacks("migratectl verify")
		h.ok("rollout", "--dry-run", "--confirm", "users").prints("soak acme, globex", "the final sweep follows")
		h.ok("verify", "acme").prints("Proven: acme.", "another sweep of acme", "migratectl wait acme --final-soak")

		h.run("wait", "acme", "--final-soak", "--timeout", "5m").exits(exitTimedOut).says("not yet past the final soak")
		h.run("wait", "acme", "--final-soak", "--job", "sweep").exits(exitUsage)
		h.ok("wait", "acme", "--final-soak").prints("past the final soak: acme")
		h.run(stopWrite...).exits(exitRefused).says("before the final soak had ended", "migratectl verify acme")
		h.ok("status", "acme").prints("next: migratectl verify acme")
		h.ok("rollout", "--dry-run", "--confirm", "users").prints("Next step: wave first: sweep acme, globex")
		h.ok("verify", "acme").prints("Proven: acme.").lacks("another sweep")
		h.ok(stopWrite...)
		h.ok("wait", "acme", "--final-soak", "--json").prints(`"final_soak":true`)
	})
}

func TestARepairAfterSwitchReadProvesNothing(t *testing.T) {
	switched(t, func(_ *testing.T, bed *testbed.Bed, h *harness) {
		h.ok("wait", "acme", "--final-soak")
		bed.Set(bed.Table(testbed.Source), "acme#u0001#p00", "behind the proxy")
		h.run("verify", "acme", "globex").exits(exitDifferences).
			prints("1 different, 1 repaired", "acme#u0001#p00", "Proven: globex.", "Not proven: acme.").
			says("about=bypassed", "final soak starts again")
		h.run("wait", "acme", "--job", "sweep").exits(exitDifferences)
		h.run("advance", "acme", "--to", "stop-write", "--confirm", "users").exits(exitRefused).
			says("soak", "since it last lost its proof")
		h.ok("history", "acme").prints("found a difference")

		bed.Set(bed.Table(testbed.Source), "acme#u0001#p00", "again")
		h.run("verify", "acme", "--json").exits(exitDifferences).
			prints(`"achieved":[]`, `"bypassed":[{"key":"acme#u0001#p00"`)
	})
}

func TestARolloutHaltsWhenItsFinalSweepRepairs(t *testing.T) {
	switched(t, func(t *testing.T, bed *testbed.Bed, h *harness) {
		bed.Set(bed.Table(testbed.Source), "acme#u0001#p00", "behind the proxy")
		h.run("rollout", "--confirm", "users").exits(exitDifferences).says("acme#u0001#p00").lacks("migratectl finish")
		if stage := bed.State().Of("acme").Stage(); stage != tenants.SwitchRead {
			t.Fatalf("acme is at %s", stage)
		}
		halted := time.Now()
		h.ok("rollout", "--confirm", "users")
		if waited := time.Since(halted); waited < 9*time.Minute || bed.State().Of("acme").Stage() != tenants.StopWrite {
			t.Errorf("the rerun took %v, and should have soaked acme again and stopped its writes", waited)
		}
	})
}
