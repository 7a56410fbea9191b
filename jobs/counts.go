package jobs

import "time"

// Counts are a job's figures, over all its processes and runs. Each kind of job fills those that
// apply to it.
type Counts struct {
	// Rows and Bytes are what was read of the job's tenants, excluded rows among them.
	Rows  int64 `json:"rows,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
	// Scanned and ScannedBytes are what the job made Bigtable read in both tables, whoever's rows they
	// were. The bytes leave out values that a filter stripped.
	Scanned      int64 `json:"scanned,omitempty"`
	ScannedBytes int64 `json:"scanned_bytes,omitempty"`
	// TargetBytes is what a backfill made of Bytes: keys and cells as the target has them.
	TargetBytes int64 `json:"target_bytes,omitempty"`
	// Copied counts the source rows that a backfill wrote, and Deleted the target rows that a reset
	// removed.
	Copied  int64 `json:"copied,omitempty"`
	Deleted int64 `json:"deleted,omitempty"`

	// Matching rows were equal. The target lacked Missing ones, and only it had Extra ones.
	Matching  int64 `json:"matching,omitempty"`
	Missing   int64 `json:"missing,omitempty"`
	Extra     int64 `json:"extra,omitempty"`
	Different int64 `json:"different,omitempty"`
	// Repaired counts the missing, extra and different rows that were put right and rechecked.
	Repaired int64 `json:"repaired,omitempty"`
	// InFlight rows were being written as they were compared. AtHome ones live in the target now.
	InFlight int64 `json:"in_flight,omitempty"`
	AtHome   int64 `json:"at_home,omitempty"`
	// Settled counts the rows whose leftover intents were cleared.
	Settled int64 `json:"settled,omitempty"`

	// Excluded counts the rows that the exclusions leave nothing of. ExcludedCells and ExcludedBytes
	// count all that was left out, of those rows and of others.
	Excluded      int64 `json:"excluded,omitempty"`
	ExcludedCells int64 `json:"excluded_cells,omitempty"`
	ExcludedBytes int64 `json:"excluded_bytes,omitempty"`
	// Unfit counts the keys met that fit no tenant and are not excluded. They stay in the source.
	Unfit int64 `json:"unfit,omitempty"`
	// Failed counts the rows that could not be dealt with.
	Failed int64 `json:"failed,omitempty"`
}

// Add adds o to c.
func (c *Counts) Add(o Counts) {
	c.Rows += o.Rows
	c.Bytes += o.Bytes
	c.Scanned += o.Scanned
	c.ScannedBytes += o.ScannedBytes
	c.TargetBytes += o.TargetBytes
	c.Copied += o.Copied
	c.Deleted += o.Deleted
	c.Matching += o.Matching
	c.Missing += o.Missing
	c.Extra += o.Extra
	c.Different += o.Different
	c.Repaired += o.Repaired
	c.InFlight += o.InFlight
	c.AtHome += o.AtHome
	c.Settled += o.Settled
	c.Excluded += o.Excluded
	c.ExcludedCells += o.ExcludedCells
	c.ExcludedBytes += o.ExcludedBytes
	c.Unfit += o.Unfit
	c.Failed += o.Failed
}

// Differences returns the rows that were missing, extra or different, repaired or not.
func (c Counts) Differences() int64 { return c.Missing + c.Extra + c.Different }

// Progress is how far the whole job has come, as one of its processes sees it.
type Progress struct {
	Counts
	// Fraction is an estimate from the table's split points, from 0 to 1.
	Fraction float64
	// RowsPerSecond and BytesPerSecond are recent averages.
	RowsPerSecond, BytesPerSecond float64
	// ETA is the time still needed, or zero while that is unknown.
	ETA time.Duration
	// Workers is how many shards are being worked on, in all processes.
	Workers int
	Paused  bool
}
