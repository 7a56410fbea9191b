package layout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/row"
)

// Mapping is a layout built by [New], ready for use. It implements [Layout] and is safe for
// concurrent use. Around a registered layout it turns panics into errors and checks the results.
type Mapping struct {
	layout      Layout
	user        *guard    // nil for a built-in layout
	anyPack     Keys      // set for pack, unless an option holds it to one version
	shapes      *shapeSet // set for a table of several shapes
	byFamily    bool      // set for that, or a part of it; see [Mapping.ByFamily]
	targetKey   string
	fingerprint string
	version     int
	native      bool
	sameKeys    bool
}

var _ Layout = (*Mapping)(nil)

// New builds the layout that spec describes. For pack that is version 1 unless an option says otherwise, so what
// a layout that is built on it stores never changes; see [Mapping.Newest].
func New(spec Spec) (*Mapping, error) { return build(spec, newKeyMap) }

// keyMapper maps the keys of one template to those of another.
type keyMapper func(sourceKey, targetKey string) (*keyMap, error)

func build(spec Spec, newKeys keyMapper) (*Mapping, error) {
	spec.Kind = cmp.Or(spec.Kind, kindCopy)
	k, err := lookup(spec.Kind)
	if err != nil {
		return nil, err
	}
	m, err := k.build(spec, newKeys)
	if err != nil {
		return nil, fmt.Errorf("layout %s: %w", spec.Kind, err)
	}
	return m, nil
}

func (k kind) build(spec Spec, newKeys keyMapper) (*Mapping, error) {
	spec, held, err := withoutVersion(spec)
	if err != nil {
		return nil, err
	}
	if k.builtin && len(spec.Options) > 0 {
		return nil, fmt.Errorf("takes no options like %q", slices.Sorted(maps.Keys(spec.Options)))
	}
	if spec.Kind == kindPack && spec.TargetKey == "" {
		return nil, errors.New("needs a target key: the fields that name an entity, such as {tenant}#{user}#")
	}
	given := spec.TargetKey
	spec.TargetKey = cmp.Or(spec.TargetKey, spec.SourceKey)
	keys, err := newKeys(spec.SourceKey, spec.TargetKey)
	if err != nil {
		return nil, err
	}
	m := &Mapping{
		fingerprint: fingerprint(spec, keys),
		targetKey:   given,
		version:     k.version,
		native:      spec.Kind == kindCopy,
		sameKeys:    keys.same,
	}
	if held != 0 {
		m.version = held
		m.layout = packAt(held, keys)
		return m, nil
	}
	if spec.Kind == kindPack {
		m.anyPack = keys
	}
	if k.builtin {
		m.layout, err = k.factory(spec, keys)
		return m, err
	}
	spec.Options = maps.Clone(spec.Options)
	m.user, err = newGuard(k.factory, spec, keys)
	m.layout = m.user
	return m, err
}

func fingerprint(spec Spec, keys *keyMap) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s %q -> %q", spec.Kind, keys.source, keys.target)
	for _, name := range slices.Sorted(maps.Keys(spec.Options)) {
		// %+q, because what %q escapes depends on the Unicode version of the Go release.
		fmt.Fprintf(&b, " %+q=%+q", name, spec.Options[name])
	}
	return b.String()
}

// Native reports whether cells are stored unchanged, so that filters and mutations can go down to
// Bigtable.
func (m *Mapping) Native() bool { return m.native }

// Identity reports whether both cells and keys are stored unchanged.
func (m *Mapping) Identity() bool { return m.native && m.sameKeys }

// Builtin reports whether the layout is "copy" or "pack", or has shapes of only those.
func (m *Mapping) Builtin() bool {
	if m.shapes != nil {
		return m.native || m.byFamily
	}
	return m.user == nil
}

// TargetKey returns the template that the spec gave for the target's keys, if it gave just one.
func (m *Mapping) TargetKey() string { return m.targetKey }

// Fingerprint identifies the kind, the key templates and the options, but not the version. It is
// printable ASCII, and the same for equivalent specs. That of several shapes has the version of each.
func (m *Mapping) Fingerprint() string { return m.fingerprint }

// Version returns the version that the layout was registered with, or that of pack's format.
func (m *Mapping) Version() int { return m.version }

// Locate implements [Keys].
func (m *Mapping) Locate(key string) (Slot, error) { return m.layout.Locate(key) }

// Source implements [Keys].
func (m *Mapping) Source(slot Slot) (string, error) { return m.layout.Source(slot) }

// Shared implements [Keys].
func (m *Mapping) Shared() bool { return m.layout.Shared() }

// Cover implements [Keys].
func (m *Mapping) Cover(r row.Range) ([]row.Range, error) { return m.layout.Cover(r) }

// Schema implements [Layout].
func (m *Mapping) Schema(source row.Schema) (row.Schema, error) { return m.layout.Schema(source) }

// Encode implements [Layout].
func (m *Mapping) Encode(dst []row.Cell, slot Slot, source row.Row) ([]row.Cell, error) {
	return m.layout.Encode(dst, slot, source)
}

// Decode implements [Layout].
func (m *Mapping) Decode(dst []row.Cell, key string, stored []row.Cell) ([]row.Cell, error) {
	return m.layout.Decode(dst, key, stored)
}

// EncodeChecked is Encode for a write that no source row will back. For a registered layout it
// decodes the result, and fails if the row would not read back equal.
func (m *Mapping) EncodeChecked(dst []row.Cell, slot Slot, source row.Row) ([]row.Cell, error) {
	m = m.Of(source.Key)
	out, err := m.Encode(dst, slot, source)
	if err != nil || m.Builtin() {
		return out, err
	}
	decoded, err := m.Decode(nil, source.Key, out[len(dst):len(out):len(out)])
	if err != nil {
		return dst, err
	}
	if !m.Equal(source.Cells, decoded) {
		return dst, fmt.Errorf("layout %s: row %q would not read back as it was written", m.user.name, source.Key)
	}
	return out, nil
}

// Equal reports whether two sorted lists hold the same columns, timestamps and values. Values that
// differ in their bytes are put to the layout's [Equaler], if it has one. Among shapes, ask
// the row's own part: see [Mapping.Of].
func (m *Mapping) Equal(source, decoded []row.Cell) bool {
	if m.user == nil || m.user.equaler == nil {
		return row.Equal(source, decoded)
	}
	return slices.EqualFunc(source, decoded, m.user.equal)
}
