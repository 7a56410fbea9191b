package scans_test

import (
	"testing"
	"time"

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
