package scans

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Verdict says whether a layout can serve a kind of range that proxies have seen.
type Verdict struct {
	Kind
	// Services read it, and Last is about when one last did.
	Services []string
	Last     time.Time
	// Refusal is nil if the layout can.
	Refusal error
}

// String says who reads what.
func (v Verdict) String() string {
	what := "ranges within " + v.Kind.String()
	if v.Fixed == 0 && v.Kind.String() == "..." {
		what = "ranges that fix no field of the key"
	}
	return fmt.Sprintf("%s (read by %s, last at about %s)",
		what, text.Some(v.Services), v.Last.UTC().Format("2006-01-02 15:04 MST"))
}

// Judge puts each kind of range that has been seen lately to a layout, which need not be the log's. It returns none
// if there is no control table.
func Judge(ctx context.Context, t *tables.Tables, mapping *layout.Mapping) ([]Verdict, error) {
	if t.Control == nil {
		return nil, nil
	}
	known, _, err := load(ctx, t.Control)
	if status.Code(err) == codes.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	verdicts := known.since(t.Config.Now().Add(-interval.ScanMemory))
	if len(verdicts) == 0 || mapping.Identity() {
		return verdicts, nil
	}
	shapes, err := templatesOf(t.Config)
	if err != nil {
		return nil, err
	}
	// A layout may turn away keys that the template admits, so it is asked about real ones.
	samples, err := t.SampleKeys(ctx, t.Source, []row.Range{{}}, tables.FirstDataCell, tables.EveryKey)
	if err != nil {
		return nil, err
	}
	for i := range verdicts {
		verdicts[i].Refusal = refusal(verdicts[i].Kind, shapes, mapping, samples)
	}
	return verdicts, nil
}

// since gathers the sightings from a time on by kind, widest first.
func (r *record) since(from time.Time) (verdicts []Verdict) {
	for _, s := range r.Sightings {
		if s.Last.Before(from) {
			continue
		}
		i := slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Kind == s.Kind })
		if i < 0 {
			i = len(verdicts)
			verdicts = append(verdicts, Verdict{Kind: s.Kind})
		}
		v := &verdicts[i]
		v.Services = append(v.Services, s.Service)
		slices.Sort(v.Services)
		if s.Last.After(v.Last) {
			v.Last = s.Last
		}
	}
	slices.SortFunc(verdicts, func(a, b Verdict) int { return cmp.Or(cmp.Compare(a.Key, b.Key), a.Fixed-b.Fixed) })
	return verdicts
}

// refusal returns why a layout of those shapes cannot serve a range of that kind around one of samples, or nil.
func refusal(kind Kind, shapes keys.Shapes, mapping *layout.Mapping, samples []string) error {
	template, err := keys.Parse(kind.Key)
	if err != nil {
		return fmt.Errorf("a proxy has another key template: %w", err)
	}
	if kind.Fixed < 0 || kind.Fixed >= len(template.Parts()) {
		return fmt.Errorf("the key template %s has no field %d", template, kind.Fixed+1)
	}
	// A proxy with these same shapes has reported a kind for each, so only this one's part is asked. For any other
	// proxy the whole layout is, as the range may hold rows of a shape that it did not know.
	if kind.Among == digest(shapes) && len(shapes) > 1 {
		own := slices.IndexFunc(shapes, func(t *keys.Template) bool { return t.String() == kind.Key })
		samples = slices.DeleteFunc(append(slices.Clone(samples), madeUp(template)), func(key string) bool {
			return shapes.Split(key, &keys.Values{}) != own
		})
		if len(samples) > 0 {
			mapping = mapping.Of(samples[0])
		}
	}
	if !slices.ContainsFunc(samples, template.Fits) {
		samples = []string{madeUp(template)}
	}
	for _, key := range samples {
		if r, fits := around(template, key, kind.Fixed); fits {
			if _, err := mapping.Cover(r); err != nil {
				return err
			}
		}
	}
	return nil
}
