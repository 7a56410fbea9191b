package job

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
)

// A backfill's first coldBytes go at full speed. It is then held to coldRate, or to tabletRate for each
// tablet that it writes to if that is more. The limit doubles every two leases, so that the target has
// time to split its tablets.
const (
	coldBytes = 256 << 20
	coldRate  = 64 << 20
	// tabletRate is about what one node takes, in bytes a second.
	tabletRate = 14 << 20
	// rampDoublings ends the ramp.
	rampDoublings = 16
)

// ramps reports whether a job writes to a target that may not be ready for it.
func (s Spec) ramps() bool { return s.Kind == jobs.Backfill && !s.DryRun }

// rampRate returns the bytes a second that a backfill into so many tablets may write at an age, or zero for any.
func rampRate(tablets int, age, lease time.Duration) float64 {
	doublings := float64(age) / float64(2*lease)
	if doublings >= rampDoublings {
		return 0
	}
	return max(coldRate, float64(tablets)*tabletRate) * math.Exp2(doublings)
}

// targetTablets counts the target's tablets that may get rows of the job.
func (j *Job) targetTablets(ctx context.Context) (int, error) {
	samples, err := bt.Retry(ctx, j.Config.LiveTiming().Settle(), j.Tables.Target.Samples)
	if err != nil {
		return 0, fmt.Errorf("sample the keys of %s: %w", j.Tables.Target.Name, err)
	}
	ranges, _ := j.TargetRanges()
	tablets := 1
	var tablet row.Range
	for _, s := range samples {
		tablet = row.Range{Start: tablet.End, End: s.Key}
		if s.Key != "" && row.Covers(ranges, s.Key) && !j.seekers[Target].Skips(tablet) {
			tablets++
		}
	}
	return tablets, nil
}
