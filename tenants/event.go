package tenants

import "time"

// Event is one entry of a migration's history.
type Event struct {
	Seq  int64
	Time time.Time
	Who  string
	// Kind is such as "move", "job", "proven" or "hold". What says in words what happened.
	Kind, What string
	// Tenants is empty if it concerns the whole migration.
	Tenants []string
	// To is where a move led, and is nil for any other kind. Rollback marks a move down that somebody asked for.
	To       *Rung
	Rollback bool
	// Overrides names what was passed though it was shut, and Reason is what was given for the entry.
	Overrides []string
	Reason    string
}
