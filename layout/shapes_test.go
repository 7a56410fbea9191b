package layout_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// shapes returns a table of random shapes, and some keys of each.
func (g generator) shapes() (cfg config.Config, all []string) {
	for range 2 + g.IntN(2) {
		fields := pick(g, []string{"tenant", "b"}, []string{"tenant", "b", "c"}, []string{"b", "tenant"}, []string{"b"})
		shape := config.Shape{Key: g.template(fields)}
		template, _ := keys.Parse(shape.Key)
		switch first := template.Parts()[0]; g.IntN(4) {
		case 0:
			shape.Layout = config.Layout{Kind: "pack", Key: g.template(fields[:1])}
		case 1:
			shape.Layout.Key = pick(g, "x", "$") + "{hash(" + first.Name + ")%2}" + shape.Key
		}
		cfg.Shapes = append(cfg.Shapes, shape)
		all = append(all, g.keys(template)...)
	}
	slices.Sort(all)
	return cfg, slices.Compact(all)
}

func TestRandomShapesKeepApartAndInOrder(t *testing.T) {
	accepted := 0
	for seed := range uint64(600) {
		g := generator{rand.New(rand.NewPCG(seed, 16))}
		cfg, all := g.shapes()
		m, err := cfg.Mapping()
		if err != nil || len(all) == 0 {
			continue
		}
		accepted++
		resolver, err := tenants.ResolverOf(cfg)
		if err != nil {
			t.Fatal(err)
		}
		table, err := place(m, all)
		for range 20 {
			r := g.sourceRange(all)
			err = errors.Join(err, checkParts(m, table, r), checkTenants(resolver, all, r))
		}
		if err != nil {
			t.Fatalf("%q: %v", cfg.Shapes, err)
		}
	}
	if accepted < 100 {
		t.Errorf("only %d tables were accepted", accepted)
	}
}

func checkParts(m *layout.Mapping, table []placed, r row.Range) error {
	for i, part := range m.Parts() {
		own := slices.DeleteFunc(slices.Clone(table), func(p placed) bool { return m.PartOf(p.key) != i })
		if j := slices.IndexFunc(own, func(p placed) bool { return m.PartOfRow(p.Row) != i }); j >= 0 {
			return fmt.Errorf("row %q leads to another shape", own[j].Row)
		}
		cover, err := part.Cover(r)
		if err == nil {
			err = checkCover(part, own, r, cover, false)
		}
		if err != nil && !errors.Is(err, layout.ErrUnordered) {
			return fmt.Errorf("range %q: %w", r, err)
		}
	}
	return nil
}

// checkTenants checks what the resolver says of a range against what it says of the keys in it, strays included.
func checkTenants(resolver *tenants.Resolver, all []string, r row.Range) error {
	prefix := r.CommonPrefix()
	only, single := resolver.OfPrefix(prefix)
	for _, key := range append(slices.Clone(all), prefix, prefix+"#", prefix+"zz") {
		if !r.Contains(key) {
			continue
		}
		tenant, fits := resolver.Of(key)
		if !fits {
			tenant, _ = resolver.OfPrefix(key)
		}
		switch {
		case single && tenant != only:
			return fmt.Errorf("prefix %q is tenant %q's, and key %q is %q's", prefix, only, key, tenant)
		case !fits && resolver.AllFit(prefix):
			return fmt.Errorf("key %q does not fit, and all under %q should", key, prefix)
		case (fits || single) && !row.Covers(resolver.Ranges([]string{tenant}), key):
			return fmt.Errorf("key %q lies outside the ranges of tenant %q", key, tenant)
		}
	}
	return nil
}
