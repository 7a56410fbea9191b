package probe

import (
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

func clock(t *trial) {
	const serverTime = -1
	before := time.Now().Truncate(time.Millisecond)
	t.write("row", set("c", serverTime, "x"))
	after := time.Now()
	cells := t.read("row", bt.Latest)
	if len(cells) != 1 {
		t.failf("a write at server time left %q", show(cells))
		return
	}
	stamp := time.UnixMicro(cells[0].Timestamp)
	skew := max(0, stamp.Sub(after), before.Sub(stamp)).Round(time.Millisecond)
	if grace := t.cfg.Timing.Grace; skew > grace {
		t.failf("this machine's clock is %v from Bigtable's, and the grace period is %v", skew, grace)
	}
	t.notef("%v apart, give or take %v", skew, after.Sub(before).Round(time.Millisecond))
}
