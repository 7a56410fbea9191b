package cutover

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/evidence"
)

// Sample is the shadow reads of all tenants from Time until the next sample.
type Sample struct {
	Time time.Time `json:"time"`
	Shadow
}

// Timeline returns the shadow reads since a time, oldest first. Proxies record them in intervals of
// 120 polls, by default a minute, and those are merged to give at most the given number of samples.
// A time without shadow reads has no sample.
func (d *Driver) Timeline(ctx context.Context, since time.Time, most int) ([]Sample, error) {
	points, err := evidence.Series(ctx, d.control, since)
	if err != nil || len(points) == 0 {
		return nil, err
	}
	first := points[0].Time
	width := points[len(points)-1].Time.Sub(first)/time.Duration(max(most, 1)) + 1
	var samples []Sample
	for len(points) > 0 {
		merged := points[0]
		for points = points[1:]; len(points) > 0 && points[0].Time.Sub(first)/width == merged.Time.Sub(first)/width; points = points[1:] {
			merged.Counts = merged.Plus(points[0].Counts, 1)
		}
		if shadow := shadowOf(merged.Counts); shadow != nil {
			samples = append(samples, Sample{Time: merged.Time, Shadow: *shadow})
		}
	}
	return samples, nil
}
