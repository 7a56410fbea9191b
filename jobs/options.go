package jobs

// Options are what every job takes. Only Tenants is required.
type Options struct {
	// Tenants may include "*": every tenant that the log does not name when the job begins.
	Tenants []string
	// Workers is how many shards this process works on at once. The default is 8.
	Workers int
	// BatchRows and BatchBytes bound one batch. The defaults are 500 rows and 1 MiB.
	BatchRows, BatchBytes int
	// Rate bounds what the whole job reads, over all its processes.
	Rate Rate
	// Keys, if set, lists the rows to visit, in place of a scan. With KeysArePrefixes each stands for
	// every row that starts with it.
	Keys            KeyList
	KeysArePrefixes bool
	// Sample, for a sweep only, is the share of the source's rows to compare, between 0 and 1. With
	// Sample or Keys a sweep is a quick check, which proves nothing.
	Sample float64
	// NoRepair makes a sweep only report. It proves nothing, and a difference takes an earlier proof away.
	NoRepair bool
	// DryRun reads and counts as the job would, and writes nothing anywhere.
	DryRun bool
	// OnProgress is called about once a poll and at the end, never concurrently. It must not block.
	OnProgress func(Progress)
	// OnDifference is called for each difference that a sweep or an audit finds in this process, never
	// concurrently. After a resume it may be told of a row again.
	OnDifference func(Difference)
}

// Rate is a limit in rows and bytes a second. A zero field sets none.
type Rate struct {
	Rows  float64 `json:"rows,omitempty"`
	Bytes float64 `json:"bytes,omitempty"`
}

// Brakes are what an operator has set for every job of one kind, running or yet to start. They take
// the place of a job's own options until they are cleared.
type Brakes struct {
	Paused bool `json:"paused,omitempty"`
	// Rate, unless it is zero, is for each job as a whole.
	Rate Rate `json:"rate,omitzero"`
	// Workers, unless it is zero, is for each process.
	Workers int `json:"workers,omitempty"`
}
