// Package log is the control table's append-only log of [Entry] values. [State] is the fold of that log,
// so every process that has read the same entries agrees on every tenant's rung, and the log is the
// audit trail. Nothing here does any I/O.
package log

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Kind says what an entry of the log records.
type Kind string

// The kinds of entry.
const (
	KindInit       Kind = "init"       // the first entry: fixes Identity and Schema
	KindSchema     Kind = "schema"     // the source's families have changed
	KindLayout     Kind = "layout"     // a new LayoutVersion; voids every backfill
	KindMove       Kind = "move"       // Tenants move one rung, to To
	KindJob        Kind = "job"        // a backfill or sweep begins; its proofs name this entry
	KindBackfilled Kind = "backfilled" // the backfill that began Under an entry has copied Tenants
	KindProven     Kind = "proven"     // the sweep that began Under an entry has proven Tenants
	KindDiffers    Kind = "differs"    // the sweep that began Under an entry has found a difference
	KindHold       Kind = "hold"
	KindRelease    Kind = "release"
	KindSkip       Kind = "skip"    // Tenants are to be left behind
	KindUnskip     Kind = "unskip"  // takes a skip back
	KindReset      Kind = "reset"   // Tenants were cleared from the target
	KindClose      Kind = "close"   // no more syncs, nor writes of keys that fit no tenant
	KindReopen     Kind = "reopen"  // takes a close back
	KindFinish     Kind = "finish"  // every tenant moves to tenants.RungFinished
	KindRequire    Kind = "require" // processes that lack Protocol no longer start
	KindUpgrade    Kind = "upgrade" // every member has Protocol, which is now in use
	KindRoutes     Kind = "routes"  // the tables are reached by other Routes; with Voids, after a failover
	KindOrder      Kind = "order"   // more is known of the Order of families
	KindTiming     Kind = "timing"  // one of the two entries of a change of [Timings]
	KindLost       Kind = "lost"    // this log is older than the target, and nobody may follow it
	KindRebuild    Kind = "rebuild" // starts the log afresh, from the target's Snapshot
)

// The kinds of entry that change a migration's [Course].
const (
	KindAmend     Kind = "amend"     // stops the migration, and gives it another Definition
	KindAbort     Kind = "abort"     // stops the migration, until an amendment begins it again
	KindCleared   Kind = "cleared"   // the Leftover of either is gone
	KindAmended   Kind = "amended"   // the target is ready, and Tenants return to replicate
	KindDismantle Kind = "dismantle" // the control table of an aborted migration is being removed
	KindOutdated  Kind = "outdated"  // an outdated proxy has registered, so a driver must list the members again
)

// The versions of the protocol. A new migration starts at the latest, and an earlier one is upgraded to it
// once all its members speak it.
const (
	Protocol2 = 2
	Protocol3 = 3

	// Protocol is the one that this release speaks.
	Protocol = Protocol3
)

// Entry is one step in a migration's history.
type Entry struct {
	Seq     int64     `json:"seq"`
	Kind    Kind      `json:"kind"`
	Time    time.Time `json:"time"`
	Who     string    `json:"who,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Tenants text.List `json:"tenants,omitempty"`

	To tenants.Rung `json:"to,omitempty"`
	// Rollback marks a move down that somebody asked for, as against a step back after a refusal.
	Rollback  bool     `json:"rollback,omitempty"`
	Overrides []string `json:"overrides,omitempty"`

	Under int64 `json:"under,omitempty"`
	// Began is when the job began that a proof or a close rests on.
	Began time.Time `json:"began,omitzero"`
	// Strays lists those of Tenants that are closed although the source may hold strays among their rows.
	Strays text.List `json:"strays,omitempty"`
	// Restart makes shadow reads count afresh from this entry.
	Restart bool `json:"restart,omitempty"`

	Identity      *Identity   `json:"identity,omitempty"`
	Schema        *row.Schema `json:"schema,omitempty"`
	NewFamilies   []string    `json:"new_families,omitempty"` // see [Families]
	LayoutVersion int         `json:"layout_version,omitempty"`
	// Changing marks the first of a schema change's two entries. Voids takes every sweep's proof away.
	Changing bool `json:"changing,omitempty"`
	Voids    bool `json:"voids,omitempty"`

	// Timing is what a change of timings asks for. Changing marks its first entry. In the second, Until is
	// when no process can be using the old ones any more.
	Timing *Timing   `json:"timing,omitempty"`
	Until  time.Time `json:"until,omitzero"`

	Footprint *Footprint `json:"footprint,omitempty"`
	Leftover  *Leftover  `json:"leftover,omitempty"`
	// Renames marks an amendment whose key reads other tenants. Tenants then lists those that stay held.
	Renames bool `json:"renames,omitempty"`

	Protocol int          `json:"protocol,omitempty"`
	Snapshot *Snapshot    `json:"snapshot,omitempty"`
	Routes   Routes       `json:"routes,omitempty"`
	Order    *FamilyOrder `json:"order,omitempty"`
}

// Identity is what all members of a migration must agree on, and the timings that it began with.
type Identity struct {
	ID           string        `json:"id"`
	Name         string        `json:"name"`
	Source       string        `json:"source"`
	Target       string        `json:"target"`
	Key          string        `json:"key"`
	Layout       string        `json:"layout"`
	Exclude      string        `json:"exclude,omitempty"`
	Poll         time.Duration `json:"poll"`
	Lease        time.Duration `json:"lease"`
	WriteTimeout time.Duration `json:"write_timeout"`
	Grace        time.Duration `json:"grace"`
	MaxStale     time.Duration `json:"max_stale"`
	// Through is set if the source is a finished table that is read through its layout, whose kind it names.
	Through string `json:"through,omitempty"`
	// Formerly lists, with spaces between, the full names that the source has had. Requests may use any of them.
	Formerly string `json:"formerly,omitempty"`
}

// Agree returns an error that names the first setting in which mine differs. It ignores ID and the timings.
func (id Identity) Agree(mine Identity) error {
	for _, f := range []struct {
		name        string
		fixed, mine any
	}{
		{"name", id.Name, mine.Name},
		{"source", id.Source, mine.Source},
		{"target", id.Target, mine.Target},
		{"key", id.Key, mine.Key},
		{"layout", id.Layout, mine.Layout},
		{"exclude", id.Exclude, mine.Exclude},
	} {
		if f.fixed != f.mine {
			return fmt.Errorf("%s is %q here, but the migration was set up with %q",
				f.name, fmt.Sprint(f.mine), fmt.Sprint(f.fixed))
		}
	}
	return nil
}

type storedEntry struct {
	Format int `json:"format"`
	Entry
}

// Encode returns the entry as the control table stores it. Its format is the protocol that it asks
// for, which is how a process of an earlier release comes to refuse the log.
func (e Entry) Encode() ([]byte, error) {
	return json.Marshal(storedEntry{Format: max(1, e.Protocol), Entry: e})
}

// DecodeEntry is the inverse of [Entry.Encode].
func DecodeEntry(data []byte) (Entry, error) {
	var stored storedEntry
	if err := versioned.Unmarshal(data, &stored, &stored.Format, Protocol); err != nil {
		return Entry{}, fmt.Errorf("read a log entry: %w", err)
	}
	return stored.Entry, nil
}
