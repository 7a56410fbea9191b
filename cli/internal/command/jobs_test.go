package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/testing/bqtest"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// jobOutput is what scripts read of a job's result.
type jobOutput struct {
	Achieved       []string
	Quick, Resumed bool
	Counts         jobs.Counts
	FailedKeys     []struct{ Key, Reason string } `json:"failed_keys"`
	PeakMemory     int64                          `json:"peak_memory_bytes"`
}

func jobOutputOf(r ran) (out jobOutput) {
	r.t.Helper()
	r.decode(&out)
	return out
}

// withBackfillDue runs test with 100 rows of acme at replicate.
func withBackfillDue(t *testing.T, opts testbed.Options, test func(*testing.T, *testbed.Bed, *harness)) {
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(20, 5, "acme")
		b.Advance(tenants.Replicate, "acme")
		test(t, b, onBed(t, b))
	})
}

// refuseRow makes the target refuse one row for good.
func refuseRow(b *testbed.Bed, key string) (remove func()) {
	return b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target},
		EntryErr: func(_ int, k []byte) error {
			if string(k) == key {
				return status.Error(codes.InvalidArgument, "too many cells")
			}
			return nil
		}})
}

func TestBackfillVerifyAndReset(t *testing.T) {
	exclude := func(cfg *config.Config) { cfg.Exclude.Keys = []string{"{tenant}#u0000#{period}"} }
	withBackfillDue(t, testbed.Options{Configure: exclude}, func(t *testing.T, b *testbed.Bed, h *harness) {
		copied := func() int { return len(b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("acme#"))) }
		h.run("backfill", "globex").exits(exitRefused).says("migratectl advance globex --to replicate")
		h.run("verify", "acme").exits(exitRefused).says("migratectl backfill acme")
		h.run("reset", "acme").exits(exitRefused).says("migratectl rollback acme --to pending")
		h.ok("backfill", "acme", "--dry-run").prints("95 would be copied", "nothing was written")
		if copied() != 0 {
			t.Fatal("a dry run wrote rows")
		}
		h.ok("backfill", "acme").prints("Read 100 rows", "95 copied, 0 failed",
			"Excluded 5 whole rows", "Next: migratectl advance acme --to verify").
			says("msg=summary", "rows=100", "cpu=", "peak_memory_bytes=")
		h.ok("backfill", "acme").prints("Already backfilled: acme")

		b.Advance(tenants.Verify, "acme")
		h.ok("verify", "acme", "--sample", "0.5").prints("proves nothing")
		h.typing("acme#u0001#p00\r\n").ok("verify", "acme", "--keys-file", "-").prints("1 matching", "proves nothing")
		h.typing("61636d6523753030303123\n").ok("verify", "acme", "--keys-file",
			"-", "--keys-encoding", "hex", "--key-prefixes").prints("5 matching")
		if b.State().Of("acme").Swept {
			t.Fatal("a quick check proved the tenant")
		}
		if out := jobOutputOf(h.ok("verify", "acme", "--json")); out.Counts.Matching != 95 ||
			!slices.Equal(out.Achieved, []string{"acme"}) || out.PeakMemory < 1e6 {
			t.Errorf("got %+v", out)
		}

		b.Rollback(tenants.Pending, "acme")
		h.ok("reset", "acme", "--dry-run").prints("95 would be deleted")
		h.ok("reset", "acme").prints("Cleared from the target: acme")
		if copied() != 0 {
			t.Error("rows are left")
		}
	})
}

func TestSweepRepairsWhatABigQueryListMissed(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Configure: func(cfg *config.Config) { cfg.Key = "{hash}#{tenant}#{user}" }})
	listed := map[string][][]any{}
	for i := range 90 {
		tenant := []string{"acme", "globex", "other"}[i%3]
		key := fmt.Sprintf("%02x#%s#u%d", i*37%256, tenant, i)
		b.Set(b.Table(testbed.Source), key, key)
		if i >= 9 {
			listed[tenant] = append(listed[tenant], []any{key})
		}
	}
	server := bqtest.Start(t, func(_, tenant string) [][]any { return listed[tenant] })
	b.Advance(tenants.Replicate, "acme", "globex")
	h := onBed(t, b)
	query := []string{"--keys-query", "SELECT key FROM keys WHERE tenant = @tenant", "--keys-endpoint", server.URL}
	backfill := append([]string{"backfill", "acme", "globex"}, query...)

	h.run(append([]string{"backfill", "*"}, query...)...).exits(exitUsage).says("needs tenants by name")
	h.run(append(backfill, "--dry-run", "--keys-max-bytes", "1MB")...).exits(exitFailed)
	h.ok(append(backfill, "--dry-run")...).prints("would bill 21 MB")
	if server.Queries() != 0 {
		t.Error("a dry run paid for a query")
	}
	scanned := b.Server.Stats(testbed.Source).RowsScanned
	h.ok(backfill...).prints("54 copied", "Backfilled: acme, globex")
	h.ok(backfill...).prints("Already")
	if server.Queries() != 2 {
		t.Errorf("%d queries ran for two tenants", server.Queries())
	}
	scanned = b.Server.Stats(testbed.Source).RowsScanned - scanned
	if scanned >= 2*90 {
		t.Errorf("the lists did not spare the scans: %d rows were looked at", scanned)
	}

	b.Advance(tenants.Verify, "acme", "globex")
	h.ok(append([]string{"verify", "acme"}, query...)...).prints("27 matching, 0 missing", "proves nothing")
	h.ok("verify", "acme", "globex").prints("54 matching, 6 missing", "6 repaired", "Proven: acme, globex")
	want := slices.DeleteFunc(b.Dump(b.Table(testbed.Source), bigtable.InfiniteRange("")), func(line string) bool {
		return strings.Contains(line, "other")
	})
	if got := b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange("0"),
		bigtable.RowFilter(bigtable.FamilyFilter("d"))); !slices.Equal(got, want) {
		t.Errorf("the target holds %q, want %q", got, want)
	}
}

