package tenants

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/row"
)

// Resolver reads tenants from row keys. The rows of a shape without a tenant belong to [Everyone].
type Resolver struct {
	shapes   keys.Shapes
	function *function // or nil
	// fields gives, for each shape, the parts that decide the tenant.
	fields  [][]int
	whole   bool // no shape has any
	failure atomic.Pointer[error]
}

// NewResolver returns the resolver for a key template such as "{tenant}#{user}".
func NewResolver(template string) (*Resolver, error) { return ResolverOf(config.Config{Key: template}) }

// ResolverOf returns the resolver for the key or shapes of cfg, and its tenant function. An error wraps
// [config.ErrInvalid] if this program has not registered that function.
func ResolverOf(cfg config.Config) (_ *Resolver, err error) {
	var templates []string
	for _, shape := range cfg.AllShapes() {
		templates = append(templates, shape.Key)
	}
	r := &Resolver{}
	if r.shapes, err = keys.ParseShapes(templates); err != nil {
		return nil, err
	}
	var call *keys.Call
	if cfg.Tenant != "" {
		if r.function, err = newFunction(cfg.Tenant); err != nil {
			return nil, fmt.Errorf("%w: tenant: %w", config.ErrInvalid, err)
		}
		call = &r.function.call
	}
	if r.fields, err = r.shapes.TenantFields(call); err != nil {
		return nil, err
	}
	r.whole = !slices.ContainsFunc(r.fields, func(at []int) bool { return at != nil })
	return r, nil
}

// Whole reports whether the keys hold no tenant, so that the table moves as [Everyone].
func (r *Resolver) Whole() bool { return r.whole }

// Of returns the tenant of key. A key that does not fit the template has none, and stays in the
// source. Neither has one for which a registered function fails; [Resolver.Find] tells them apart.
func (r *Resolver) Of(key string) (tenant string, fits bool) {
	tenant, fits, _ = r.Find(key)
	return tenant, fits
}

// Find is [Resolver.Of] that also returns the failure of a registered function.
func (r *Resolver) Find(key string) (tenant string, fits bool, err error) {
	var v keys.Values
	shape := r.shapes.Split(key, &v)
	if shape < 0 {
		return "", false, nil
	}
	return r.tenantOf(shape, &v)
}

func (r *Resolver) tenantOf(shape int, v *keys.Values) (string, bool, error) {
	at := r.fields[shape]
	switch {
	case at == nil:
		return Everyone, true, nil
	case r.function == nil:
		return v[at[0]], true, nil
	}
	tenant, ok, err := r.function.of(v, at)
	if err != nil {
		first := err // which escapes, so it is not the result itself
		r.failure.CompareAndSwap(nil, &first)
	}
	return tenant, ok, err
}

// Err returns the first failure of a registered function, or nil. What has passed over keys for having no
// tenant must ask before it counts its work as done.
func (r *Resolver) Err() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// OfPrefix returns the one tenant that keys with this prefix can belong to, if there is just one.
// Given a key that does not fit, it returns the tenant among whose rows that key lies. So whatever
// it says of a prefix, it says of every longer one.
func (r *Resolver) OfPrefix(prefix string) (tenant string, ok bool) {
	if r.whole {
		return Everyone, true
	}
	if len(r.shapes) == 1 {
		return r.fixedIn(0, prefix)
	}
	n, shapes := r.shapes.Reach(prefix)
	for i := range r.shapes {
		if !shapes.Has(i) {
			continue
		}
		own, fixed := r.fixedIn(i, prefix[:n])
		if !fixed || (ok && own != tenant) {
			return "", false
		}
		tenant = own
		ok = true
	}
	return tenant, ok
}

// fixedIn returns the tenant of a shape's keys with that prefix, if they have just one.
func (r *Resolver) fixedIn(shape int, prefix string) (tenant string, ok bool) {
	t := r.shapes[shape]
	var v keys.Values
	for _, i := range r.fields[shape] {
		if v[i], ok = t.Fixed(prefix, t.Parts()[i].Name); !ok {
			return "", false
		}
	}
	tenant, ok, _ = r.tenantOf(shape, &v)
	return tenant, ok
}

