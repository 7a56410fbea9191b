package command

import (
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/demo"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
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
		r := h.run("doctor", "--json").exits(exitRefused).decode(&report)
		if report.OK || report.Checks[0].Status != "failed" {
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
		bed.Config.Control.Table = "users_contorl"
		onBed(t, bed).run("init").exits(exitRefused).says("pairing", "belongs to migration")
	})
}

func TestDemoFiguresNeverRoundAFlawAway(t *testing.T) {
	var out strings.Builder
	renderDemoFigures(&out, demo.Result{
		Setting: demo.Setting{Before: demo.Size{Rows: 12, Bytes: 4000}},
		After:   demo.Size{Rows: 1, Bytes: 1000},
		Traffic: demo.Traffic{Reads: 1000, Writes: 500, Failed: 2, Wrong: 1},
		Shadow:  demo.Shadow{Compared: 1e6, Mismatched: 1, MatchRate: 0.999999},
		Elapsed: 3 * time.Second,
	})
	const want = `
Requests       1,500 in 3.0 s (1,000 reads, 500 writes)
Failures       2
Wrong answers  1
Match rate     99.99% of 1,000,000 shadow reads
Bytes          4.0 kB before, 1.0 kB after (25%)
`
	if out.String() != want {
		t.Errorf("got%s\nwant%s", out.String(), want)
	}
}
