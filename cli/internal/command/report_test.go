package command

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestReportVerdictFollowsTheGates(t *testing.T) {
	exclude := func(cfg *config.Config) { cfg.Exclude.Keys = []string{"{tenant}#tmp#{rest}"} }
	testbed.Run(t, testbed.Options{Configure: exclude}, func(t *testing.T, bed *testbed.Bed) {
		h, app, keys := onBed(t, bed), bed.App("web"), bed.Fill(2, 1, "acme")
		bed.Set(bed.Table(testbed.Source), "acme#tmp#1", "scratch")
		path := filepath.Join(t.TempDir(), "page.html")
		expect := func(verdict string, parts ...string) {
			t.Helper()
			time.Sleep(time.Minute)
			var got struct{ File, Verdict string }
			h.ok("report", "--output", path, "--json").decode(&got)
			page, err := os.ReadFile(got.File)
			bed.Must(err)
			if got.Verdict != verdict {
				t.Errorf("the verdict is %s, want %s", got.Verdict, verdict)
			}
			for _, part := range parts {
				if !strings.Contains(string(page), part) {
					t.Errorf("at %s the page lacks %q", verdict, part)
				}
			}
			if strings.Contains(string(page), "secret") || strings.Contains(string(page), "NaN") {
				t.Errorf("at %s the page holds a cell's value, or no number", verdict)
			}
		}
		expect("none")
		bed.Migrate(tenants.Verify, "acme")
		expect("not-yet", " verify acme</code>", "including 1 whole row")
		bed.Sweep("acme")
		expect("go", "the sweep is the only evidence", "sweep proved")
		bed.Get(app, keys[0])
		bed.Set(app, "acme#tmp#2", "secret")
		expect("go-with-warnings", "still written", `<path class="rate"`)
		bed.Set(bed.Table(testbed.Source), keys[1], "secret")
		bed.Get(app, keys[1])
		expect("no-go", "1 mismatched", "<circle")

		h.run("report", "--output", filepath.Join(path, "below-a-file")).exits(exitFailed).says("write the report")
		h.run("report", "--output", "-", "--json").exits(exitUsage)
	})
}

func TestReportKeepsNamesAsTextAndStaysSmall(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		cfg := bed.As(markupTenants[0])
		cfg.Version = markupTenants[1]
		bed.AppWith(cfg)
		bed.Fill(1, 1, markupTenants...)
		bed.Migrate(tenants.Verify, markupTenants...)
		bed.Force(tenants.RungReplicate, numberedTenants(10_000)...)
		bed.Append(log.Entry{Kind: log.KindMove, To: tenants.RungReplicate, Rollback: true, Tenants: markupTenants,
			Reason: "</td><iframe src=x>\x1b", Overrides: []string{"<u>"}})
		page := onBed(t, bed).ok("report", "-o", "-").prints("&lt;script&gt;alert(1)", "&lt;iframe", "10,007").stdout
		onlyPrintable(t, page)
		own := strings.Fields("html head meta title style body h1 h2 p div span strong b i bdi code ul li table tr " +
			"th td progress")
		for _, tag := range regexp.MustCompile(`<(\w+)[^>]*`).FindAllStringSubmatch(page, -1) {
			if !slices.Contains(own, tag[1]) || strings.Contains(tag[0], "src=") || strings.Contains(tag[0], "href=") {
				t.Errorf("the page holds %s>", tag[0])
			}
		}
		if len(page) > 50_000 {
			t.Errorf("the page has %d bytes", len(page))
		}
	})
}

func TestChartBreaksWhereNothingWasMeasured(t *testing.T) {
	var samples []status.Sample
	for _, minute := range []int64{0, 1, 2, 3, 40} {
		samples = append(samples, status.Sample{Time: time.Unix(60*minute, 0), Shadow: status.Shadow{Compared: 100}})
	}
	samples[1].Mismatched = 5
	samples[2].Mismatched, samples[2].Unswept = 50, 50
	c := matchRateChart(samples)
	got, want := c.Lines[0].Path, "M56 10h0L66 130L77 10L87 10M468 10h0"
	if got != want || c.Values[0].Label != "95%" || len(c.Alarms) != 1 {
		t.Errorf("path %s, want %s; values %v; alarms %v", got, want, c.Values, c.Alarms)
	}
}
