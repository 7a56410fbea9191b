package scans

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/row"
)

// One record of the control table holds what all proxies have seen. A proxy reads it when it meets a kind that it
// has not seen lately, and writes it only if the record is as out of date.
const (
	recordKey    = "ranges"
	recordFormat = 1
	// mostSightings bounds the record, should every pod name its service differently.
	mostSightings = 500
)

type record struct {
	Format    int        `json:"format"`
	Sightings []sighting `json:"sightings"`
}

// sighting says when a service last read a kind of range, to within [interval.ScanRefresh].
type sighting struct {
	Kind
	Service string    `json:"service"`
	Last    time.Time `json:"last"`
}

func load(ctx context.Context, c *control.Control) (record, control.Record, error) {
	r := record{Format: recordFormat}
	stored, err := c.Get(ctx, recordKey)
	if err != nil || stored.Version == "" {
		return r, stored, err
	}
	if err := versioned.Unmarshal(stored.Value, &r, &r.Format, recordFormat); err != nil {
		return r, stored, fmt.Errorf("read the kinds of range: %w", err)
	}
	return r, stored, nil
}

// add reports whether s is news.
func (r *record) add(s sighting) bool {
	same := func(known sighting) bool { return known.Kind == s.Kind && known.Service == s.Service }
	if i := slices.IndexFunc(r.Sightings, same); i >= 0 && s.Last.Sub(r.Sightings[i].Last) < interval.ScanRefresh {
		return false
	}
	r.Sightings = append(slices.DeleteFunc(r.Sightings, same), s)
	if len(r.Sightings) > mostSightings {
		r.Sightings = slices.Delete(r.Sightings, r.spare(), r.spare()+1)
	}
	return true
}

// spare returns the oldest sighting of a kind that has a later one, or else the oldest.
func (r *record) spare() int {
	for i, s := range r.Sightings {
		if slices.ContainsFunc(r.Sightings[i+1:], func(later sighting) bool { return later.Kind == s.Kind }) {
			return i
		}
	}
	return 0
}

// Reporter gathers the kinds of range that one proxy serves.
type Reporter struct {
	cfg     config.Config
	control *control.Control
	shapes  keys.Shapes
	watches []watch // one for each shape
}

// watch is what has been seen under one template. Bit n stands for the ranges that fix n fields.
type watch struct {
	seen atomic.Uint32
	// told holds the kinds that the record is known to have had since the time toldAt.
	told   uint32
	toldAt time.Time
}

// NewReporter returns a reporter to c. For a translator, which has no control table, it does nothing.
func NewReporter(cfg config.Config, c *control.Control) (*Reporter, error) {
	r := &Reporter{cfg: cfg, control: c}
	if c == nil {
		return r, nil
	}
	shapes, err := templatesOf(cfg)
	if err != nil {
		return nil, err
	}
	r.shapes = shapes
	r.watches = make([]watch, len(shapes))
	return r, nil
}

// See notes the ranges of a read. It is safe for concurrent use, takes no lock, and writes to memory only for a
// kind that is new.
func (r *Reporter) See(ranges []row.Range) {
	for _, keys := range ranges {
		if keys.IsPoint() {
			continue
		}
		for i := range r.watches {
			w := &r.watches[i]
			if fixed, many := fixedBy(r.shapes, i, keys); many && w.seen.Load()&(1<<fixed) == 0 {
				w.seen.Or(1 << fixed)
			}
		}
	}
}

// Report records the kinds that are new, and makes no call if there are none. Only one may run at a time.
func (r *Reporter) Report(ctx context.Context) error {
	now := r.cfg.Now()
	for i := range r.watches {
		w := &r.watches[i]
		if now.Sub(w.toldAt) >= interval.ScanRefresh {
			w.seen.And(^w.told)
			w.told = 0
			w.toldAt = now
		}
		news := w.seen.Load() &^ w.told
		if news == 0 {
			continue
		}
		if err := r.record(ctx, r.shapes[i], news, now); err != nil {
			return err
		}
		w.told |= news
	}
	return nil
}

func (r *Reporter) record(ctx context.Context, template *keys.Template, kinds uint32, now time.Time) error {
	for {
		known, stored, err := load(ctx, r.control)
		if err != nil {
			return err
		}
		changed := false
		for fixed := range template.Parts() {
			kind := Kind{Key: template.String(), Fixed: fixed, Among: digest(r.shapes)}
			s := sighting{Kind: kind, Service: r.cfg.Service, Last: now.UTC()}
			if kinds&(1<<fixed) != 0 && known.add(s) {
				changed = true
			}
		}
		if !changed {
			return nil
		}
		value, err := json.Marshal(known)
		if err != nil {
			return err
		}
		if _, err := r.control.Swap(ctx, stored, value); !errors.Is(err, control.ErrConflict) {
			return err
		}
	}
}
