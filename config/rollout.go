package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// Rollout declares the order in which `migratectl rollout` moves tenants.
type Rollout struct {
	// Waves are taken in order.
	Waves []Wave `yaml:"waves"`
	// MaxInFlight caps the tenants that are on the move at once. Zero sets no cap.
	MaxInFlight int `yaml:"max_in_flight"`
	// Hours, if set, limits when tenants are moved.
	Hours *Hours `yaml:"hours"`
}

// Wave selects tenants: by name, or by percentage and size, or all that are left.
type Wave struct {
	// Name defaults to "wave-N", counting from 1.
	Name string `yaml:"name"`
	// Tenants selects them by name.
	Tenants []string `yaml:"tenants"`
	// Encoding says how Tenants are written: text (the default), hex, base64 or percent.
	Encoding string `yaml:"encoding"`
	// Percent is cumulative, and picks tenants by a stable hash of their names.
	Percent float64 `yaml:"percent"`
	// MinSize is the least size of a tenant that it selects.
	MinSize Bytes `yaml:"min_size"`
	// MaxSize is the greatest. Zero sets no bound.
	MaxSize Bytes `yaml:"max_size"`
	// Rest selects every tenant that no earlier wave did.
	Rest bool `yaml:"rest"`
	// MaxInFlight replaces the rollout's cap for this wave, unless it is zero.
	MaxInFlight int `yaml:"max_in_flight"`
	// Slice is the number of tenants moved together. Zero means the whole wave, or a tenth of a
	// wave of more than 100.
	Slice int `yaml:"slice"`
}

// Bytes is a size, written as "10GB", "512MiB" or a number of bytes.
type Bytes int64

// String returns the size rounded for people to read.
func (b Bytes) String() string { return humanize.Bytes(uint64(max(b, 0))) }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (b *Bytes) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// The library drops commas, and so would read "1,5GB" as 15 GB.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return errors.New("want a size such as 500MB, 1.5GB or 2GiB")
	}
	*b = Bytes(n)
	return nil
}

func (r Rollout) resolved() Rollout {
	r.Waves = slices.Clone(r.Waves)
	for i := range r.Waves {
		fill(&r.Waves[i].Name, fmt.Sprintf("wave-%d", i+1))
		r.Waves[i].decode()
	}
	return r
}

// decode gives the tenants their own bytes. If it cannot, the wave stays as it is, and is not valid.
func (w *Wave) decode() {
	if names, err := text.Encoding(w.Encoding).DecodeTenants(w.Tenants); err == nil {
		w.Tenants = names
		w.Encoding = ""
	}
}

func (r Rollout) validate() error {
	if r.Hours != nil {
		if _, err := r.Hours.schedule(); err != nil {
			return err
		}
	}
	names := make(map[string]bool)
	waveOf := make(map[string]string)     // by tenant
	reached := make(map[[2]Bytes]float64) // the percentage so far, by size bounds
	for i, w := range r.Waves {
		path := fmt.Sprintf("rollout.waves[%d]", i)
		sizes := [2]Bytes{w.MinSize, w.MaxSize}
		err := cmp.Or(
			w.validate(path),
			check(!names[w.Name], path+".name", "two waves are named %.80q", w.Name),
			check(!w.Rest || i == len(r.Waves)-1, path+".rest", "leaves nothing for later waves, so this wave must be the last"),
			check(w.Percent == 0 || w.Percent > reached[sizes], path+".percent",
				"percentages are cumulative, so %v must be above an earlier wave's %v", w.Percent, reached[sizes]),
			w.claim(path, waveOf),
		)
		if err != nil {
			return err
		}
		names[w.Name] = true
		reached[sizes] = max(reached[sizes], w.Percent)
	}
	return checkCount("rollout.max_in_flight", r.MaxInFlight)
}

func (w Wave) validate(path string) error {
	if _, err := text.Encoding(w.Encoding).DecodeTenants(w.Tenants); err != nil {
		return &problem{path: path + ".encoding", err: err}
	}
	ways := 0
	for _, used := range []bool{len(w.Tenants) > 0, w.Percent != 0 || w.MinSize != 0 || w.MaxSize != 0, w.Rest} {
		if used {
			ways++
		}
	}
	return cmp.Or(
		check(ways > 0, path, "selects no tenants: give tenants, percent, min_size, max_size or rest"),
		check(ways == 1, path, "selects tenants in more than one way: give tenants, or percent and sizes, or rest"),
		check(w.Percent >= 0 && w.Percent <= 100, path+".percent", "%v must be between 0 and 100", w.Percent),
		checkCount(path+".min_size", w.MinSize),
		checkCount(path+".max_size", w.MaxSize),
		check(w.MaxSize == 0 || w.MinSize <= w.MaxSize, path+".max_size", "%v is below min_size (%v)", w.MaxSize, w.MinSize),
		checkCount(path+".max_in_flight", w.MaxInFlight),
		checkCount(path+".slice", w.Slice),
	)
}

// claim records the wave's tenants in waveOf, and refuses one that another wave lists.
func (w Wave) claim(path string, waveOf map[string]string) error {
	for _, tenant := range w.Tenants {
		if tenant == "" {
			return problemf(path+".tenants", "a tenant's name is empty")
		}
		if other, listed := waveOf[tenant]; listed && other != w.Name {
			return problemf(path+".tenants", "%.80q is already in wave %.80q", tenant, other)
		}
		waveOf[tenant] = w.Name
	}
	return nil
}
