package command

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/btmigrate/btmigrate/internal/testbed"
)

func TestInitAndDoctor(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(2, 2, "acme")
		h.ok("init", "--dry-run").prints("Would:", testbed.Target, "start the log")
		if tables, err := bed.Admin.Tables(bed.Ctx); err != nil || len(tables) != 1 {
			t.Fatalf("a dry run left the tables %v (%v)", tables, err)
		}
		h.run("doctor").exits(exitRefused).prints("tables", "failed", "migratectl init").says("doctor")
		h.run("advance", "acme", "--to", "replicate").exits(exitUsage).says("migratectl init")

		var report struct {
			OK     bool
			Checks []struct{ Name, Status string }
		}
		if r := h.run("doctor", "--json").exits(exitRefused).decode(&report); report.OK || report.Checks[0].Status != "failed" {
			r.fatalf("the failed check is missing")
		}
		h.ok("init").prints("Done:", testbed.Control, testbed.Journal, testbed.Target)
		h.ok("init").prints("nothing to do")
		h.ok("init", "--json").prints(`"actions":[]`)
		if r := h.ok("doctor", "--json").decode(&report); !report.OK {
			r.fatalf("a check failed")
		}

		bed.Config.Key = "{user}#{tenant}#{period}"
		h.run("history").exits(exitUsage).says("key")
	})
}

func TestInitRefusesAUsedTarget(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		bed.Must(bed.Admin.DeleteTable(bed.Ctx, testbed.Control))
		onBed(t, bed).run("init").exits(exitRefused).says("pairing", "belongs to migration")
	})
}

func TestDemoPrintsItsFigures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newHarness(t).ok("demo", "--users", "4").prints("144 rows", "rollback globex", "Failures       0\n", "Wrong answers  0\n", "100% of", "before")
		if r.stderr != "" || strings.Count(r.stdout, "\n") > 22 {
			r.fatalf("the output must fit one screen")
		}
	})
}
