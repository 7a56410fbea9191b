package datadog

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const deployDir = "../../deploy/datadog"

var (
	declaration = regexp.MustCompile(`"(btmigrate\.[a-z_.]+)" +// (count|gauge|timing)(.*)`)
	metricQuery = regexp.MustCompile(`(\w+):([a-z_.]+)\{([^}]*)\}(?: by \{([^}]*)\})?(\.as_count|\.as_rate)?`)
	word        = regexp.MustCompile(`\w+`)
)

type metric struct {
	kind string
	tags []string
}

// declared reads each metric's kind and tags from the comment beside its name in package metrics.
func declared(t *testing.T) map[string]metric {
	all := map[string]metric{}
	for _, m := range declaration.FindAllStringSubmatch(readFile(t, "../metrics.go"), -1) {
		_, listed, _ := strings.Cut(m[3], ":")
		tags := append(word.FindAllString(listed, -1), "migration", "env", "service", "host")
		if strings.HasPrefix(m[1], "btmigrate.job.") {
			tags = append(tags, "job")
		}
		all[m[1]] = metric{kind: m[2], tags: tags}
	}
	return all
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// checkQueries returns the metrics that a file queries.
func checkQueries(t *testing.T, path string, known map[string]metric) (names []string) {
	text := readFile(t, path)
	if !json.Valid([]byte(text)) {
		t.Errorf("%s is not JSON", path)
	}
	for _, q := range metricQuery.FindAllStringSubmatch(text, -1) {
		m, ok := known[q[2]]
		if !ok {
			t.Errorf("%s: unknown metric in %s", path, q[0])
		}
		if (m.kind == "count") != (q[5] != "") || (m.kind == "timing") != strings.HasPrefix(q[1], "p") {
			t.Errorf("%s: %s does not suit a %s", path, q[0], m.kind)
		}
		for _, filter := range strings.Split(q[3]+","+q[4], ",") {
			if tag := word.FindString(filter); tag != "" && !slices.Contains(m.tags, tag) {
				t.Errorf("%s: unknown tag %s in %s", path, tag, q[0])
			}
		}
		names = append(names, q[2])
	}
	if len(names) == 0 || len(names) != strings.Count(text, ":btmigrate.") {
		t.Errorf("%s: understood %d of its %d queries", path, len(names), strings.Count(text, ":btmigrate."))
	}
	return names
}

func TestDashboardAndDocsCoverEveryMetric(t *testing.T) {
	known := declared(t)
	shown := checkQueries(t, filepath.Join(deployDir, "dashboard.json"), known)
	docs := readFile(t, "../../docs/monitoring.md")
	for name := range known {
		if !slices.Contains(shown, name) || !strings.Contains(docs, "`"+name+"`") {
			t.Errorf("%s is missing from the dashboard or from docs/monitoring.md", name)
		}
	}
}

func TestMonitors(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(deployDir, "monitors", "*.json"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no monitors: %v", err)
	}
	for _, path := range paths {
		checkQueries(t, path, declared(t))
		var m struct {
			Name, Type, Query, Message string
			Options                    struct {
				Thresholds    struct{ Critical float64 }
				OnMissingData string `json:"on_missing_data"`
			}
		}
		if err := json.Unmarshal([]byte(readFile(t, path)), &m); err != nil {
			t.Fatal(err)
		}
		// Datadog refuses a monitor whose query and options give different thresholds.
		if m.Name == "" || m.Type != "query alert" || m.Message == "" ||
			!strings.HasSuffix(m.Query, fmt.Sprint(" ", m.Options.Thresholds.Critical)) {
			t.Errorf("%s: %+v", path, m)
		}
		if !strings.Contains(m.Query, " by {env,") && !strings.Contains(m.Query, "{env:") {
			t.Errorf("%s mixes environments", path)
		}
		// A group exists only once it has reported, so a grouped monitor misses a job that never started.
		if strings.Contains(m.Query, "heartbeat") &&
			(m.Options.OnMissingData != "show_and_notify_no_data" || strings.Contains(m.Query, " by ")) {
			t.Errorf("%s would not fire without data", path)
		}
	}
}