func TestVerifyListsEveryDifference(t *testing.T) {
	withBackfillDue(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed, h *harness) {
		const odd = "acme#\xff\n\x1b[2J#%"
		b.Force(tenants.RungVerify, "acme")
		b.Set(b.Table(testbed.Target), odd, "x")
		path := h.write("out.jsonl", "from an earlier sweep\n")
		sweep := []string{"verify", "acme", "--no-repair", "--out", path}
		h.run("verify", "acme", "--out", h.file).exits(exitUsage).says("one of this command's inputs")
		h.run(append(sweep, "--rate", "2", "--timeout", "25s")...).exits(exitTimedOut).prints("Unfinished")
		h.run(append(sweep, "--rate", "1000")...).exits(exitDifferences).prints("100 missing, 1 extra",
			"Nothing was repaired or proven")

		text, err := os.ReadFile(path)
		b.Must(err)
		kinds, hexKeys := map[string]string{}, ""
		for line := range strings.Lines(string(text)) {
			var d struct {
				Key, Kind string
				Hex       string `json:"key_hex"`
			}
			b.Must(json.Unmarshal([]byte(line), &d))
			kinds[d.Key], hexKeys = d.Kind, hexKeys+d.Hex+"\n"
		}
		if len(kinds) != 101 || kinds["acme#%FF\n\x1b[2J#%25"] != "extra" {
			t.Errorf("the file lists %q", kinds)
		}
		h.typing(hexKeys).ok("verify", "acme", "--keys-file", "-", "--keys-encoding", "hex").prints("101 repaired",
			"more; --out FILE lists them all")
	})
}

func TestFailedKeysAreListedAndRetried(t *testing.T) {
	withBackfillDue(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed, h *harness) {
		mend := refuseRow(b, "acme#u0003#p01")
		h.run("backfill", "acme").exits(exitFailed).prints("99 copied, 1 failed", "acme#u0003#p01", "too many cells")
		h.run("backfill", "acme", "--detailed-exit-codes").exits(65)
		h.run("backfill", "--typo", "--detailed-exit-codes").exits(64)
		if out := jobOutputOf(h.run("backfill", "acme", "--json").exits(exitFailed)); len(out.FailedKeys) != 1 ||
			len(out.Achieved) != 0 {
			t.Errorf("got %+v", out)
		}
		h.run("wait", "acme", "--job", "backfill").exits(exitFailed).says("some rows failed")
		mend()
		h.ok("backfill", "acme").prints("100 copied, 0 failed")
	})
}

func TestBrakesReachARunningJob(t *testing.T) {
	withBackfillDue(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed, h *harness) {
		copiedIn := func(d time.Duration) int {
			count := func() int { return len(b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("acme#"))) }
			time.Sleep(3 * time.Second)
			before := count()
			time.Sleep(d)
			return count() - before
		}
		h.ok("pause", "--dry-run").prints("yes", "nothing was changed")
		running := h.start("backfill", "acme", "--rate", "1")
		if n := copiedIn(20 * time.Second); n < 18 || n > 22 {
			t.Errorf("%d rows in 20 s at 1 a second", n)
		}
		h.ok("pause", "backfill")
		h.ok("throttle", "--rate", "2rows/s", "--workers", "3").prints("backfill  yes     2 rows/s  3",
			"sweep     no      2 rows/s  3")
		if n := copiedIn(time.Minute); n != 0 {
			t.Errorf("%d rows while paused", n)
		}
		h.ok("resume")
		if copiedIn(20*time.Second) < 36 {
			t.Error("the new rate does not hold")
		}
		h.ok("throttle", "verify", "--clear").prints("sweep     no      its own")
		running.wait().exits(exitDone).says("msg=progress", "eta=")
		h.run("pause", "acme").exits(exitUsage).says("not set by tenant")
		h.run("throttle", "--workers", "0").exits(exitUsage).says("migratectl pause")
	})
}

