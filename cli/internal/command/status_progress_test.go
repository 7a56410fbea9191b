package command

import (
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestNoWaveIsDoneForLackOfAList(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		bed.Config.Rollout.Waves = []config.Wave{{Name: "early", Percent: 50}, {Name: "others", Rest: true}}
		var s cutover.Status
		onBed(t, bed).ok("status", "--json").decode(&s)
		if early := s.Progress.Waves[0]; !strings.Contains(early.ETAUnknown, "no list") {
			t.Errorf("the first wave is %+v", early)
		}
	})
}

func TestARolloutAfterTheFinishSuggestsNoStep(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		bed.Config.Rollout.Waves = []config.Wave{{Name: "all", Rest: true}}
		bed.Fill(1, 1, "acme")
		bed.Finish()
		onBed(t, bed).ok("rollout").prints("the migration has finished").lacks("--confirm")
	})
}

func TestStatusAndReportShowProgress(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, bed *testbed.Bed) {
		names := numberedTenants(30)
		bed.Config.Rollout.Waves = []config.Wave{{Name: "<first>", Tenants: names[:3]}, {Name: "others", Rest: true}}
		for _, key := range bed.Fill(2, 2, names...) {
			bed.Set(bed.Table(testbed.Source), key, strings.Repeat("compressible ", 100))
		}
		bed.App("app")
		h := onBed(t, bed)
		h.ok("status").prints("unknown: no list of tenants is stored", "0 tenants, of an unknown number")

		list := &roster.Roster{Time: time.Now()}
		for _, name := range names {
			list.Tenants = append(list.Tenants, roster.Tenant{Name: name, Bytes: 1e12})
		}
		bed.Must(roster.Save(bed.Ctx, bed.Control(), list))
		h.ok("status").prints("30 pending", "30 TB pending", "unknown: no backfill", "next: migratectl")
		h.ok("rollout", "--dry-run", "--rate", "200MB").prints("at 200 MB/s", "9.0 TB", "12.5")

		h.ok("rollout", "--wave", "<first>", "--confirm", "users")
		h.ok("hold", names[29])
		bed.Advance(tenants.Replicate, names[3:5]...)
		bed.Config.Gates.FinalSoak = 24 * time.Hour
		parts := []string{
			"25 TB pending, 2.0 TB replicate, 3.0 TB stop-write", "3 of 30 tenants (10%), 3.0 TB of 30 TB (10%)",
			"backfilled as", "TB saved in all", "for stop-write, if the rollout runs",
			"not counting 1 held", "25 pending, 2 replicate",
		}
		h.ok("status").prints(parts...)
		h.ok("report", "-o", "-").prints(parts...).prints("&lt;first&gt;", "<b>25</b> pending")

		var s cutover.Status
		h.ok("status", "--json").decode(&s)
		p := s.Progress
		if len(s.Tenants) != 30 || p.Waves[0].Done.Bytes != 3e12 || p.Saving.Share <= 0 || !p.ETA.After(s.Time) {
			t.Errorf("%d tenants, and %+v", len(s.Tenants), p)
		}
	})
}
