package job

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/bigtable/seek"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// findRanges works out which keys the job may have to read on each side.
func (j *Job) findRanges(state *log.State) {
	targetKey := j.Mapper.Layout.TargetKey()
	if j.Mapper.Layout.Identity() {
		targetKey = j.Mapper.Tenants.Head()
	}
	if !j.Mapper.Layout.Builtin() { // it may place rows as it likes, whatever its template says
		targetKey = ""
	}
	sourceKey := j.Mapper.Tenants.Head()
	j.seekers = map[Side]*seek.Seeker{Source: seek.New(sourceKey, j.Names), Target: seek.New(targetKey, j.Names)}
	if j.spec.Omit != nil {
		if omitted := j.spec.Omit(state, j.Names); len(omitted) > 0 {
			j.seekers[Source] = seek.Except(sourceKey, omitted)
			j.seekers[Target] = seek.Except(targetKey, omitted)
		}
	}
	if _, scans := j.TargetRanges(); scans > 0 && !j.seekers[Source].Seeks() {
		j.seekers[Target] = seek.New("", nil) // the layout says where the tenants' own ranges lie
	}
	source, target := j.spec.Ranges(j)
	j.ranges = map[Side][]row.Range{Source: source, Target: target}
}

// skipper leaves other tenants' rows out of a shard's pieces, where that is cheaper than reading them.
// Shards and checkpoints know nothing of it.
type skipper struct {
	job  *Job
	side Side
	// tablets is how many are scanned where seeking does not pay. It doubles until seeking does again.
	tablets int
}

// narrow returns the ranges of the next piece, and what is left after it.
func (s *skipper) narrow(ctx context.Context, ranges []row.Range) (piece, rest []row.Range, err error) {
	j := s.job
	step, err := j.seekers[s.side].Narrow(ctx, j.table(s.side), j.Tables.Patient(), ranges)
	if err == nil && step.Seeks > 0 {
		err = j.pacer.wait(ctx, step.Seeks, 0)
	}
	if err != nil || !step.Crowded {
		s.tablets = 0
		return step.Ranges, step.Rest, err
	}
	s.tablets = min(max(1, 2*s.tablets), maxPoints)
	points := within(j.partition.Points[s.side], step.Rest[0].Start, step.Rest[len(step.Rest)-1].End)
	if len(points) < s.tablets {
		return row.Merge(append(step.Ranges, step.Rest...)), nil, nil
	}
	end := points[s.tablets-1]
	piece = append(step.Ranges, row.Clip(step.Rest, row.Range{End: end})...)
	return row.Merge(piece), row.Clip(step.Rest, row.Range{Start: end}), nil
}
