package layout

import (
	"fmt"
	"maps"

	"github.com/btmigrate/btmigrate/row"
)

// The versions of pack. A table keeps the one that it began with.
const (
	packV1 = 1
	packV2 = 2
)

// versionOption is pack's one option. It holds a new migration to that version of the format.
const versionOption = "version"

// withoutVersion takes pack's option out of spec, and returns the version that it names, or zero. The option
// is no part of the fingerprint, as a table records its version beside that.
func withoutVersion(spec Spec) (_ Spec, version int, err error) {
	text, given := spec.Options[versionOption]
	switch {
	case spec.Kind != kindPack || !given:
		return spec, 0, nil
	case text == "1":
		version = packV1
	case text == "2":
		version = packV2
	default:
		return spec, 0, fmt.Errorf("option version is %q; this program has versions 1 and 2", text)
	}
	spec.Options = maps.Clone(spec.Options)
	delete(spec.Options, versionOption)
	return spec, version, nil
}

// Supports reports whether m can serve a table that was written with that version of its layout.
func (m *Mapping) Supports(version int) bool {
	return version == m.version || (m.anyPack != nil && (version == packV1 || version == packV2))
}

// AtVersion returns m for a table that was written with a version that it supports, and otherwise m.
func (m *Mapping) AtVersion(version int) *Mapping {
	if version == m.version || !m.Supports(version) {
		return m
	}
	other := *m
	other.version = version
	other.layout = packAt(version, m.anyPack)
	return &other
}

// Newest returns m at the version that a new migration gets.
func (m *Mapping) Newest() *Mapping { return m.AtVersion(packV2) }

func packAt(version int, keys Keys) Layout {
	if version == packV1 {
		return packLayout{keys}
	}
	return familyPack{Keys: keys}
}

// ByFamily reports whether each family of a source row is stored on its own, in the target's family of that
// name, as version 2 of pack does. Among shapes, those that are copied do not count.
func (m *Mapping) ByFamily() bool {
	_, byFamily := m.layout.(familyPack)
	return byFamily || m.byFamily
}

// ForSchema returns m for a source of that schema. Version 2 of pack then keeps cells apart that expire at very
// different times. It reads the same either way.
func (m *Mapping) ForSchema(source row.Schema) *Mapping {
	pack, byFamily := m.layout.(familyPack)
	if !byFamily {
		return m
	}
	pack.tiers = map[string][]tier{}
	for _, f := range source.Families {
		pack.tiers[f.Name] = tiersOf(f.GC)
	}
	other := *m
	other.layout = pack
	return &other
}