func TestWait(t *testing.T) {
	withBackfillDue(t, testbed.Options{}, func(_ *testing.T, b *testbed.Bed, h *harness) {
		h.ok("wait", "acme", "--stage", "pending")
		h.run("wait", "acme", "--job", "backfill", "--timeout", "1m").exits(exitTimedOut).says("not yet backfilled: acme")
		h.run("backfill", "acme", "--rate", "1", "--timeout", "10s").exits(exitTimedOut)
		h.run("wait", "acme", "--job", "backfill", "--max-stopped", "2m").exits(exitFailed).says("no worker for 2m")

		staged, swept := h.start("wait", "acme", "--stage", "verify"), h.start("wait", "acme", "--job", "verify")
		h.start("backfill", "acme", "--rate", "10")
		h.ok("wait", "acme", "--job", "backfill").prints("1 tenant backfilled: acme")
		b.Advance(tenants.Verify, "acme")
		staged.wait().exits(exitDone)
		h.ok("verify", "acme")
		swept.wait().exits(exitDone)

		b.Delete(b.Table(testbed.Target), "acme#u0001#p01")
		h.run("verify", "acme", "--no-repair").exits(exitDifferences)
		h.run("wait", "acme", "--job", "sweep").exits(exitDifferences)
		doomed := h.start("wait", "acme", "--stage", "switch-read")
		time.Sleep(time.Second)
		b.Rollback(tenants.Replicate, "acme")
		doomed.wait().exits(exitRefused).says("rolled back to replicate")
	})
}

func TestJobFlagsAreChecked(t *testing.T) {
	withBackfillDue(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed, h *harness) {
		seq := b.State().Seq
		for line, want := range map[string]string{
			"backfill acme --rate 5k":                         "rows a second such as 5000",
			"backfill acme --rate 200Mb":                      "bytes such as 200MB",
			"backfill acme --rate NaN":                        "above zero",
			"backfill acme --workers 0":                       "at least 1",
			"backfill acme --workers 5000":                    "between 1 and 1024",
			"backfill acme --sla 06:00":                       "a time with its zone",
			"backfill acme --keys-file=":                      "is empty",
			"backfill acme --keys-file -":                     "the list is empty",
			"backfill acme --keys-file absent.txt":            "absent.txt",
			"backfill acme --key-prefixes":                    "needs --keys-file or --keys-query",
			"backfill acme --runner flink":                    "local, prism or dataflow",
			"backfill acme --runner prism":                    "built without",
			"backfill acme --max-workers 3":                   "needs --runner",
			"backfill acme --runner prism --region x":         "needs --runner dataflow",
			"verify acme --runner dataflow --out x":           "cannot reach this machine's files",
			"verify acme --sample 5":                          "0.01 is 1%",
			"verify acme --sample 0.1 --keys-file x":          "sample",
			"wait acme":                                       "stage",
			"wait acme --job audit":                           "backfill or sweep",
			"plan --writes -1":                                "not negative",
			"backfill acme --keys-file - --keys-encoding rot": "rot",
		} {
			h.run(strings.Fields(line)...).exits(exitUsage).says(want)
		}
		if b.State().Seq != seq {
			t.Error("bad usage changed the log")
		}
	})
}

func TestPlanBeforeInit(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(30, 3, "acme")
		b.Fill(10, 3, "globex")
		h := onBed(t, b)
		var res struct {
			Tenants []struct {
				ID    string
				Rows  int
				Hours float64 `json:"backfill_hours"`
				Ops   float64 `json:"added_ops"`
			}
		}
		// 100 writes add 100 reads and 200 writes, and 1% of 1,000 reads add 20.
		h.ok("plan", "--rate", "0.0125", "--writes", "100", "--reads", "1000", "--json").decode(&res)
		if got := fmt.Sprint(res.Tenants); got != "[{acme 90 2 240} {globex 30 0.6666666666666666 80}]" {
			t.Errorf("got %s", got)
		}
		h.ok("plan", "acme").prints("exact", "100 MB/s", "Give --writes and --reads")
		h.ok("plan", "--sample-rows", "20", "--writes", "100").prints("±", "rough estimate").
			prints("replicate    200      100       0\n", "verify       100      200       0\n")
	})
}

func TestProgressBarMakesWayForLogs(t *testing.T) {
	var screen strings.Builder
	bar := barOn(&screen, jobs.Backfill)
	log := bar.logger(slog.New(slog.NewTextHandler(&screen, nil))).With("job", "backfill")
	bar.show(jobs.Progress{Fraction: 0.42, RowsPerSecond: 1200, BytesPerSecond: 3e6, ETA: 90 * time.Second})
	job.LogProgress(t.Context(), log)
	log.Warn("backing off", "error", errors.ErrUnsupported)
	got := screen.String()
	for _, want := range []string{"42%", "1,200 rows/s, 3.0 MB/s, ETA 1m30s", "\rtime="} {
		if !strings.Contains(got, want) || strings.Contains(got, "msg=progress") {
			t.Errorf("the terminal got %q, want %q and no progress line", got, want)
		}
	}
}
