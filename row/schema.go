package row

import "time"

// Schema describes a table.
type Schema struct {
	// Families is sorted by name.
	Families []Family `json:"families"`
	// Micros is true for a table that accepts timestamps finer than a millisecond.
	Micros bool `json:"micros,omitempty"`
}

// Family describes a column family.
type Family struct {
	Name string `json:"name"`
	GC   GCRule `json:"gc,omitzero"`
	// Aggregate is true for a sum, min, max or HyperLogLog family.
	Aggregate bool `json:"aggregate,omitempty"`
	// ValueType is the family's google.bigtable.admin.v2.Type in wire form, if it has one.
	ValueType []byte `json:"value_type,omitempty"`
}

// GCRule says which cells a family may collect. At most one field is set; the zero rule keeps
// everything.
type GCRule struct {
	MaxVersions int           `json:"max_versions,omitempty"`
	MaxAge      time.Duration `json:"max_age,omitempty"`
	// Union collects a cell that any of its rules collects.
	Union []GCRule `json:"union,omitempty"`
	// Intersection collects a cell that all of its rules collect.
	Intersection []GCRule `json:"intersection,omitempty"`
}

// IsZero reports whether the rule keeps everything.
func (g GCRule) IsZero() bool {
	return g.MaxVersions == 0 && g.MaxAge == 0 && len(g.Union) == 0 && len(g.Intersection) == 0
}

// Family returns the family of that name, or nil.
func (s Schema) Family(name string) *Family {
	for i := range s.Families {
		if s.Families[i].Name == name {
			return &s.Families[i]
		}
	}
	return nil
}
