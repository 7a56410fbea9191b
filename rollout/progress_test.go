package rollout_test

import (
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/status"
)

func TestStatusForecastsTheRollout(t *testing.T) {
	opts := unhurried(named("a"), named("b", "c"), named("d"))
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Config.Gates.FinalSoak = 6 * time.Hour
		b.Fill(30, 1, "a", "b", "c", "d")
		b.App("app")
		progress := func() *status.Progress {
			s, err := b.Driver().Status(b.Ctx)
			b.Must(err)
			return s.Progress
		}
		if p := progress(); !p.ListedAt.IsZero() || !p.ETA.IsZero() || !strings.Contains(p.ETAUnknown, "no list") {
			t.Errorf("with no list: %+v", p)
		}
		list := &roster.Roster{Time: time.Now()}
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			list.Tenants = append(list.Tenants, roster.Tenant{Name: name, Bytes: 1000})
		}
		b.Must(roster.Save(b.Ctx, b.Control(), list))
		if p := progress(); p.Saving != nil || p.Unassigned != 1 || !strings.Contains(p.ETAUnknown, "no backfill") {
			t.Errorf("with no job: %+v", p)
		}

		run := rollout.Options{Wave: "wave-1", Rate: jobs.Rate{Rows: 30.0 / (4 * 3600)}}
		_, err := rollout.Run(b.Ctx, b.Config, run)
		b.Must(err)
		forecast, began := progress(), time.Now()
		if forecast.Stages[0].Amount != (status.Amount{Tenants: 4, Bytes: 4000}) || forecast.Saving == nil {
			t.Errorf("after one wave: %+v", forecast)
		}
		run.Wave = ""
		run.Confirm = "users"
		_, err = rollout.Run(b.Ctx, b.Config, run)
		b.Must(err)
		for i, name := range []string{"a", "b", "d"} {
			expected, took := forecast.Waves[i].ETA.Sub(began), b.State().Of(name).MovedAt.Sub(began)
			if (took - expected).Abs() > took/5 {
				t.Errorf("the wave of %s took %v, and was forecast to take %v", name, took, expected)
			}
		}
		if p := progress(); p.Done != (status.Amount{Tenants: 4, Bytes: 4000}) || !p.ETA.IsZero() || p.ETAUnknown != "" {
			t.Errorf("at the end: %+v", p)
		}
	})
}
