package rollout

import (
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
)

func TestTrackForgetsWhatIsOlderThanTheWindow(t *testing.T) {
	cfg := config.Default()
	cfg.Guard.MaxMismatches = 1
	l, now := limitsOf(cfg), time.Unix(0, 0)
	var tr track
	counts := evidence.Counts{Different: 7} // from before the first look
	poll := func(mismatches int64) Cause {
		now = now.Add(cfg.Timing.Poll)
		counts.Requests, counts.Different = counts.Requests+100, counts.Different+mismatches
		tr.observe(now, 1, counts, l)
		if len(tr.readings) > 30 {
			t.Fatalf("%d readings are kept", len(tr.readings))
		}
		return tr.judge(now, l, verdict{}).cause
	}
	for range 5 {
		for i := range 70 { // one mismatch every 35 s
			if cause := poll(int64(i / 69)); cause != "" {
				t.Fatalf("at %v: %s", now.Unix(), cause)
			}
		}
	}
	for range 56 {
		poll(0)
	}
	if cause := poll(1); cause != Mismatches {
		t.Errorf("two mismatches in 29 s gave %q", cause)
	}
}
