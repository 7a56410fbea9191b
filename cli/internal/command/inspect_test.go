package command

import (
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestInspectShowsValuesOnlyOnRequest(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, bed *testbed.Bed) {
		const key, value = "acme#\x00\xff#1", "secret\x1b[2J"
		h, source := onBed(t, bed), bed.Table(testbed.Source)
		bed.Set(source, key, "old")
		bed.Migrate(tenants.Verify, "acme")
		bed.Set(source, key, value)
		for encoding, arg := range map[string]string{
			"text": key, "hex": hex.EncodeToString([]byte(key)), "base64": base64.StdEncoding.EncodeToString([]byte(key)),
			"percent": "acme#%00%FF#1",
		} {
			h.ok("inspect", "--encoding", encoding, arg).prints(`"acme#\x00\xff#"`, "different: ", "10 bytes  3 bytes")
		}
		encoded := base64.StdEncoding.EncodeToString([]byte(value))
		verbose := h.ok("inspect", key, "--verbose")
		asJSON := h.ok("inspect", key, "--json").prints(`"verdict":"different"`, `"home":"source"`)
		for _, r := range []ran{verbose, asJSON} {
			if all := r.stdout + r.stderr; strings.Contains(all, "secret") || strings.Contains(all, encoded) {
				t.Errorf("a value was shown unasked:\n%s", all)
			}
		}
		onlyPrintable(t, h.ok("inspect", key, "--values").prints(`"secret\x1b[2J"  "old"`).stdout)
		h.ok("inspect", key, "--values", "--json").prints(encoded)
		h.ok("inspect", "stray").prints("does not fit", "no-slot", "Neither table")
		h.run("inspect", "--encoding", "hex", "xyz").exits(exitUsage)
		h.run("inspect", "--encoding", "rot13", "a").exits(exitUsage).says("base64")
		h.run("inspect", "").exits(exitUsage)
	})
}
