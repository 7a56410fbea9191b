package job

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/jobs"
)

func TestATargetOfManyTabletsTakesMoreAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := newPacer(Spec{Kind: jobs.Backfill}, config.Default().Timing), time.Now()
		p.tablets = 100
		for range (coldBytes + 2*100*tabletRate) >> 20 {
			p.set(false, jobs.Rate{}, 1)
			if p.wait(t.Context(), 1, 1<<20) != nil {
				t.Fatal("cancelled")
			}
		}
		if took := time.Since(began); took < time.Second || took > 2*time.Second {
			t.Errorf("two seconds' worth for each tablet took %v", took)
		}
	})
}
