package setup

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
)

const (
	// The template is judged by runs of neighbouring keys, from that many places.
	templatePlaces = 20
	templateKeys   = 4000
	// fewestKeys is the least that a verdict rests on.
	fewestKeys = 20
	// mostTenants is more than anybody moves one by one, and all that a roster holds.
	mostTenants = 1_000_000
)

// keySample is what a template makes of sampled keys, without those that are excluded.
type keySample struct {
	fit, unfit int
	tenants    map[string]bool
	// example is a key that fits, and misfit one that does not.
	example, misfit string
	// whole means that the table has no other keys.
	whole bool
}

// CheckTemplate looks for signs that the key template does not describe the table. It only ever warns, as such a
// table is possible.
func (mgr *Manager) CheckTemplate(ctx context.Context) status.Check {
	const name = "template"
	s, err := mgr.sampleKeys(ctx)
	if err != nil {
		return skipped(name, "cannot sample the source: %v", err)
	}
	resolver := mgr.m.Mapper.Tenants
	tenant, _ := resolver.Of(s.example)
	_, together := resolver.Range(tenant)
	switch all := s.fit + s.unfit; {
	case all < fewestKeys:
		return passed(name, "the source has too few keys to judge the template by")
	case s.fit < s.unfit:
		return warned(name, "%s is probably wrong: it fits only %d of %d sampled keys, and not %q",
			mgr.cfg.KeyText(), s.fit, all, s.misfit)
	case resolver.Whole():
		return passed(name, "%d of %d sampled keys fit, and the table moves as a whole", s.fit, all)
	case s.rowsAreTenants(together):
		return warned(name, "%s is probably wrong: it makes nearly every row a tenant of its own "+
			"(%d in %d sampled keys), and reads the tenant %s from %q",
			mgr.cfg.KeyText(), len(s.tenants), s.fit, text.Show(tenant), s.example)
	}
	return passed(name, "%d sampled keys belong to %s, such as %s",
		s.fit, text.Count(len(s.tenants), "tenant"), text.Show(tenant))
}

// rowsAreTenants reports whether tenants repeat too seldom. together means that each one's rows are neighbours.
func (s *keySample) rowsAreTenants(together bool) bool {
	repeats := s.fit - len(s.tenants)
	if together || s.whole {
		return s.fit >= fewestKeys && repeats*10 <= s.fit
	}
	// Behind a hash, neighbours are drawn at random from all tenants, and n draws from T repeat n²/2T times.
	return repeats < s.fit*s.fit/(2*mostTenants)
}

func (mgr *Manager) sampleKeys(ctx context.Context) (*keySample, error) {
	source := mgr.m.Tables.Source
	splits, err := bt.Retry(ctx, 6*mgr.cfg.LiveTiming().WriteTimeout, source.Samples)
	if err != nil {
		return nil, err
	}
	starts := append([]bt.Sample{{}}, tables.Spread(splits, templatePlaces-1)...)
	perPlace := templateKeys / len(starts)
	s := &keySample{tenants: map[string]bool{}}
	var rest row.Range
	gaps, atEnd := false, false
	for _, start := range starts {
		gaps = gaps || start.Key > rest.Start
		rest.Start = max(rest.Start, start.Key)
		read := bt.Read{Ranges: []row.Range{rest}, Filter: bt.KeysOnly, ReadOptions: mgr.m.Tables.Patient()}
		read.Page = int64(perPlace)
		n := 0
		err := source.Each(ctx, read, func(r row.Row) error {
			rest = row.After(r.Key, false)
			mgr.countKey(s, r)
			n++
			if n == perPlace {
				return bt.ErrStop
			}
			return nil
		})
		atEnd = n < perPlace
		if err != nil && atEnd {
			return nil, fmt.Errorf("read %s: %w", source.Name, err)
		}
		if atEnd {
			break
		}
	}
	s.whole = atEnd && !gaps
	return s, nil
}

func (mgr *Manager) countKey(s *keySample, r row.Row) {
	if meta.IsOnlyMarker(r) || mgr.m.Mapper.Rules.Key(r.Key) {
		return
	}
	tenant, fits := mgr.m.Mapper.Tenants.Of(r.Key)
	if !fits {
		s.unfit++
		s.misfit = r.Key
		return
	}
	s.fit++
	s.example = r.Key
	s.tenants[tenant] = true
}
