package bt

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyOneLongWaitIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := make(chan time.Time, 1)
		w := watchStall(10*time.Second, func() { stalled <- time.Now() })
		defer w.stop()
		for _, between := range []time.Duration{0, 0, time.Minute, 0} {
			time.Sleep(9 * time.Second)
			w.end()
			time.Sleep(between)
			w.begin()
		}
		began := time.Now()
		if after := (<-stalled).Sub(began); after != 10*time.Second {
			t.Errorf("the stall came %v into the last wait", after)
		}
	})
}