// AllFit reports whether every key with this prefix has a tenant.
func (r *Resolver) AllFit(prefix string) bool {
	closed := slices.ContainsFunc(r.shapes, func(t *keys.Template) bool { return t.Closed(prefix) })
	if closed && r.function != nil && r.function.call.Hash == nil { // it may find no tenant for some
		_, closed = r.OfPrefix(prefix)
	}
	return closed
}

// Range returns a range that holds all of a tenant's keys. It is exact, holding no other tenant's,
// if the tenant leads the key; otherwise it is the whole table.
func (r *Resolver) Range(tenant string) (_ row.Range, exact bool) {
	ranges := row.Merge(r.appendRanges(nil, tenant))
	if len(ranges) != 1 || tenant == Everyone {
		return row.Range{}, false
	}
	if owner, single := r.OfPrefix(ranges[0].CommonPrefix()); !single || owner != tenant {
		return row.Range{}, false
	}
	return ranges[0], true
}

// Ranges returns the part of the table that holds the keys of tenants, as [row.Merge] leaves it.
func (r *Resolver) Ranges(tenants []string) []row.Range {
	ranges := make([]row.Range, 0, len(tenants))
	for _, tenant := range tenants {
		ranges = r.appendRanges(ranges, tenant)
	}
	return row.Merge(ranges)
}

func (r *Resolver) appendRanges(ranges []row.Range, tenant string) []row.Range {
	if tenant == Everyone || r.Check(tenant) != nil {
		return append(ranges, row.Range{})
	}
	for i, t := range r.shapes {
		prefix, leads := t.PrefixFor(keys.Tenant, tenant)
		switch {
		case r.fields[i] == nil:
		case leads:
			ranges = append(ranges, row.Prefix(prefix))
		default:
			ranges = append(ranges, r.rangeOfShape(t))
		}
	}
	return ranges
}

// Mixed returns the part of [Resolver.Ranges] that is the same for every tenant, as their rows lie among each other
// there. It is empty if the tenant leads each key that has one.
func (r *Resolver) Mixed() (ranges []row.Range) {
	if r.whole {
		return []row.Range{{}}
	}
	for i, t := range r.shapes {
		leads := t.Index(keys.Tenant) == 0 && !t.Parts()[0].Open()
		if r.fields[i] != nil && !leads {
			ranges = append(ranges, r.rangeOfShape(t))
		}
	}
	return row.Merge(ranges)
}

func (r *Resolver) rangeOfShape(t *keys.Template) row.Range {
	if len(r.shapes) == 1 {
		return row.Range{}
	}
	return row.Prefix(t.Lead())
}

// Check returns an error if no key could belong to a tenant of that name.
func (r *Resolver) Check(tenant string) (err error) {
	switch {
	case tenant == Everyone:
		return nil
	case r.whole:
		return fmt.Errorf("tenant %q: the key template has no {tenant}, so the table moves as a whole: name '*'", tenant)
	case r.function != nil:
		err = r.function.check(tenant)
	default:
		err = r.checkField(tenant)
	}
	if err != nil {
		return fmt.Errorf("tenant %q: %w", tenant, err)
	}
	return nil
}

func (r *Resolver) checkField(tenant string) (first error) {
	for _, t := range r.shapes {
		if !t.HasField(keys.Tenant) {
			continue
		}
		err := t.CheckValue(keys.Tenant, tenant)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// Known lists the tenants of a hash, which are known without a look at the table. For any other it returns none.
func (r *Resolver) Known() []string {
	if r.function == nil || r.function.call.Hash == nil {
		return nil
	}
	return slices.Clone(r.function.call.Hash.Salts)
}

// Head returns a template that tells where in every key its {tenant} stands. It is "" if shapes differ in that.
func (r *Resolver) Head() string { return r.shapes.Head() }

// Fingerprint identifies the templates and the function, with its version. It is printable ASCII, and the same for
// equivalent specs. For one template and no function it is that template.
func (r *Resolver) Fingerprint() string {
	if r.function == nil {
		return r.shapes.String()
	}
	return r.shapes.String() + " by " + r.function.String()
}
