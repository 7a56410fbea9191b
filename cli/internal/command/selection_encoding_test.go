package command

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	firstMetric = "\x00\x00\x01"
	commaMetric = "\xff,\n"
)

func withBinaryTenants(t *testing.T, test func(*testbed.Bed, *harness)) {
	opts := testbed.Options{Configure: func(cfg *config.Config) { cfg.Key = "{tenant:3}{hour:4}{tags}" }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		for _, tenant := range []string{firstMetric, commaMetric, "abc"} {
			b.Set(b.Table(testbed.Source), tenant+"\x00\x00\x00\x01tags", "v")
		}
		test(b, onBed(t, b))
	})
}

var suggested = regexp.MustCompile(`migratectl ([^\n]*?)(?:,|;|\n)`)

// pasted returns the arguments that a shell makes of the last command that out suggests.
func pasted(t *testing.T, out string) []string {
	t.Helper()
	lines := suggested.FindAllStringSubmatch(out, -1)
	if lines == nil {
		t.Fatalf("no command is suggested:\n%s", out)
	}
	words, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+lines[len(lines)-1][1]).Output()
	if err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return strings.Split(strings.TrimSuffix(string(words), "\n"), "\n")
}

func TestSuggestedCommandsMoveABinaryTenant(t *testing.T) {
	withBinaryTenants(t, func(b *testbed.Bed, h *harness) {
		app := b.App("app")
		for step := 0; b.State().Rung(firstMetric) < tenants.RungSwitchRead; step++ {
			if step == 6 {
				t.Fatalf("it is still at %v", b.State().Rung(firstMetric).Stage())
			}
			out := h.ok("status", "--encoding", "base64", "AAAB").prints(`"\x00\x00\x01"`).stdout
			h.ok(pasted(h.t, out)...)
			b.Get(app, firstMetric+"\x00\x00\x00\x01tags")
			time.Sleep(4 * b.Config.Timing.Poll)
		}
		h.ok("hold", "--encoding", "hex", "ff2c0a", "--reason", "wait")
		refusal := h.run("advance", "--encoding", "hex", "ff2c0a", "--to", "replicate").exits(exitRefused)
		h.ok(pasted(h.t, refusal.stderr)...)
		if b.State().Of(commaMetric).Held {
			t.Error("the suggested command left the hold")
		}
	})
}

func TestEveryWayToNameATenantTakesAnEncoding(t *testing.T) {
	withBinaryTenants(t, func(b *testbed.Bed, h *harness) {
		h.run("status", "000001").exits(exitUsage).says("add --encoding hex")
		h.run("status", "--encoding", "hex", "00000").exits(exitUsage).says(`"00000" is not hex`)
		h.run("status", "--encoding", "rot13").exits(exitUsage).says("the encodings are")
		h.ok("plan", "--encoding", "percent", "%00%00%01").prints(`"\x00\x00\x01"  1`)
		h.ok("tenants", "--encoding", "hex").prints("000001", "ff2c0a", "616263")
		h.ok("tenants", "--encoding", "hex", "--tenants-file", h.write("all", "000001\nff2c0a\n616263\n"))
		h.ok("__complete", "status", "--encoding", "hex", "ff").prints("ff2c0a\n")

		h.ok("advance", "--all", "--encoding", "hex", "--except", "ff2c0a,616263", "--to", "replicate")
		h.ok("hold", "--encoding", "base64", "--tenants-file", h.write("one", "tenant\n/ywK\n"), "--reason", "wait")
		state := b.State()
		if state.Rung(firstMetric) != tenants.RungReplicate || state.Rung(commaMetric) != tenants.RungPending ||
			state.Rung("abc") != tenants.RungPending || !state.Of(commaMetric).Held {
			t.Errorf("the log names %q, and not as was asked", state.Named())
		}
	})
}
