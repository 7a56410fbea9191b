package keys

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var callSyntax = regexp.MustCompile(`^\{(` + namePattern + `)` + listPattern + `\}$`)

// Call is a function of some fields of a key: {hash(user)%100}, or one with a name, as in {account(id)}.
type Call struct {
	// Name is empty for a hash, and Hash nil for any other function.
	Name   string
	Hash   *Part
	Fields []string
}

// ParseCall reads a call.
func ParseCall(text string) (Call, error) {
	if saltSyntax.MatchString(text) {
		salt, _, err := parsePart(text)
		return Call{Hash: &salt, Fields: salt.Hashed}, err
	}
	m := callSyntax.FindStringSubmatch(text)
	if m == nil || !IsFunctionName(m[1]) {
		return Call{}, fmt.Errorf("%.200q is not {hash(field,...)%%N}, nor {name(field,...)} for a registered function; "+
			"to move by a field itself, call it {tenant} in the key", text)
	}
	fields, err := parseList(m[2])
	return Call{Name: m[1], Fields: fields}, err
}

// IsFunctionName reports whether a function of the user's may have that name.
func IsFunctionName(name string) bool {
	return name != "hash" && name != "reverse" && callSyntax.MatchString("{"+name+"(a)}")
}

// String returns the canonical text.
func (c Call) String() string {
	if c.Hash != nil {
		return c.Hash.String()
	}
	return "{" + c.Name + "(" + strings.Join(c.Fields, ",") + ")}"
}

// No source template ends like this: it has no function, and writes a literal brace twice.
var callSuffix = regexp.MustCompile(` by (\{` + namePattern + listPattern + `(?:%[0-9]+)?\})(?: version [0-9]+)?$`)

// CutCall divides the fingerprint of a table's keys into its templates and the call that gives the tenant, or "".
func CutCall(fingerprint string) (templates, call string) {
	m := callSuffix.FindStringSubmatch(fingerprint)
	if m == nil {
		return fingerprint, ""
	}
	return strings.TrimSuffix(fingerprint, m[0]), m[1]
}

// TenantFields returns, for each shape, the parts that decide its tenant: those of a call, or if that is nil, its
// {tenant}. A shape that lacks any of them has none.
func (s Shapes) TenantFields(call *Call) (fields [][]int, err error) {
	names := []string{Tenant}
	if call != nil {
		names = call.Fields
	}
	used := false
	for _, t := range s {
		if call != nil && t.HasField(Tenant) {
			return nil, fmt.Errorf("the key %s has a {tenant} already; give that field another name to hash or decode it", t)
		}
		var at []int
		for _, name := range names {
			at = append(at, t.Index(name))
		}
		if slices.Contains(at, -1) {
			at = nil
		}
		fields = append(fields, at)
		used = used || at != nil
	}
	if call != nil && !used {
		return nil, fmt.Errorf("%s needs a field that the key %s lacks; a tenant must follow from the row key alone", call, s)
	}
	return fields, nil
}
