// Package rename translates between the names that an application has for its families and those under which a
// table stores them.
//
// The two are one to one over all names, not only over the families that exist: if f is stored as profile, then
// profile would be stored as f. So translating needs no schema, a family may be added at any time, and a request
// that names a family by its stored name fails as it would in the source.
package rename

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/status"
)

// reserved is the migration's own family.
const reserved = "_btm"

// Families is a renaming. It is safe for concurrent use, and nil renames nothing.
type Families struct {
	asked         map[string]string // the renames that were asked for
	stored, shown map[string]string
	shownBytes    map[string][]byte
	moved         []string // the keys of stored, and so of shown, in order
	regexes       regexCache
}

var nameSyntax = regexp.MustCompile(`^[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,63}$`)

// New returns the renaming that stores each key of names as its value, or nil if that changes no name.
func New(names map[string]string) (*Families, error) {
	f := &Families{asked: map[string]string{}, shown: map[string]string{}}
	taken := map[string]string{}
	for _, from := range slices.Sorted(maps.Keys(names)) {
		to := names[from]
		if err := check(from, to); err != nil {
			return nil, err
		}
		if other, isTaken := taken[to]; isTaken {
			return nil, fmt.Errorf("%s and %s would both be stored as %s, and families cannot be merged", other, from, to)
		}
		taken[to] = from
		if from != to {
			f.asked[from] = to
			f.shown[to] = from
		}
	}
	if len(f.asked) == 0 {
		return nil, nil
	}
	f.complete()
	return f, nil
}

func check(names ...string) error {
	for _, name := range names {
		if !nameSyntax.MatchString(name) {
			return fmt.Errorf("%.80q is not a family name (1 to 64 letters, digits, '-', '_' and '.')", name)
		}
		if name == reserved {
			return fmt.Errorf("the family name %s is reserved for the migration's own use", reserved)
		}
	}
	return nil
}

// complete closes each chain of renames into a cycle: its last name would be stored as its first.
func (f *Families) complete() {
	f.stored = maps.Clone(f.asked)
	for first := range f.asked {
		if f.shown[first] != "" {
			continue
		}
		last := first
		for f.asked[last] != "" {
			last = f.asked[last]
		}
		f.stored[last] = first
		f.shown[first] = last
	}
	f.moved = slices.Sorted(maps.Keys(f.stored))
	f.shownBytes = map[string][]byte{}
	for stored, shown := range f.shown {
		f.shownBytes[stored] = []byte(shown)
	}
}

// Stored returns the name under which a family of the application's is stored.
func (f *Families) Stored(name string) string {
	if f == nil || f.stored[name] == "" {
		return name
	}
	return f.stored[name]
}

// Shown returns the application's name for a stored family.
func (f *Families) Shown(name string) string {
	if f == nil || f.shown[name] == "" {
		return name
	}
	return f.shown[name]
}

// ShownBytes is [Families.Shown] for a name on the wire. It allocates nothing, and nobody may change the result.
func (f *Families) ShownBytes(name []byte) []byte {
	if shown := f.shownBytes[string(name)]; shown != nil {
		return shown
	}
	return name
}

// Displaced returns the family that is stored under name, if that leaves no place for a family of that name.
func (f *Families) Displaced(name string) (by string, displaced bool) {
	if f == nil || f.asked[name] != "" || f.shown[name] == "" {
		return "", false
	}
	return f.shown[name], true
}

// Renamed lists, in order, the application's families that are stored under another name.
func (f *Families) Renamed() []string {
	if f == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(f.asked))
}

// String returns "f as profile, g as groups".
func (f *Families) String() string { return f.join(" as ", ", ") }

func (f *Families) join(within, between string) string {
	var pairs []string
	for _, name := range f.Renamed() {
		pairs = append(pairs, name+within+f.asked[name])
	}
	return strings.Join(pairs, between)
}

// Fingerprint returns what follows a layout's fingerprint in a migration's identity. It is empty without a rename.
func (f *Families) Fingerprint() string {
	if f == nil {
		return ""
	}
	return " renaming " + f.join(":", ",")
}

var fingerprinted = regexp.MustCompile(`(?s)^(.*) renaming ([-_.:,a-zA-Z0-9]+)$`)

// Cut parts the layout of a migration's identity into the layout's own fingerprint and the names for [New].
func Cut(identity string) (layout string, names map[string]string) {
	parts := fingerprinted.FindStringSubmatch(identity)
	if parts == nil {
		return identity, nil
	}
	names = map[string]string{}
	for pair := range strings.SplitSeq(parts[2], ",") {
		from, to, _ := strings.Cut(pair, ":")
		names[from] = to
	}
	return parts[1], names
}

// mentioned finds a family that a message names. Only a name in quotes counts, as a family may be called "not".
var mentioned = regexp.MustCompile(`(?i)(family:? ["'])([-_.a-zA-Z0-9]+)(["'])`)

// Error returns an error of Bigtable's with the application's names in its message.
func (f *Families) Error(err error) error {
	if f == nil || err == nil {
		return err
	}
	st, isStatus := status.FromError(err)
	if !isStatus {
		return err
	}
	message := mentioned.ReplaceAllStringFunc(st.Message(), func(mention string) string {
		parts := mentioned.FindStringSubmatch(mention)
		return parts[1] + f.Shown(parts[2]) + parts[3]
	})
	if message == st.Message() {
		return err
	}
	wire := st.Proto()
	wire.Message = message
	return status.ErrorProto(wire)
}
