package log

import (
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

// Families is what the log says of the source's column families.
type Families struct {
	// Schema is the source's.
	Schema row.Schema `json:"schema"`
	// NewFamilies lists those of its families that not every member knows yet: they are cleared with
	// their row, but nothing may be copied into them.
	NewFamilies []string `json:"new_families,omitempty"`
	// Dropped lists the families that the source once had. Whatever the target holds of them is hidden.
	Dropped []string    `json:"dropped,omitempty"`
	Order   FamilyOrder `json:"order,omitzero"`
	// Changing means that a change has begun, and not every member may have followed it. Voiding means
	// that its end must void the proofs again.
	Changing bool `json:"changing,omitempty"`
	Voiding  bool `json:"voiding,omitempty"`
}

// change takes on an entry's schema, and reports whether that voids the proofs. A rule that keeps more
// does, as the sweeps passed over the cells that the old one collected.
func (f *Families) change(e *Entry) (voids bool) {
	voids = e.Voids || len(eval.FamiliesKeepingMore(*e.Schema, f.Schema)) > 0
	dropped := slices.Concat(f.Dropped, familyNames(f.Schema))
	f.Dropped = slices.DeleteFunc(dropped, func(name string) bool { return e.Schema.Family(name) != nil })
	f.Schema = *e.Schema
	f.Order = f.Order.of(familyNames(f.Schema))
	f.NewFamilies = e.NewFamilies
	f.Changing = e.Changing || len(e.NewFamilies) > 0
	f.Voiding = f.Changing && (f.Voiding || voids)
	return voids
}

func familyNames(schema row.Schema) (names []string) {
	for _, family := range schema.Families {
		names = append(names, family.Name)
	}
	return names
}
