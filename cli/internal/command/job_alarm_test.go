package command

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestSLACountsFromTheFirstStart(t *testing.T) {
	withBackfillDue(t, testbed.Options{}, func(t *testing.T, _ *testbed.Bed, h *harness) {
		slow := []string{"backfill", "acme", "--rate", "0.5", "--sla", "2m"}
		first := h.run(append(slow, "--timeout", "1m")...).exits(exitTimedOut).says("level=WARN msg=alert about=late",
			"stopped by --timeout")
		if strings.Contains(first.stderr, "about=overdue") {
			first.fatalf("it paged before the deadline")
		}
		h.ok("pause")
		second := h.start(slow...)
		for wait, want := range []bool{false, true} {
			time.Sleep(time.Duration(55-45*wait) * time.Second)
			if paged := strings.Contains(second.stderr.String(), "level=PAGE msg=alert about=overdue"); paged != want {
				t.Errorf("look %d: paged is %v:\n%s", wait, paged, second.stderr.String())
			}
		}
		h.ok("resume")
		second.wait().exits(exitDone)
	})
}

func TestAJobWithinItsSLAIsQuiet(t *testing.T) {
	withBackfillDue(t, testbed.Options{}, func(_ *testing.T, _ *testbed.Bed, h *harness) {
		by := time.Now().Add(time.Hour).Format(time.RFC3339)
		if r := h.ok("backfill", "acme", "--rate", "2", "--sla", by); strings.Contains(r.stderr, "alert") {
			r.fatalf("it alerted")
		}
	})
}

func TestJobAlertsAreDeliveredAndResolved(t *testing.T) {
	const secret = "0123456789abcdef0123456789abcdef"
	var mu sync.Mutex
	open := map[string]string{} // PagerDuty's incidents
	pagerDuty := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event struct {
			Action  string `json:"event_action"`
			Key     string `json:"dedup_key"`
			Payload struct{ Severity string }
		}
		if json.NewDecoder(r.Body).Decode(&event) != nil || strings.Contains(r.URL.Path, secret) { // Slack is broken
			http.Error(w, r.URL.Path, http.StatusForbidden)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		delete(open, event.Key)
		if event.Action == "trigger" {
			open[event.Key] = path.Base(event.Key) + " " + event.Payload.Severity
		}
		w.WriteHeader(http.StatusAccepted)
	}))
	defer pagerDuty.Close()
	incidents := func() (list []string) {
		mu.Lock()
		defer mu.Unlock()
		for _, incident := range open {
			list = append(list, incident)
		}
		slices.Sort(list)
		return list
	}

	b := testbed.Listen(t, testbed.Options{})
	b.Fill(5, 1, "acme")
	h := onBed(t, b)
	h.env.Getenv = func(name string) string {
		return map[string]string{
			"BTMIGRATE_PAGERDUTY_URL": pagerDuty.URL, "BTMIGRATE_PAGERDUTY_KEY": secret,
			"BTMIGRATE_SLACK_WEBHOOK": pagerDuty.URL + "/" + secret,
		}[name]
	}
	h.run("backfill", "acme").exits(exitRefused)
	if incidents() != nil {
		t.Errorf("a refusal raised %q", incidents())
	}
	b.Advance(tenants.Replicate, "acme")
	mend := refuseRow(b, "acme#u0003#p00")
	failed := h.run("backfill", "acme", "--sla", "2000-01-01T00:00:00Z").exits(exitFailed).says(
		"an alert was not delivered")
	if strings.Contains(failed.stdout+failed.stderr, secret) {
		failed.fatalf("a secret was shown")
	}
	mend()
	h.ok("backfill", "acme", "--dry-run")
	if got := incidents(); !slices.Contains(got, "failed critical") || !slices.Contains(got, "overdue critical") {
		t.Errorf("the incidents are %q", got)
	}
	h.ok("backfill", "acme")
	if incidents() != nil {
		t.Errorf("%q stay open", incidents())
	}
}
