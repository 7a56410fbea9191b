package job

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// A partition keeps this much of a table's split points, evenly spaced.
const (
	maxPoints     = 4096
	maxPointBytes = 512 << 10
)

// listChunk is how many keys of a list make one piece.
const listChunk = 500

// partition is how a job is cut into shards. It is fixed when a job begins. Its shards have no
// record until they are first leased.
type partition struct {
	// Points are taken to have about as much data between each two.
	Points map[Side]text.List `json:"points,omitempty"`
	Shards []shard            `json:"shards,omitempty"`
	List   []byte             `json:"list,omitempty"` // the key list's state
	// Tablets is how many of the target's a backfill may write to at first.
	Tablets int `json:"tablets,omitempty"`
}

// makePartition cuts the job into one shard for each worker of this process. Workers that come later,
// or finish early, get theirs by splitting.
func (j *Job) makePartition(ctx context.Context) (partition, error) {
	p := partition{Points: map[Side]text.List{}}
	if j.list != nil {
		p.List = j.list.State()
		p.Shards = cutList(j.list.Len(), j.spec.Workers)
	}
	for _, side := range []Side{Source, Target} {
		if j.list != nil || len(j.ranges[side]) == 0 {
			continue
		}
		table := j.table(side)
		samples, err := bt.Retry(ctx, j.Config.LiveTiming().Settle(), table.Samples)
		if err != nil {
			return p, fmt.Errorf("sample the keys of %s: %w", table.Name, err)
		}
		p.Points[side] = j.points(side, samples)
		p.Shards = append(p.Shards, cut(side, p.Points[side], j.spec.Workers)...)
	}
	if j.spec.ramps() {
		var err error
		if p.Tablets, err = j.targetTablets(ctx); err != nil {
			return p, err
		}
	}
	total := 0.0
	for _, s := range p.Shards {
		total += s.Left
	}
	for i := range p.Shards {
		p.Shards[i].ID = strconv.Itoa(i)
		p.Shards[i].Left /= total
	}
	return p, nil
}

func (j *Job) table(side Side) *bt.Table {
	if side == Target {
		return j.Tables.Target
	}
	return j.Tables.Source
}

func (j *Job) points(side Side, samples []bt.Sample) []string {
	ranges := j.ranges[side]
	var points []string
	for _, r := range ranges[1:] {
		points = append(points, r.Start)
	}
	var tablet row.Range
	for _, s := range samples {
		tablet = row.Range{Start: tablet.End, End: s.Key}
		if j.seekers[side].Skips(tablet) {
			continue
		}
		if key := j.align(side, s.Key); key > ranges[0].Start && row.Covers(ranges, key) {
			points = append(points, key)
		}
	}
	slices.Sort(points)
	return thin(slices.Compact(points))
}

func thin(points []string) (kept []string) {
	size := 0
	for _, p := range points {
		size += len(p)
	}
	next := 1 + max(len(points)/maxPoints, size/maxPointBytes)
	for i := next - 1; i < len(points); i += next {
		kept = append(kept, points[i])
	}
	return kept
}

// align moves a split point back to where the source rows of its target row begin, so that one
// worker has them all.
func (j *Job) align(side Side, key string) string {
	if side != Source || !j.Mapper.Layout.Shared() {
		return key
	}
	slot, err := j.Mapper.Layout.Locate(key)
	for n := 1; err == nil && n < len(key); n++ {
		if s, err := j.Mapper.Layout.Locate(key[:n]); err == nil && s.Row == slot.Row {
			return key[:n]
		}
	}
	return key
}

func cut(side Side, points []string, n int) []shard {
	parts := len(points) + 1
	shards := make([]shard, min(n, parts))
	for i := range shards {
		from, to := i*parts/len(shards), (i+1)*parts/len(shards)
		s := shard{Side: side, Left: float64(to - from)}
		if from > 0 {
			s.Start.Key = text.Bytes(points[from-1])
		}
		if to < parts {
			s.End.Key = text.Bytes(points[to-1])
		}
		s.Next = s.Start
		shards[i] = s
	}
	return shards
}

func cutList(keys int64, n int) []shard {
	parts := min(int64(n), (keys+listChunk-1)/listChunk)
	shards := make([]shard, parts)
	for i := range parts {
		start := position{Index: i * keys / parts}
		end := position{Index: (i + 1) * keys / parts}
		shards[i] = shard{Side: list, Start: start, Next: start, End: end, Left: 1}
	}
	return shards
}

// within returns the points that lie after from and before end, which may be empty for no bound.
func within(points []string, from, end string) []string {
	i, found := slices.BinarySearch(points, from)
	if found {
		i++
	}
	points = points[i:]
	if end != "" {
		n, _ := slices.BinarySearch(points, end)
		points = points[:n]
	}
	return points
}

// keyDigits is how many bytes after their common prefix decide where a key lies between two others.
const keyDigits = 16

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func number(key string, skip int) *big.Int {
	var digits [keyDigits]byte
	copy(digits[:], key[min(skip, len(key)):])
	return new(big.Int).SetBytes(digits[:])
}

// midpoint returns a key after a and no later than b, about halfway, if it can find one.
func midpoint(a, b string) (string, bool) {
	n := commonPrefix(a, b)
	sum := number(a, n)
	sum.Add(sum, number(b, n)).Rsh(sum, 1)
	mid := a[:n] + strings.TrimRight(string(sum.FillBytes(make([]byte, keyDigits))), "\x00")
	return mid, a < mid && mid <= b && len(mid) <= bt.MaxKey
}

// between estimates how far key has come from a to b, from 0 to 1.
func between(a, b, key string) float64 {
	switch {
	case key <= a || b <= a:
		return 0
	case key >= b:
		return 1
	}
	n := commonPrefix(a, b)
	start := number(a, n)
	part, _ := new(big.Int).Sub(number(key, n), start).Float64()
	whole, _ := new(big.Int).Sub(number(b, n), start).Float64()
	return part / max(whole, 1)
}
