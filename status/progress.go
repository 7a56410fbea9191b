package status

import (
	"time"

	"github.com/btmigrate/btmigrate/tenants"
)

// Progress is how far the whole migration has come. It counts the stored tenants and those that the log names.
// [tenants.Everyone] counts as one only in a table that has no others.
type Progress struct {
	Headway
	// ListedAt is when the list of tenants was stored. If it is zero, the table may have any number more.
	ListedAt time.Time `json:"listed_at,omitzero"`
	// WholeTable means that the keys hold no tenant, so that there is no list, and no size.
	WholeTable bool `json:"whole_table,omitempty"`
	// Waves are those of the configuration, and Unassigned counts the tenants that fall to none of them.
	Waves      []Wave `json:"waves,omitempty"`
	Unassigned int    `json:"unassigned,omitempty"`
	// Saving is nil until a backfill has measured it.
	Saving *Saving `json:"saving,omitempty"`
}

// Wave is how far one wave has come.
type Wave struct {
	Name string `json:"name"`
	Headway
}

// Headway is how far some tenants have come.
type Headway struct {
	// Total is all of them, and Done those at stop-write or finished.
	Total Amount `json:"total"`
	Done  Amount `json:"done"`
	// Stages has every stage, in order.
	Stages []StageAmount `json:"stages"`
	// Unsized counts those of unknown size, which add no bytes.
	Unsized int `json:"unsized,omitempty"`
	// Parked counts those that a rollout passes by, as they are held, rolled back or skipped.
	Parked int `json:"parked,omitempty"`

	// ETA is when a rollout that runs from now on, without a break and with jobs as fast as those so far, takes the
	// last of them to stop-write. It is zero if there is nobody left to take, or if ETAUnknown says why.
	ETA        time.Time `json:"eta,omitzero"`
	ETAUnknown string    `json:"eta_unknown,omitempty"`
}

// Amount is some tenants, and their size by the stored list.
type Amount struct {
	Tenants int   `json:"tenants"`
	Bytes   int64 `json:"bytes"`
}

// StageAmount is the tenants at one stage.
type StageAmount struct {
	Stage tenants.Stage `json:"stage"`
	Amount
}

// Saving is how much less the target holds than the source, by the layout and the exclusions. It is in bytes as the
// API carries them, before Bigtable's own compression.
type Saving struct {
	// SourceBytes is what the backfills on record have read, and TargetBytes what they wrote for that.
	SourceBytes int64 `json:"source_bytes"`
	TargetBytes int64 `json:"target_bytes"`
	// Share is the part that was saved. It is negative if the target is the larger.
	Share float64 `json:"share"`
	// ProjectedBytes is that share of all the tenants' bytes, or zero if those are unknown.
	ProjectedBytes int64 `json:"projected_bytes,omitempty"`
}
