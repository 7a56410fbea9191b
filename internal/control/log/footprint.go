package log

import "github.com/btmigrate/btmigrate/row"

// MadeFamily is an empty family that init gives the control, journal and claims tables when it creates them.
// It comes into being with its table, so no crash can leave in doubt whose that is.
const MadeFamily = "_made"

// Origin says how init came by a table. An earlier release recorded neither Made nor Existed.
type Origin struct {
	Made    bool `json:"made,omitempty"`
	Existed bool `json:"existed,omitempty"`
	// Families, Protected and Used are what a table that existed had: Used means rows.
	Families  []row.Family `json:"families,omitempty"`
	Protected bool         `json:"protected,omitempty"`
	Used      bool         `json:"used,omitempty"`
}

// Known reports whether init recorded the origin.
func (o Origin) Known() bool { return o.Made || o.Existed }

// Footprint is what init found in the instance, so that an abort can leave it so.
type Footprint struct {
	Target  Origin `json:"target,omitzero"`
	Control Origin `json:"control,omitzero"`
	Journal Origin `json:"journal,omitzero"`
	// Written lists the families that init had the target take cells in, and Spared the source's others.
	// A family that the source gains later counts as written.
	Written []string `json:"written,omitempty"`
	Spared  []string `json:"spared,omitempty"`
}

// Leftover is a target whose cells no longer belong, and how to take them out.
type Leftover struct {
	// Table is its full name, and Profile the app profile through which it was reached.
	Table   string `json:"table"`
	Profile string `json:"profile,omitempty"`
	Origin  Origin `json:"origin,omitzero"`
	// Written lists the families whose cells are the migration's.
	Written []string `json:"written,omitempty"`
	// Protected means that it had deletion protection, which is lifted while families are dropped.
	Protected bool `json:"protected,omitempty"`
}
