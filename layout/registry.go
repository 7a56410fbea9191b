package layout

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	kindCopy = "copy"
	kindPack = "pack"
)

type kind struct {
	factory Factory
	version int
	builtin bool
}

var kindName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_./-]{0,127}$`)

var registry = struct {
	sync.RWMutex
	kinds map[string]kind
}{kinds: map[string]kind{
	kindCopy: {factory: newCopy, version: 1, builtin: true},
	kindPack: {factory: newPack, version: packV1, builtin: true},
}}

// Register makes a layout available to [New] under a name, which migration.yaml gives as its kind.
// Raise the version whenever the layout changes what it stores. It is safe for concurrent use.
func Register(name string, version int, f Factory) error {
	switch {
	case !kindName.MatchString(name):
		return fmt.Errorf(
			"register layout %q: a name is 1 to 128 letters, digits and _ . / -, and starts with a letter or digit", name)
	case version < 0:
		return fmt.Errorf("register layout %q: version %d is negative", name, version)
	case f == nil:
		return fmt.Errorf("register layout %q: the factory is nil", name)
	}
	registry.Lock()
	defer registry.Unlock()
	switch old, taken := registry.kinds[name]; {
	case old.builtin:
		return fmt.Errorf("register layout %q: that is the name of a built-in layout", name)
	case taken:
		return fmt.Errorf("register layout %q: already registered", name)
	}
	registry.kinds[name] = kind{factory: f, version: version}
	return nil
}

func lookup(name string) (kind, error) {
	registry.RLock()
	defer registry.RUnlock()
	k, ok := registry.kinds[name]
	if !ok {
		return k, fmt.Errorf("unknown layout kind %q; this program has %s. For a layout of your own, "+
			"build a migratectl whose main calls layout.Register and then cli.Main, and register it in "+
			"every service that embeds the proxy (see docs/layouts.md)",
			name, strings.Join(slices.Sorted(maps.Keys(registry.kinds)), ", "))
	}
	return k, nil
}
