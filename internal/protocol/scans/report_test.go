package scans_test

import (
	"slices"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/protocol/scans"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
)

func TestAKindCountsWhileItIsStillRead(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		now := time.Now()
		cfg := b.Config
		cfg.Now = func() time.Time { return now }
		opened, err := tables.Open(b.Ctx, cfg, tables.Serving)
		b.Must(err)
		defer opened.Close()
		mapping, err := cfg.Mapping()
		b.Must(err)
		reporter, err := scans.NewReporter(cfg, opened.Control)
		b.Must(err)

		reporter.See([]row.Range{row.Prefix("a#")})
		for range 3 {
			reporter.See([]row.Range{row.Prefix("a#u#")})
			b.Must(reporter.Report(b.Ctx))
			now = now.Add(interval.ScanMemory / 2)
			b.Must(reporter.Report(b.Ctx))
		}
		verdicts, err := scans.Judge(b.Ctx, opened, mapping)
		if err != nil || len(verdicts) != 1 || verdicts[0].Fixed != 2 {
			t.Errorf("got %v and %v, want only the kind that is still read", verdicts, err)
		}
	})
}

func TestAKindSpeaksOnlyForItsOwnShape(t *testing.T) {
	index := config.Shape{Key: "{tenant}#idx#{user}#{n}", Layout: config.Layout{Key: "i#{tenant}#{reverse(user)}#{n}"}}
	rest := config.Shape{Key: "{tenant}#{rest}", Layout: config.Layout{Key: "r#{tenant}#{rest}"}}
	both := []config.Shape{index, rest}
	for name, c := range map[string]struct {
		proxy   []config.Shape
		prefix  string
		refused bool
	}{
		"one user's index":              {both, "a#idx#ann#", false},
		"rows of the other shape":       {both, "a#doc#", false},
		"all of the index":              {both, "a#idx#", true},
		"a tenant":                      {both, "a#", true},
		"a proxy that lacks that shape": {[]config.Shape{rest}, "a#idx#", true},
	} {
		opts := testbed.Options{Configure: func(cfg *config.Config) {
			cfg.Key = ""
			cfg.Shapes = both
		}}
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			b.Set(b.Table(testbed.Source), "a#idx#ann#1", "x")
			opened, err := tables.Open(b.Ctx, b.Config, tables.Serving)
			b.Must(err)
			defer opened.Close()
			mapping, err := b.Config.Mapping()
			b.Must(err)
			cfg := opened.Config
			cfg.Shapes = c.proxy
			reporter, err := scans.NewReporter(cfg, opened.Control)
			b.Must(err)

			reporter.See([]row.Range{row.Prefix(c.prefix)})
			b.Must(reporter.Report(b.Ctx))
			verdicts, err := scans.Judge(b.Ctx, opened, mapping)
			b.Must(err)
			refused := slices.ContainsFunc(verdicts, func(v scans.Verdict) bool { return v.Refusal != nil })
			if len(verdicts) == 0 || refused != c.refused {
				t.Errorf("%s: refused is %t in %v", name, refused, verdicts)
			}
		})
	}
}
