package sidecar

import (
	"os/exec"
	"strings"
	"testing"
)

func TestExitCodes(t *testing.T) {
	for line, want := range map[string]struct {
		code int
		says string
	}{
		"--version":                              {0, "btmigrate-proxy version "},
		"--help":                                 {0, "btmigrate-proxy --listen unix:"},
		"":                                       {2, `"listen" not set`},
		"status":                                 {2, "btmigrate-proxy --help"},
		"--listen 127.0.0.1:0 --log-format xml":  {2, "must be text or json"},
		"--listen 127.0.0.1:0 --log-format json": {2, `"severity":"ERROR"`},
		"--listen 127.0.0.1:0 -f nowhere.yaml":   {2, "nowhere.yaml"},
	} {
		var out strings.Builder
		if code := run(t.Context(), strings.Fields(line), &out, &out); code != want.code ||
			!strings.Contains(out.String(), want.says) {
			t.Errorf("%q exits with %d and says %q, want %+v", line, code, &out, want)
		}
	}
}

func TestItLinksNothingThatOnlyJobsNeed(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", "../../cmd/btmigrate-proxy").Output()
	if err != nil || !strings.Contains(string(deps), "/dualwrite\n") {
		t.Fatalf("go list: %v\n%s", err, deps)
	}
	for dep := range strings.Lines(string(deps)) {
		for _, heavy := range []string{"/beam/", "/bigquery", "/docker/", "/moby/", "/arrow/", "/emulator"} {
			if strings.Contains(dep, heavy) {
				t.Errorf("the sidecar links %s", dep)
			}
		}
	}
}
