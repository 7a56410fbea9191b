package tenants

import (
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/row"
)

const tenantField = "tenant"

// Resolver reads tenants from row keys.
type Resolver struct {
	template *keys.Template
	whole    bool // the keys hold no tenant
}

// NewResolver returns the resolver for a key template such as "{tenant}#{user}".
func NewResolver(template string) (*Resolver, error) {
	t, err := keys.Parse(template)
	if err != nil {
		return nil, err
	}
	return &Resolver{template: t, whole: !t.HasField(tenantField)}, nil
}

// Whole reports whether the keys hold no tenant, so that the table moves as [Everyone].
func (r *Resolver) Whole() bool { return r.whole }

// Of returns the tenant of key. A key that does not fit the template has none, and stays in the
// source.
func (r *Resolver) Of(key string) (tenant string, fits bool) {
	tenant, fits = r.template.Field(key, tenantField)
	if fits && r.whole {
		tenant = Everyone
	}
	return tenant, fits
}

// OfPrefix returns the one tenant that keys with this prefix can belong to, if there is just one.
// Given a key that does not fit, it returns the tenant among whose rows that key lies.
func (r *Resolver) OfPrefix(prefix string) (tenant string, ok bool) {
	if r.whole {
		return Everyone, true
	}
	return r.template.Fixed(prefix, tenantField)
}

// AllFit reports whether every key with this prefix fits the template.
func (r *Resolver) AllFit(prefix string) bool { return r.template.Closed(prefix) }

// Range returns a range that holds all of a tenant's keys. It is exact, holding no other tenant's,
// if the tenant leads the key; otherwise it is the whole table.
func (r *Resolver) Range(tenant string) (keys row.Range, exact bool) {
	if prefix, ok := r.template.PrefixFor(tenantField, tenant); ok && tenant != Everyone {
		return row.Prefix(prefix), true
	}
	return row.Range{}, false
}

// Ranges returns the part of the table that holds the keys of tenants, as [row.Merge] leaves it.
func (r *Resolver) Ranges(tenants []string) []row.Range {
	ranges := make([]row.Range, len(tenants))
	for i, tenant := range tenants {
		ranges[i], _ = r.Range(tenant)
	}
	return row.Merge(ranges)
}

// Check returns an error if no key could belong to a tenant of that name.
func (r *Resolver) Check(tenant string) error {
	switch {
	case tenant == Everyone:
		return nil
	case r.whole:
		return fmt.Errorf("tenant %q: the key template has no {tenant}, so the table moves as a whole: name '*'", tenant)
	}
	if err := r.template.CheckValue(tenantField, tenant); err != nil {
		return fmt.Errorf("tenant %q: %w", tenant, err)
	}
	return nil
}
