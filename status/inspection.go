package status

import (
	"time"

	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Inspection is one row as both tables have it. It holds the row's values.
type Inspection struct {
	Key string
	// Tenant and Stage are unset unless the key Fits the template.
	Fits   bool
	Tenant string
	Stage  tenants.Stage
	// Slot is the row's place in the target. Problem says why it has none, or cannot be decoded.
	Slot    layout.Slot
	Problem string

	// Verdict is "equal"; "missing", "extra" or "different", which describe the target and have
	// survived a recheck; "in-flight" if a write is on its way; "at-home" if the source no longer
	// matters; "excluded"; or "no-slot" for a row that stays in the source.
	Verdict string
	// Sealed means that the target row takes no more intents. AtHome means that writes go there alone.
	Sealed, AtHome bool
	// Intents are those of the target row, which may hold other source rows too. Journal lists the
	// key's entries in the journal.
	Intents, Journal []Intent
	// Cells pairs the source's cells with the decoded target's, in the order of [row.Compare].
	Cells []CellPair
}

// Intent says that a source row may be changing until a deadline.
type Intent struct {
	Key      string
	Deadline time.Time
	// Expired means that its write can no longer land, so that whoever meets it repairs the row.
	Expired bool
}

// CellPair is one version of one column. Source or Target is nil if that side lacks it.
type CellPair struct {
	Source, Target *row.Cell
	// State is "equal", "different", "missing" or "extra", or else says why a difference does not
	// count: the cell is "excluded", or has "expired" and awaits garbage collection.
	State string
}

// Cell returns the cell of either side.
func (p CellPair) Cell() *row.Cell {
	if p.Source != nil {
		return p.Source
	}
	return p.Target
}
