package job

import (
	"context"
	"strconv"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/jobs"
)

// Side says whose keys a shard or a piece is made of.
type Side string

// The sides.
const (
	Source Side = "source"
	Target Side = "target"

	list    Side = "list"    // indexes of the key list
	retries Side = "retries" // the keys that failed in earlier rounds
	ending  Side = "ending"  // the conclusion, which one worker draws for all
)

// position is a key of a table, or an index of the key list and a key within that piece.
type position struct {
	Index int64      `json:"index,omitempty"`
	Key   text.Bytes `json:"key,omitempty"`
}

// shard is a part of a job, with its lease and its checkpoint.
type shard struct {
	ID   string `json:"id"`
	Side Side   `json:"side"`
	// Everything from Start up to Next is durably done. An End without a key is the table's.
	Start position `json:"start,omitzero"`
	Next  position `json:"next,omitzero"`
	End   position `json:"end,omitzero"`
	Done  bool     `json:"done,omitempty"`
	// Left is the share of the whole job that remains here.
	Left   float64     `json:"left,omitempty"`
	Counts jobs.Counts `json:"counts,omitzero"`
	// Gave lists what was split off. It is written together with the new End, so no key is ever
	// without a shard.
	Gave []shard `json:"gave,omitempty"`

	Owner string    `json:"owner,omitempty"`
	Seen  time.Time `json:"seen,omitzero"`
	Rate  jobs.Rate `json:"rate,omitzero"` // that the owner was started with
}

// opening is the record that is there while a job is.
type opening struct {
	// Idle is when a process last had workers to spare, which asks the others to split.
	Idle time.Time `json:"idle,omitzero"`
}

// storedShard is a shard with its record.
type storedShard struct {
	shard
	rec control.Record // without a version until the shard is first leased
}

// shardTable is a job's shards as they were last listed.
type shardTable struct {
	prefix  string
	byID    map[string]storedShard
	open    control.Record // without a version if the job has ended
	opening opening
	listed  time.Time
}

func readShards(
	ctx context.Context, s store, prefix string, p partition, round int, now time.Time,
) (*shardTable, error) {
	table := &shardTable{prefix: prefix + shardFolder, byID: map[string]storedShard{}, listed: now}
	table.offer(p.Shards...)
	if round > 0 {
		table.offer(shard{ID: "retry-" + strconv.Itoa(round), Side: retries})
	}
	err := s.Each(ctx, table.prefix, func(rec control.Record) (err error) {
		if rec.Key == table.prefix+openName {
			table.open = rec
			table.opening, err = decode[opening](rec)
			return err
		}
		sh, err := decode[shard](rec)
		table.put(storedShard{sh, rec})
		return err
	})
	return table, err
}

func (table *shardTable) put(s storedShard) {
	s.rec.Value = nil
	table.byID[s.ID] = s
	table.offer(s.Gave...)
}

// offer adds shards that may not have a record yet.
func (table *shardTable) offer(shards ...shard) {
	for _, s := range shards {
		if _, known := table.byID[s.ID]; !known {
			table.byID[s.ID] = storedShard{s, control.Record{Key: table.prefix + s.ID}}
		}
	}
}

func (table *shardTable) leased(s shard, lease time.Duration) bool {
	return !s.Done && s.Owner != "" && table.listed.Sub(s.Seen) <= lease
}

// totals sum up a shard table.
type totals struct {
	counts    jobs.Counts
	left      float64
	pending   int // shards not done, the conclusion aside
	sources   int // how many of them are of the source
	leased    int
	owners    map[string]int
	rate      jobs.Rate // the lowest that a live owner was started with
	heartbeat time.Time
}

func (table *shardTable) totals(lease time.Duration) totals {
	t := totals{owners: map[string]int{}}
	for _, s := range table.byID {
		t.counts.Add(s.Counts)
		if s.Seen.After(t.heartbeat) {
			t.heartbeat = s.Seen
		}
		if !s.Done && s.Side != ending {
			t.pending++
			t.left += s.Left
		}
		if !s.Done && s.Side == Source {
			t.sources++
		}
		if table.leased(s.shard, lease) {
			t.leased++
			t.owners[s.Owner]++
			t.rate = jobs.Rate{Rows: lowest(t.rate.Rows, s.Rate.Rows), Bytes: lowest(t.rate.Bytes, s.Rate.Bytes)}
		}
	}
	return t
}

func (t totals) fraction() float64 { return min(1, max(0, 1-t.left)) }

// lowest returns the stricter of two limits, where zero is none.
func lowest(a, b float64) float64 {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
