package rollout_test

import (
	"context"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAFinalSweepLongerThanTheHoursEndsBeforeThem(t *testing.T) {
	testbed.Run(t, unhurried(config.Wave{Tenants: numbered(3), Slice: 1}), func(t *testing.T, b *testbed.Bed) {
		b.Fill(10, 1, numbered(3)...)
		b.App("app")
		b.Migrate(tenants.Verify, numbered(3)...)
		sixHours := jobs.Rate{Rows: 30.0 / (6 * 3600)}
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Rate: sixHours})
		b.Must(err)
		if took := b.State().Of("t0000").SweepTook; took < 4*time.Hour {
			t.Fatalf("a sweep takes only %v", took)
		}

		b.Config.Gates.FinalSoak = 12 * time.Hour
		b.Config.Rollout.Hours = &config.Hours{Days: []string{"mon"}, From: "09:00", To: "12:00"}
		ctx, cancel := context.WithTimeout(b.Ctx, 4*24*time.Hour) // virtual time starts on a Saturday
		defer cancel()
		_, err = rollout.Run(ctx, b.Config, rollout.Options{Confirm: "users", Rate: sixHours})
		b.Must(err)
		wantStage(t, b, tenants.StopWrite, numbered(3)...)
		for _, e := range entries(b, movesTo(tenants.RungHandover)) {
			if !b.Config.Rollout.Hours.Next(e.Time).Equal(e.Time) {
				t.Errorf("%q moved at %v", e.Tenants, e.Time)
			}
		}
		if n := len(jobsOf(b, jobs.Sweep)); n != 2 {
			t.Errorf("%d sweeps", n)
		}
	})
}
