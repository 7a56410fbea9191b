package schedule

import (
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

var monday = time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC)

func withHours(hours *config.Hours) config.Config {
	cfg := config.Default()
	cfg.Rollout.Hours = hours
	return cfg
}

var someHours = []*config.Hours{
	nil,
	{From: "09:00", To: "16:00"},
	{Days: []string{"mon", "thu"}, From: "09:00", To: "11:00"},
	{Days: []string{"sat"}, From: "22:00", To: "02:00"},
}

func TestAFinalSweepsProofReachesTheHours(t *testing.T) {
	for _, hours := range someHours {
		cfg := withHours(hours)
		for _, takes := range []time.Duration{time.Minute, 3 * time.Hour, 30 * time.Hour, 250 * time.Hour} {
			for now := monday; now.Before(monday.AddDate(0, 0, 7)); now = now.Add(97 * time.Minute) {
				start := FinalSweepStart(cfg, now, takes)
				if again := FinalSweepStart(cfg, start, takes); start.Before(now) || !again.Equal(start) {
					t.Fatalf("%+v, %v: at %v it is put off to %v, and then to %v", hours, takes, now, start, again)
				}
				for _, end := range []time.Time{start.Add(takes), start.Add(takes + min(takes/2, time.Hour))} {
					if idle := Open(cfg, end).Sub(end); idle > log.MaxProofAge-proofReserve {
						t.Fatalf("%+v, %v: begun at %v, its proof waits %v", hours, takes, start, idle)
					}
				}
			}
		}
	}
}

func TestSlicesShareOneProof(t *testing.T) {
	w := &Wave{Members: make([]string, 100), Slice: 10}
	for _, hours := range someHours {
		cfg := withHours(hours)
		opens := Open(cfg, monday)
		trial := Trial{Since: opens, First: true, ProofExpires: opens.Add(log.MaxProofAge - time.Hour)}
		for trial.Left = 9; trial.Left > 0; trial.Left-- {
			next := Open(cfg, trial.End(cfg, w))
			least := 5 * time.Minute
			if trial.First {
				least = time.Hour
			}
			if next.Sub(trial.Since) < least || next.After(trial.ProofExpires) {
				t.Fatalf("%+v: after %+v the next slice moves at %v", hours, trial, next)
			}
			trial.Since = next
			trial.First = false
		}
	}
}
