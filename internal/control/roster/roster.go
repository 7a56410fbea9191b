// Package roster finds a table's tenants and their sizes, and keeps the list in the control table.
//
// The log names a tenant only once something has been done to it, and the table gains and loses
// tenants all the time. A stored list is what makes a wave or a percentage mean the same tomorrow.
package roster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// The roster is one record, so that it is replaced atomically.
const (
	recordKey = "roster"
	format    = 1
	// maxTenants and maxBytes keep that record well inside Bigtable's limit on a cell.
	maxTenants = 1_000_000
	maxBytes   = 64 << 20
)

var errTooMany = fmt.Errorf("%w: a roster holds at most %d tenants and %d MiB: "+
	"list those that need a wave in a file, and move the others as '*'", config.ErrInvalid, maxTenants, maxBytes>>20)

// Tenant is one entry of a roster.
type Tenant struct {
	Name string
	// Bytes is an estimate of its size.
	Bytes int64
}

// Roster is a list of tenants. It never holds [tenants.Everyone].
type Roster struct {
	// Time is when it was made, and Method how, in words.
	Time   time.Time
	Method string
	// Tenants is sorted by name, with no repeats.
	Tenants []Tenant
}

// newRoster sorts list in place. Of a repeated name it keeps the largest size.
func newRoster(now time.Time, method string, list []Tenant) *Roster {
	list = slices.DeleteFunc(list, func(t Tenant) bool { return t.Name == tenants.Everyone })
	slices.SortFunc(list, func(a, b Tenant) int { return strings.Compare(a.Name, b.Name) })
	kept := list[:0]
	for _, t := range list {
		if n := len(kept); n > 0 && kept[n-1].Name == t.Name {
			kept[n-1].Bytes = max(kept[n-1].Bytes, t.Bytes)
		} else {
			kept = append(kept, t)
		}
	}
	return &Roster{Time: now.UTC(), Method: method, Tenants: kept}
}

// Names returns the tenants' names, sorted.
func (r *Roster) Names() []string {
	names := make([]string, len(r.Tenants))
	for i, t := range r.Tenants {
		names[i] = t.Name
	}
	return names
}

// Size returns a tenant's size, if the roster has the tenant.
func (r *Roster) Size(name string) (bytes int64, ok bool) {
	byName := func(t Tenant, name string) int { return strings.Compare(t.Name, name) }
	i, ok := slices.BinarySearchFunc(r.Tenants, name, byName)
	if !ok {
		return 0, false
	}
	return r.Tenants[i].Bytes, true
}

// Bytes returns the size of some tenants together. A name that the roster lacks counts nothing.
func (r *Roster) Bytes(names ...string) (total int64) {
	for _, name := range names {
		bytes, _ := r.Size(name)
		total += bytes
	}
	return total
}

// Known returns the roster's tenants and those that the log names, sorted.
func (r *Roster) Known(state *log.State) []string {
	names := r.Names()
	for name := range state.All() {
		if _, listed := r.Size(name); !listed && name != tenants.Everyone {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Load reads the stored roster, in one request. It is empty if none has been stored.
func Load(ctx context.Context, c *control.Control) (*Roster, error) {
	rec, err := c.Get(ctx, recordKey)
	if err != nil {
		return nil, err
	}
	if rec.Version == "" {
		return &Roster{}, nil
	}
	r, err := decode(c.Config(), rec.Value)
	if err != nil {
		return nil, fmt.Errorf("read the roster: %w", err)
	}
	return r, nil
}

// Save replaces the stored roster.
func Save(ctx context.Context, c *control.Control, r *Roster) error {
	value, err := encode(r)
	if err != nil {
		return err
	}
	for {
		old, err := c.Get(ctx, recordKey)
		if err == nil {
			_, err = c.Swap(ctx, old, value)
		}
		if !errors.Is(err, control.ErrConflict) {
			return err
		}
	}
}

type stored struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	Method string    `json:"method"`
	Names  text.List `json:"names"`
	Bytes  []int64   `json:"bytes"`
}

func encode(r *Roster) ([]byte, error) {
	s := stored{Format: format, Time: r.Time, Method: r.Method, Names: r.Names(), Bytes: make([]int64, len(r.Tenants))}
	for i, t := range r.Tenants {
		s.Bytes[i] = t.Bytes
	}
	data, err := json.Marshal(s)
	if len(r.Tenants) > maxTenants || len(data) > maxBytes {
		return nil, errTooMany
	}
	return data, err
}

func decode(cfg config.Config, data []byte) (*Roster, error) {
	var s stored
	if err := versioned.Unmarshal(data, &s, &s.Format, format); err != nil {
		return nil, err
	}
	if len(s.Names) != len(s.Bytes) {
		return nil, fmt.Errorf("it is malformed: replace it with `%s`", suggest.Tenants.Line(cfg))
	}
	r := &Roster{Time: s.Time, Method: s.Method, Tenants: make([]Tenant, len(s.Names))}
	for i, name := range s.Names {
		r.Tenants[i] = Tenant{Name: name, Bytes: s.Bytes[i]}
	}
	return r, nil
}
