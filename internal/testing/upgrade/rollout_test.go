package upgrade

import (
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestARolloutStopsWritesOnlyWhenEveryProxyCountsItsErrors(t *testing.T) {
	eachLayoutOf(t, 2, "underway", func(t *testing.T, m *migration) {
		old := m.oldProxy()
		stop := m.reviveOldProxy()
		app := m.App("api")
		m.resumeJobs()
		wave := []string{"copying", "handover", "pending", "strict", "sweeping"}
		m.Config.Rollout.Waves = []config.Wave{{Tenants: wave}}
		wantRungs := func(want tenants.Rung) {
			for _, name := range wave {
				if got := m.State().Rung(name); got != want && (name != "handover" || got != tenants.RungStopWrite) {
					t.Fatalf("%s is at rung %d, want %d", name, got, want)
				}
			}
		}
		_, err := rollout.Run(m.Ctx, m.Config, rollout.Options{Confirm: "users"})
		m.wantRefusal(err, "release", old)
		wantRungs(tenants.RungSwitchRead)
		m.wantOldReleaseCanReadTheLog()

		stop()
		m.evictOldProxy()
		_, err = rollout.Run(m.Ctx, m.Config, rollout.Options{Confirm: "users"})
		m.Must(err)
		wantRungs(tenants.RungStopWrite)
		m.wantProtocol(log.Protocol)
		m.wantRows(app, everybody...)
	})
}
