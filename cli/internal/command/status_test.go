package command

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// markupTenants have names that would act on a page or a terminal if they were not escaped.
var markupTenants = []string{
	"<script>alert(1)</script>", `"><img src=x>`, "\x1b[2J\x1b]0;title\a", "two\nlines", "\u202eevil\u009b",
	"not\xffutf8", "100%",
}

func onlyPrintable(t *testing.T, output string) {
	t.Helper()
	unsafe := func(r rune) bool { return r != '\n' && (!unicode.IsGraphic(r) || r == unicode.ReplacementChar) }
	if i := strings.IndexFunc(output, unsafe); i >= 0 {
		t.Errorf("the output holds %q", output[i:min(len(output), i+20)])
	}
}

func numberedTenants(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("t%06d", i)
	}
	return names
}

func TestStatusSaysWhatBlocksATenantAndWhatToRun(t *testing.T) {
	soak := func(cfg *config.Config) { cfg.Gates.Soak = time.Hour }
	testbed.Run(t, testbed.Options{Configure: soak}, func(t *testing.T, bed *testbed.Bed) {
		h, app, keys := onBed(t, bed), bed.App("web"), bed.Fill(2, 1, "acme")
		h.ok("status").prints("none has moved yet", "1 live proxy")
		bed.Advance(tenants.Replicate, "acme")
		h.ok("status", "acme").prints("blocked by backfill", "SHUT  backfill", "next: migratectl backfill acme")
		bed.Migrate(tenants.Verify, "acme")
		bed.Sweep("acme")
		bed.Get(app, keys[0])
		time.Sleep(time.Minute)
		h.ok("status", "acme").prints("100% match: 1 compared", "SHUT  soak", "needs 1h0m0s", "open  sweep", "next: wait ")

		var got struct {
			Tenants []struct {
				ID, Stage string
				Shadow    map[string]float64
			}
		}
		h.ok("status", "--json", "acme", "unknown").decode(&got)
		acme, unknown := got.Tenants[0], got.Tenants[1]
		for field, want := range map[string]float64{"compared": 1, "mismatched": 0, "errors": 0} {
			if n, ok := acme.Shadow[field]; !ok || n != want {
				t.Errorf("shadow is %v, want %s: %v", acme.Shadow, field, want)
			}
		}
		if acme.Stage != "verify" || unknown.ID != "unknown" || unknown.Stage != "pending" || unknown.Shadow != nil {
			t.Errorf("tenants: %+v", got.Tenants)
		}
		h.run("status", "a#b").exits(exitUsage)
		h.run("status", "--watch", "--interval", "0s").exits(exitUsage)
	})
}

func TestStatusStaysShortWithManyTenants(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h, names := onBed(t, bed), numberedTenants(10_000)
		bed.Force(tenants.RungReplicate, names...)
		bed.Force(tenants.RungVerify, names[9000:]...)
		out := h.ok("status").prints("9,000 replicate, 1,000 verify", "! 1,000 blocked at verify", "and 8,995 more").stdout
		if strings.Count(out, "\n") > 24 || strings.Index(out, "blocked at") > strings.Index(out, "waiting at") {
			t.Errorf("want one screen, with the worst first:\n%s", out)
		}
		h.ok("status", "--list").prints(names[0], names[9999], "next: migratectl backfill --stage replicate")
		h.ok("status", "--stage", "stop-write", "--json").prints(`"tenants":[]`)
		bed.Append(log.Entry{Kind: log.KindBackfilled, Tenants: names[:1], Under: bed.State().Seq})
		h.ok("status").prints("next: migratectl backfill TENANT...")
	})
}

func TestStatusKeepsNamesAsText(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Force(tenants.RungReplicate, markupTenants...)
		bed.Append(log.Entry{Kind: log.KindHold, Tenants: markupTenants[:2], Reason: "why\n! forged\x1b[m"})
		for _, args := range [][]string{{"status"}, append([]string{"status"}, markupTenants...)} {
			out := h.ok(args...).prints(`"two\nlines"`, `"not\xffutf8"`).stdout
			onlyPrintable(t, out)
			if strings.Contains(out, "\n! forged") {
				t.Errorf("a reason began a line of its own:\n%s", out)
			}
		}
		var got struct{ Tenants []struct{ ID string } }
		onlyPrintable(t, h.ok("status", "--json").decode(&got).stdout)
		for _, want := range []string{"not%FFutf8", "100%25", "two\nlines", markupTenants[0]} {
			if !slices.Contains(got.Tenants, struct{ ID string }{want}) {
				t.Errorf("%q is not among %q", want, got.Tenants)
			}
		}
	})
}

func TestWatchOutlastsAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		text, lines := h.start("status", "--watch"), h.start("status", "--watch", "--json")
		time.Sleep(9 * time.Second)
		if got := text.stdout.String(); strings.Count(got, "log entry") != 1 {
			t.Errorf("a pipe should get an unchanged status once:\n%s", got)
		}
		if got := strings.Count(lines.stdout.String(), "\n"); got != 5 {
			t.Errorf("%d lines of JSON, want one for each of 5 looks", got)
		}
		heal := bed.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Control}, Err: status.Error(codes.Unavailable, "down"),
		})
		time.Sleep(8 * time.Second)
		if !strings.Contains(text.stderr.String(), "retrying") {
			t.Error("the outage should show within seconds")
		}
		time.Sleep(2 * time.Minute)
		heal()
		bed.Advance(tenants.Replicate, "acme")
		time.Sleep(time.Minute)
		synctest.Wait()
		onlyPrintable(t, text.stop().exits(exitDone).prints("acme: replicate").stdout)
		lines.stop().exits(exitDone).prints(`"id":"acme"`)
	})
}

func TestWatchEndsOnABadConfiguration(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, bed *testbed.Bed) {
		onBed(t, bed).run("status", "--watch").exits(exitUsage).says("init")
	})
}

func TestWatchScreenFitsAndIsRestored(t *testing.T) {
	frame := "! " + strings.Repeat("word ", 30) + "\n" + strings.Repeat("界", 50) + "\n" + strings.Repeat("line\n", 30)
	for _, size := range [][2]int{{40, 10}, {80, 24}, {1, 1}} {
		var out strings.Builder
		screen := &watchScreen{out: &out, size: func() (int, int, error) { return size[0], size[1], nil }}
		if err := screen.draw(frame); err != nil {
			t.Fatal(err)
		}
		screen.restore()
		got := out.String()
		if strings.Count(got, "\n") != size[1]-1 || !strings.Contains(got, "lines more") ||
			!strings.HasSuffix(got, "\x1b[?7h\x1b[?1049l") {
			t.Errorf("on a screen of %v: %q", size, got)
		}
	}
	for _, line := range (&watchScreen{}).fit(frame, 40) {
		if columns := len([]rune(line)) + strings.Count(line, "界"); columns > 40 {
			t.Errorf("%q takes %d columns", line, columns)
		}
	}
}
