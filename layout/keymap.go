package layout

import (
	"cmp"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/keys"
)

const tenantField = "tenant"

// keyMap implements [Keys] for two templates. The fields that the target key drops make up the
// slot's column: each value and the text after it, as in the source key and in that order.
type keyMap struct {
	source, target *keys.Template
	same           bool
	// from gives, for each target part, the source field that it holds, or the last of those that it hashes.
	from []int
	// hashed lists the source fields that the salt hashes.
	hashed []int
	// to gives, for each source field, the target part that holds it, or -1.
	to []int
	// dropped lists the source fields that the target key lacks.
	dropped []int
	// plans says how to cover a range, by the number of leading source fields that it fixes.
	plans []plan
}

// NewKeys returns the key mapping between two templates. An empty targetKey means sourceKey. If the
// target key drops fields, the mapping is shared and those fields make up [Slot.Column].
func NewKeys(sourceKey, targetKey string) (Keys, error) {
	k, err := newKeyMap(sourceKey, cmp.Or(targetKey, sourceKey))
	if err != nil {
		return nil, err
	}
	return k, nil
}

func newKeyMap(sourceKey, targetKey string) (*keyMap, error) {
	source, err := keys.Parse(sourceKey)
	if err != nil {
		return nil, fmt.Errorf("source %w", err)
	}
	target, err := keys.Parse(targetKey)
	if err != nil {
		return nil, fmt.Errorf("target %w", err)
	}
	return mapKeys(source, target)
}

func mapKeys(source, target *keys.Template) (*keyMap, error) {
	if err := checkTemplates(source, target); err != nil {
		return nil, err
	}
	k := &keyMap{source: source, target: target, same: source.String() == target.String()}
	for _, p := range target.Parts() {
		from := source.Index(p.Name)
		for _, name := range p.Hashed {
			k.hashed = append(k.hashed, source.Index(name))
			from = max(from, source.Index(name))
		}
		k.from = append(k.from, from)
	}
	for i, p := range source.Parts() {
		k.to = append(k.to, target.Index(p.Name))
		if k.to[i] < 0 {
			k.dropped = append(k.dropped, i)
		}
	}
	k.plans = k.makePlans()
	return k, nil
}

func checkTemplates(source, target *keys.Template) error {
	if err := source.CheckSource(); err != nil {
		return fmt.Errorf("source key %s: %w", source, err)
	}
	if source.HasField(tenantField) && !target.HasField(tenantField) {
		return fmt.Errorf("target key %s must hold {tenant}: a target row belongs to one tenant", target)
	}
	for _, p := range target.Parts() {
		if p.IsSalt() { // it hashes fields of the target key
			continue
		}
		i := source.Index(p.Name)
		if i < 0 {
			return fmt.Errorf("target key %s has {%s}, which source key %s lacks", target, p.Name, source)
		}
		if s := source.Parts()[i]; p.Width > 0 && s.Width > 0 && p.Width != s.Width {
			return fmt.Errorf("the source key has %s and the target key %s; no value fits both", &s, &p)
		}
	}
	return nil
}

func checkKeySize(side string, n int) error {
	if n == 0 || n > keys.MaxKey {
		return fmt.Errorf("the %s key has %d bytes; a row key has 1 to %d", side, n, keys.MaxKey)
	}
	return nil
}

func (k *keyMap) Shared() bool { return len(k.dropped) > 0 }

// keyBuffer is where keys are built; it stays on the stack, and longer keys spill to the heap.
type keyBuffer [256]byte

func (k *keyMap) Locate(key string) (Slot, error) {
	if err := checkKeySize("source", len(key)); err != nil {
		return Slot{}, err
	}
	var v keys.Values
	if !k.source.Split(key, &v) {
		return Slot{}, fmt.Errorf("key %q does not fit %s", key, k.source)
	}
	if k.same {
		return Slot{Row: key}, nil
	}
	var buf keyBuffer
	if err := k.checkKept(&v, len(k.to)); err != nil {
		return Slot{}, fmt.Errorf("key %q has no place in target key %s: %w", key, k.target, err)
	}
	b := k.appendTarget(buf[:0], &v, len(k.from), "")
	if err := checkKeySize("target", len(b)); err != nil {
		return Slot{}, fmt.Errorf("key %q: %w", key, err)
	}
	slot := Slot{Row: reuse(key, b)}
	b = b[:0]
	for _, i := range k.dropped {
		b = append(append(b, v[i]...), k.source.Parts()[i].After...)
	}
	slot.Column = reuse(key, b)
	return slot, nil
}

// reuse returns b as a string, without allocating when key starts or ends with it, as under pack.
func reuse(key string, b []byte) string {
	switch n := len(b); {
	case n <= len(key) && key[:n] == string(b):
		return key[:n]
	case n <= len(key) && key[len(key)-n:] == string(b):
		return key[len(key)-n:]
	default:
		return string(b)
	}
}

// checkKept checks that the target key can hold the values of the first n source fields.
func (k *keyMap) checkKept(v *keys.Values, n int) error {
	for i, j := range k.to[:n] {
		if j < 0 {
			continue
		}
		if p := &k.target.Parts()[j]; !p.Holds(v[i]) {
			return k.target.CheckValue(p.Name, v[i])
		}
	}
	return nil
}

// appendTarget appends the target key up to part n, from the source's values. A salt that is not
// given is computed.
func (k *keyMap) appendTarget(b []byte, v *keys.Values, n int, salt string) []byte {
	b = append(b, k.target.Lead()...)
	for j := range n {
		p, value := &k.target.Parts()[j], v[k.from[j]]
		switch {
		case p.IsSalt() && salt != "":
			value = salt
		case p.IsSalt():
			value = p.Salt(v, k.hashed)
		default:
			value = p.Text(value)
		}
		b = append(append(b, value...), p.After...)
	}
	return b
}

func (k *keyMap) Source(slot Slot) (string, error) {
	if err := checkKeySize("target", len(slot.Row)); err != nil {
		return "", err
	}
	var kept keys.Values
	if !k.target.Split(slot.Row, &kept) {
		return "", fmt.Errorf("target key %q does not fit %s", slot.Row, k.target)
	}
	if k.same {
		return slot.Row, nil
	}
	var buf keyBuffer
	b, column := append(buf[:0], k.source.Lead()...), slot.Column
	for i, j := range k.to {
		p := &k.source.Parts()[i]
		value := ""
		ok := false
		if j >= 0 {
			value = kept[j]
			ok = p.Holds(kept[j])
		} else {
			value, column, ok = p.Cut(column)
		}
		if !ok {
			return "", k.errNoSource(slot)
		}
		b = append(append(b, value...), p.After...)
	}
	if (k.Shared() && column != "") || checkKeySize("source", len(b)) != nil {
		return "", k.errNoSource(slot)
	}
	return reuse(slot.Row, b), nil
}

func (k *keyMap) errNoSource(slot Slot) error {
	return fmt.Errorf("target row %q, column %q is the slot of no key that fits %s", slot.Row, slot.Column, k.source)
}
