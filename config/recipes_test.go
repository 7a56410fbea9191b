package config_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

var errAccount = tenants.Register("account", 1, func(fields ...string) (string, bool) {
	account, _, ok := strings.Cut(fields[0], "-")
	return account, ok
})

func TestEveryRecipeLoadsAndPlacesItsRows(t *testing.T) {
	page, err := os.ReadFile("../docs/recipes.md")
	if err != nil || errAccount != nil {
		t.Fatal(err, errAccount)
	}
	// XXH64 of "a" is d24ec4f1a98c6e5b. scans counts the ranges for the keys that start with scan.
	samples := map[string]struct {
		key, target, tenant, scan string
		scans                     int
	}{
		"chain":    {"1:I:TX:a:7", "1:I:TX:a:", "*", "1:I:TX:a:", 1},
		"blocks":   {"1:B:a", "1:B:3:a", "*", "1:B:1", 8},
		"ledger":   {"a", "a", "55", "", 1},
		"events":   {"acme-1", "acme-1", "acme", "", 1},
		"devices":  {"123#9", "321#9", "*", "123#", 1},
		"sensors":  {"s#1#9", "#s#1#9", "*", "s#1", 8},
		"features": {"acme#e", "acme#e", "acme", "acme#", 1},
		"series":   {"\x00\x00\x01hourtags", "\x00\x00\x01hourtags", "\x00\x00\x01", "", 1},
	}
	files := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	if len(files) != len(samples) {
		t.Fatalf("%d recipes, and %d samples", len(files), len(samples))
	}
	for _, file := range files {
		cfg, err := config.Parse(file[1])
		if err != nil {
			t.Fatalf("%s: %v", file[1], err)
		}
		mapping, errMapping := cfg.Mapping()
		resolver, errResolver := tenants.ResolverOf(cfg)
		if errMapping != nil || errResolver != nil {
			t.Fatal(cfg.Name, errMapping, errResolver)
		}
		want := samples[cfg.Name]
		slot, _ := mapping.Locate(want.key)
		tenant, _ := resolver.Of(want.key)
		cover, _ := mapping.Cover(row.Prefix(want.scan))
		if !strings.HasSuffix(slot.Row, want.target) || tenant != want.tenant || len(cover) != want.scans {
			t.Errorf("%s: row %q of tenant %q, and %d ranges", cfg.Name, slot.Row, tenant, len(cover))
		}
	}
}
