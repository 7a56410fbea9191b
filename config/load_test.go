package config_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/btmigrate/btmigrate/config"
)

func diff(want, got config.Config) string {
	return cmp.Diff(want, got, cmpopts.IgnoreUnexported(config.Config{}),
		cmpopts.IgnoreFields(config.Config{}, "Now", "Service", "Version", "Logger", "Metrics"))
}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parse(t testing.TB, text string) config.Config {
	t.Helper()
	c, err := config.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryKeyIsRead(t *testing.T) {
	want := config.Config{
		Name: "users",
		Source: config.Table{
			Project: "acme", Instance: "main", Table: "users_v1", AppProfile: "live", BatchAppProfile: "batch",
		},
		Target: config.Table{Project: "acme", Instance: "next", Table: "users_v2", Endpoint: "127.0.0.1:8086"},
		Control: config.Table{
			Project: "acme", Instance: "main", Table: "moves", AppProfile: "live", BatchAppProfile: "live",
		},
		ReadProfiles: map[string]config.ReadProfile{"analytics": {Target: "analytics-v2"}},
		Key:          "{tenant}#{user}#{period}",
		Layout:       config.Layout{Kind: "pack", Key: "{tenant}#{user}#"},
		Exclude: config.Exclude{
			Families: []string{"debug"}, Columns: []string{"stats:légacy"}, Keys: []string{"{tenant}#tmp#{rest}"},
			Before: time.Date(2024, 1, 31, 0, 0, 0, 0, time.UTC),
		},
		Timing: config.Timing{Poll: time.Second, Lease: time.Minute, WriteTimeout: 5 *
			time.Second, Grace: 15 * time.Second, MaxStale: 2 * time.Hour},
		Gates: config.Gates{
			FinalSoak: 48 * time.Hour, MinMatchRate: 0.999, MaxLatencyRatio: 1.5, Services: []string{"api", "ingest"},
		},
		Monitoring: config.Monitoring{TenantSeries: 50},
		Guard: config.Guard{
			Window: time.Minute, MaxErrorRate: 0.05, MaxMismatches: 2, MaxLatencyRatio: 5, MinRequests: 10,
		},
		Rollout: config.Rollout{
			MaxInFlight: 50,
			Hours:       &config.Hours{Days: []string{"mon", "Friday"}, From: "9:00", To: "17:30", Zone: "UTC"},
			Waves: []config.Wave{
				{Name: "internal", Tenants: []string{"007", "1e3", "no", "null", "2024-01-31", "a b", "\xff"}},
				{Name: "wave-2", Percent: 10, MinSize: 1024, MaxSize: 1_500_000_000, MaxInFlight: 5, Slice: 2},
				{Name: "wave-3", Rest: true},
			},
		},
		Finished: true,
	}
	text := sample(t, "full")
	for form, text := range map[string]string{
		"plain":      text,
		"Windows":    "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"separators": "---\n" + text + "---\n# the end",
		"zoned date": strings.Replace(text, "before: 2024-01-31", "before: 2024-01-31T01:00:00+01:00", 1),
	} {
		if d := diff(want, parse(t, text)); d != "" {
			t.Errorf("%s:\n%s", form, d)
		}
	}
}

func TestAnchorsAndEmptySections(t *testing.T) {
	got := parse(t, `
name: users
source: &source {project: demo, instance: demo, table: users_v1}
target: {table: users_v2, <<: [*source, {project: other}]}
key: "{tenant}#{user}#{period}"
timing:
gates: {soak: }
`)
	if d := diff(parse(t, sample(t, "minimal")), got); d != "" {
		t.Error(d)
	}
}

func TestErrorsNameTheKeyAndLine(t *testing.T) {
	for added, want := range map[string]string{
		"timing:\n  write-timeout: 1s":         `line 6: timing: unknown key "write-timeout"; did you mean "write_timeout"?`,
		"shadow: {fraction: 1}":                `line 5: shadow: unknown key "fraction"; the keys here are sample`,
		"logger: x":                            `line 5: unknown key "logger"`,
		"name: again":                          `line 5: the key "name" is repeated; it is also on line 1`,
		"---\nname: other":                     "line 5: a second YAML document",
		"layout:\n  kind:\u00a0pack\n  key: a": "see line 6: it has a no-break space",
		"rollout: {waves: [{percent: 0}]}":     "want a percentage above 0",
		"layout:\n  key: {tenant}:{user}":      "a key template needs quotes",
		"layout:\n  key: {tenant}":             "line 6: layout.key: want text; put quotes",
		"timing:\n\tpoll: 1s":                  "line 6: not valid YAML",
		"timing: 5s":                           "line 5: timing: want keys with values",
		"timing: {poll: 500}":                  `line 5: timing.poll: cannot read "500": want a duration`,
		"timing: {poll: [1s]}":                 "line 5: timing.poll: want a single value",
		"timing: {grace: 0}":                   "line 5: timing.grace: 0s must be above 0",
		"timing: {poll: 16s}":                  "line 5: timing.lease: 30s must be at least twice",
		"timing: {max_stale: 1s}":              "line 5: timing.max_stale: 1s must be at least",
		"timing: {grace: 2000000h}":            "line 5: timing.grace: 2000000h0m0s must be between 0 and a year",
		"gates: {soak: -1s}":                   "line 5: gates.soak:",
		"gates: {min_match_rate: 99}":          "line 5: gates.min_match_rate: 99 must be between 0 and 1",
		"gates: {max_latency_ratio: inf}":      "line 5: gates.max_latency_ratio:",
		"gates: {services: api}":               "line 5: gates.services: want a list",
		"shadow: {sample: NaN}":                "line 5: shadow.sample: NaN",
		"shadow: {sample: 1%}":                 "line 5: shadow.sample: cannot read",
		"guard: {min_requests: 1.5}":           "want a whole number",
		"finished: maybe":                      "want true or false",
		"control: {table: users_v2}": "line 3: target.table: " +
			"projects/demo/instances/demo/tables/users_v2 is also the control table",
		"control: {instance: a/b}":          `line 5: control.instance: "a/b" is not valid`,
		"control: {endpoint: http://x:80}":  "line 5: control.endpoint:",
		"layout: {kind: zip}":               "line 5: layout:",
		"layout: {key: '{tenant'}":          "line 5: layout.key:",
		"exclude:\n  columns: [stats]":      `line 6: exclude.columns: "stats" is not of the form family:qualifier`,
		"exclude: {before: 01/02/2024}":     "want a date",
		"exclude: {before: 2924-01-31}":     "line 5: exclude.before: 2924-01-31T00:00:00Z is in the future",
		"timing: &t {<<: *t}":               "nested more than",
		"rollout: {hours: {days: [Mo]}}":    "line 5: rollout.hours.days:",
		"rollout: {hours: {from: 9am}}":     "line 5: rollout.hours.from:",
		"rollout: {hours: {zone: Nowhere}}": "line 5: rollout.hours.zone:",

		"control: {table: " + strings.Repeat("c", 45) + "}": "line 5: control.table: is too long",
		"rollout:\n  waves:\n  - percent: 20\n  - percent: 10": "line 8: rollout.waves[1].percent: " +
			"percentages are cumulative",
		"rollout:\n  waves:\n  - rest: true\n  - percent: 10":       "line 7: rollout.waves[0].rest:",
		"rollout:\n  waves:\n  - name: a":                           "line 7: rollout.waves[0]: selects no tenants",
		"rollout: {waves: [{tenants: [a], rest: true}]}":            "more than one way",
		"rollout: {waves: [{tenants: [a]}, {tenants: [b, a]}]}":     `"a" is already in wave "wave-1"`,
		"rollout: {waves: [{tenants: ['']}]}":                       "name is empty",
		"rollout: {waves: [{max_size: '1,5GB'}]}":                   "want a size",
		"rollout: {waves: [{min_size: 2GB, max_size: 1GB}]}":        "is below min_size",
		"rollout: {waves: [{percent: 101}]}":                        "between 0 and 100",
		"rollout: {waves: [{percent: 1}, {name: wave-1, rest: y}]}": "two waves are named",
	} {
		_, err := config.Parse([]byte(sample(t, "minimal") + added))
		if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", added, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	aliases := fmt.Sprintf("rollout: {waves: [&w {tenants: [%s]}, %s]}",
		strings.Repeat("a,", 5000), strings.Repeat("*w,", 5000))
	for text, want := range map[string]string{
		"# nothing":                    "empty",
		strings.Repeat("#", 4<<20+1):   "larger than 4 MiB",
		sample(t, "minimal") + aliases: "more than 1000000 values",
	} {
		if _, err := config.Parse([]byte(text)); !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAliasesOfLongTextAreRefusedInLittleMemory(t *testing.T) {
	long := strings.Repeat("x", 60_000)
	often := func(item string) string { return strings.Repeat(item+",", 16_000) }
	for name, text := range map[string]string{
		"a column":   fmt.Sprintf(`exclude: {columns: [&a "d:%s", %s]}`, long, often("*a")),
		"a template": fmt.Sprintf(`exclude: {keys: [&a "{tenant}%s", %s]}`, long, often("*a")),
		"bytes":      fmt.Sprintf(`gates: {services: [&a !!binary %s, %s]}`, long, often("*a")),
		"a key":      fmt.Sprintf(`read_profiles: {<<: [&a {? %s : {source: s}}, %s]}`, long, often("*a")),
		"a path":     fmt.Sprintf(`read_profiles: {? %s : {<<: [&a {source: s}, %s]}}`, long, often("*a")),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := config.Parse([]byte(sample(t, "minimal") + text))
		runtime.ReadMemStats(&after)
		if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), "larger than 16 MiB") {
			t.Errorf("%s: got %.200v", name, err)
		} else if len(err.Error()) > 400 {
			t.Errorf("%s: the error has %d bytes", name, len(err.Error()))
		}
		if spent := (after.TotalAlloc - before.TotalAlloc) >> 20; spent > 64 {
			t.Errorf("%s: loading allocated %d MiB", name, spent)
		}
	}
}

func TestLoadNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "migration.yaml")
	if _, err := config.Load(path); !errors.Is(err, config.ErrInvalid) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing file: %v", err)
	}
	if err := os.WriteFile(path, []byte("\ntitle: x"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := config.Load(path); err == nil || !strings.HasPrefix(err.Error(), path+": line 2: ") {
		t.Errorf("bad file: %v", err)
	}
}

func TestDocumentedExamplesParse(t *testing.T) {
	page, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := strings.Split(string(page), "```yaml")[1:]
	if len(blocks) == 0 {
		t.Fatal("the page has no example")
	}
	for _, block := range blocks {
		text, _, _ := strings.Cut(block, "```")
		if !strings.Contains(text, "\nname:") {
			text = sample(t, "minimal") + text
		}
		parse(t, text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f, "full"))
	f.Add(sample(f, "minimal"))
	f.Fuzz(func(t *testing.T, text string) {
		c, err := config.Parse([]byte(text))
		if err != nil {
			if !errors.Is(err, config.ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		if again, err := c.Resolved(); err != nil || diff(c, again) != "" {
			t.Fatalf("resolving again: %v\n%s", err, diff(c, again))
		}
	})
}
