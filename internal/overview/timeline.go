package overview

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/status"
)

// Timeline returns the shadow reads since a time, oldest first, merged into at most the given number of samples.
func (o *Observer) Timeline(ctx context.Context, since time.Time, most int) ([]status.Sample, error) {
	points, err := evidence.Series(ctx, o.control, since)
	if err != nil || len(points) == 0 {
		return nil, err
	}
	first := points[0].Time
	width := points[len(points)-1].Time.Sub(first)/time.Duration(max(most, 1)) + 1
	var samples []status.Sample
	for len(points) > 0 {
		merged := points[0]
		points = points[1:]
		for len(points) > 0 && points[0].Time.Sub(first)/width == merged.Time.Sub(first)/width {
			merged.Counts = merged.Plus(points[0].Counts, 1)
			points = points[1:]
		}
		if shadow := shadowOf(merged.Counts); shadow != nil {
			samples = append(samples, status.Sample{Time: merged.Time, Shadow: *shadow})
		}
	}
	return samples, nil
}
