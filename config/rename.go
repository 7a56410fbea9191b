package config

import (
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
)

// Rename gives parts of the table other names in the target. The application goes on using the old ones.
type Rename struct {
	// Families maps a family of the source to its name in the target. It needs the layout copy.
	Families map[string]string `yaml:"families"`
}

// Map returns r, which must be valid, as btmigrate's other packages take it.
func (r Rename) Map() *rename.Families {
	families, _ := rename.New(r.Families) // [Config.Resolved] has checked them
	return families
}

func (c Config) validateRename() error {
	const path = "rename.families"
	families, err := rename.New(c.Rename.Families)
	if err != nil {
		return &problem{path: path, err: err}
	}
	for _, name := range families.Renamed() {
		if slices.Contains(c.Exclude.Families, name) {
			return problemf(path, "%s is excluded, so the target will not have it under any name", name)
		}
	}
	if mapping, err := c.Mapping(); err == nil && families != nil && !mapping.Native() {
		return problemf(path, "only the layout copy can rename families: any other stores cells in a form that "+
			"only a proxy reads, so the names in the target are nothing to the application")
	}
	return nil
}
