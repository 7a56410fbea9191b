package layout

import (
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/keys"
)

// plan says how to cover the ranges that fix a given number of leading source fields. The other
// fields are free.
//
// Among keys that agree on the fixed fields, the source sorts by the free fields in turn. The target
// sorts them the same way if it has the free fields in the same order, the dropped ones last (in the
// qualifier), and each ends in a way that sorts alike. Fixed fields and a salt that follows the fields
// it hashes never decide a comparison. A salt before one of its free fields does, so there is one range for
// each of its values, which works only if no free field comes before it.
type plan struct {
	// first is the first target part that holds a free field, or the number of parts.
	first int
	// salts has one entry for each range: a value of the salt, or "" if the salt is to be computed.
	salts []string
	err   error
}

func (k *keyMap) makePlans() []plan {
	plans := make([]plan, len(k.to)+1)
	served := len(k.to) // a range that fixes every field is one row
	for fixed := served; fixed >= 0; fixed-- {
		p, obstacle := k.makePlan(fixed)
		if obstacle == "" {
			served = fixed
		} else {
			p.err = fmt.Errorf("%w: in target key %s, %s; %s", ErrUnordered, k.target, obstacle, k.advice(served))
		}
		plans[fixed] = p
	}
	return plans
}

// makePlan returns the plan, or what stands in its way.
func (k *keyMap) makePlan(fixed int) (p plan, obstacle string) {
	source, target := k.source.Parts(), k.target.Parts()
	p = plan{first: len(target), salts: []string{""}}
	next, narrowed := fixed, fixed == 0 // next is the free field that must come next
	for j, i := range k.from {
		switch t := &target[j]; {
		case t.IsSalt() && i < next:
		case t.IsSalt() && next > fixed:
			return p, fmt.Sprintf("the salt scatters the rows of each {%s}", source[next-1].Name)
		case t.IsSalt():
			p.salts = t.Salts
		case i < fixed:
			narrowed = true
		case t.Reversed:
			return p, fmt.Sprintf("{%s} is reversed, which sorts differently", t.Name)
		case i != next:
			return p, fmt.Sprintf("{%s} sorts before {%s}", t.Name, source[next].Name)
		case !narrowed:
			return p, fmt.Sprintf("{%s} comes first, so the whole table would be scanned", t.Name)
		case !sortAlike(&source[i], t):
			return p, fmt.Sprintf("{%s} ends with %s but in the source key with %s, which sorts differently",
				t.Name, ending(t), ending(&source[i]))
		default:
			p.first = min(p.first, j)
			next++
		}
	}
	return p, ""
}

// sortAlike reports whether the values that both parts can hold sort the same way in each. What ends
// a field takes part in comparisons: "a" < "a!", but "a#" > "a!#".
func sortAlike(a, b *keys.Part) bool {
	switch {
	case a.Width > 0 || b.Width > 0:
		return true
	case a.Open() || b.Open():
		return a.Open() && b.Open()
	default:
		return strings.HasPrefix(a.After, b.After) || strings.HasPrefix(b.After, a.After)
	}
}

func ending(p *keys.Part) string {
	if p.Open() {
		return "the key"
	}
	return fmt.Sprintf("%q", p.After)
}

// advice tells the reader of an error to fix the first n source fields.
func (k *keyMap) advice(n int) string {
	var names []string
	for _, p := range k.source.Parts()[:n] {
		names = append(names, "{"+p.Name+"}")
	}
	advice := "a range must fix " + strings.Join(names, ", ")
	if n == len(k.to) {
		advice += ", that is, name single rows"
	}
	return advice
}
