package command

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/internal/testing/bqtest"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestTenantsCommand(t *testing.T) {
	bed := testbed.Listen(t, testbed.Options{})
	h := onBed(t, bed)
	h.ok("tenants").prints("No tenants were found", "nothing was stored")
	bed.Fill(10, 1, "big")
	bed.Fill(1, 1, "small", "odd\x1b\n")
	h.ok("tenants", "--dry-run").prints("big", `"odd\x1b\n"`, "3 tenants", "skip-scan", "Not stored")
	h.ok("tenants", "--stored").prints("No tenants are stored")
	h.ok("tenants", "--limit", "1").prints("big", "and 2 more", "Stored")

	var res struct {
		Method  string
		Tenants []struct {
			ID    string
			Bytes int64
		}
	}
	h.ok("tenants", "--tenants-file", h.write("list", "small\r\ngone\r\nsmall\r\n"))
	h.ok("tenants", "--stored", "--json").decode(&res)
	if len(res.Tenants) != 2 || res.Tenants[0].ID != "small" || res.Tenants[0].Bytes == 0 || res.Tenants[1].Bytes != 0 {
		t.Errorf("from a file: %+v", res)
	}
	server := bqtest.Start(t, func(string, string) [][]any { return [][]any{{"x", 5}, {"y", 7}} })
	h.ok("tenants", "--query", "SELECT 1", "--query-endpoint", server.URL, "--json").decode(&res)
	if len(res.Tenants) != 2 || res.Tenants[0].ID != "y" || res.Tenants[0].Bytes != 7 || res.Method != "a BigQuery query" {
		t.Errorf("from a query: %+v", res)
	}
	h.run("tenants", "--tenants-file", h.write("bad", "a#b\n")).exits(exitUsage)
	h.run("tenants", "--sample", "2").exits(exitUsage)
	h.run("tenants", "--query", "").exits(exitUsage)
	h.ok("tenants", "--stored").prints("2 tenants", "BigQuery")
}

func TestRolloutCommand(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		h.run("rollout").exits(exitUsage).says("declares no wave")
		bed.Config.Rollout.Waves = []config.Wave{{Name: "internal", Tenants: []string{"acme"}}, {Name: "others", Rest: true}}
		bed.Fill(2, 1, "acme", "globex", "initech")
		h.ok("hold", "initech")
		h.ok("rollout", "--dry-run").
			prints("internal", "then * (at pending)", "skipped: initech", "advance acme to replicate",
				"nothing was changed")
		h.ok("tenants", "--stored").prints("No tenants are stored")
		h.run("rollout", "--confirm", "user").exits(exitRefused)
		h.run("rollout", "--timeout", "5s").exits(exitTimedOut)
		h.run("rollout").exits(exitRefused).says("wave internal", "live proxies")

		bed.App("app")
		h.ok("rollout").says("backfill *, globex").prints("* (at switch-read)", "--confirm users")
		var res struct {
			Done  bool
			Waves []struct {
				Done     int
				Parked   []string
				Everyone tenants.Stage
			}
		}
		h.ok("rollout", "--confirm", "users", "--json").decode(&res)
		if last := res.Waves[1]; !res.Done || last.Done != 1 || len(last.Parked) != 1 || last.Everyone != tenants.StopWrite {
			t.Errorf("got %+v", res)
		}
	})
}

func TestGuardCommandRollsBackAndAlerts(t *testing.T) {
	alerts := make(chan string, 10)
	slack := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		alerts <- string(body)
	}))
	defer slack.Close()
	bed := testbed.Listen(t, testbed.Options{})
	h := onBed(t, bed)
	h.env.Getenv = func(name string) string { return map[string]string{"BTMIGRATE_SLACK_WEBHOOK": slack.URL}[name] }
	key, app := bed.Fill(1, 1, "acme")[0], bed.App("app")
	bed.Migrate(tenants.SwitchRead, "acme")
	h.run("guard", "--stage", "verify").exits(exitUsage)

	guard := h.start("guard")
	bed.Set(bed.Table(testbed.Target), key, "corrupt")
	limit := time.Now().Add(time.Minute)
	for ; len(alerts) == 0 && time.Now().Before(limit); time.Sleep(10 * time.Millisecond) {
		bed.Get(app, key)
	}
	guard.stop().exits(exitDone).prints("rolled back acme to verify", "shadow read", "differed within")
	if len(alerts) != 1 || !strings.Contains(<-alerts, "acme rolled back") {
		t.Error("Slack was not told once")
	}
	h.ok("advance", "--all", "--to", "switch-read").says("Passing by").prints(noneSelected)
}

func TestRolloutTakesAQueryARunnerAndAWave(t *testing.T) {
	bed := testbed.Listen(t, testbed.Options{})
	bed.Config.Rollout.Waves = []config.Wave{{Name: "first", Tenants: []string{"acme", "globex"}}, {Rest: true}}
	bed.Fill(2, 1, "acme", "globex", "initech")
	bed.App("app")
	server := bqtest.Start(t, func(_, tenant string) [][]any { return [][]any{{tenant + "#u0000#p00"}} })
	h := onBed(t, bed)
	var ran []string
	h.env.Runners = map[string]task.Runner{
		"prism": func(ctx context.Context, cfg config.Config, t task.Task, on task.Cluster) (jobs.Result, error) {
			res, err := task.Run(ctx, cfg, t)
			ran = append(ran, fmt.Sprint(t.Kind, t.Tenants, on.MaxWorkers, res.Copied))
			return res, err
		},
	}
	h.run("rollout", "--wave", "").exits(exitUsage).says("--wave is empty")
	h.run("rollout", "--wave", "frist").exits(exitUsage).says("the waves are first")
	h.run("rollout", "--keys-query", " ").exits(exitUsage)
	h.run("rollout", "--region", "r").exits(exitUsage).says("needs --runner dataflow")
	h.run("rollout", "--runner", "dataflow").exits(exitUsage).says("without the runner")
	args := []string{
		"rollout", "--runner", "prism", "--max-workers", "3",
		"--keys-query", "SELECT key FROM keys WHERE tenant = @tenant", "--keys-endpoint", server.URL,
	}
	h.ok(append(args, "--dry-run")...).prints("PASSES", "HOURS", "100 MB/s")
	h.ok(append(args, "--wave", "first")...).prints("come after --wave: wave-2", "--wave first --confirm users")
	h.ok(args...)
	want := []string{
		"backfill[acme] 3 1", "backfill[globex] 3 1", "sweep[acme globex] 3 0",
		"backfill[* initech] 3 2", "sweep[* initech] 3 0",
	}
	if !slices.Equal(ran, want) || server.Queries() != 2 {
		t.Errorf("ran %q, with %d queries", ran, server.Queries())
	}
}
