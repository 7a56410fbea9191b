package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/layout"
)

// Shape is one of several kinds of row in a table.
type Shape struct {
	// Key is the template of these rows' keys in the source.
	Key string `yaml:"key"`
	// Layout says how they are stored in the target.
	Layout Layout `yaml:"layout"`
}

// AllShapes returns the table's shapes with their defaults filled in: Shapes, or else the one of Key and Layout.
func (c Config) AllShapes() []Shape {
	shapes := append([]Shape(nil), c.Shapes...)
	if len(shapes) == 0 {
		shapes = []Shape{{Key: c.Key, Layout: c.Layout}}
	}
	for i := range shapes {
		l := &shapes[i].Layout
		fill(&l.Kind, "copy")
		if l.Kind == "copy" {
			fill(&l.Key, shapes[i].Key)
		}
	}
	return shapes
}

// KeyText returns the key template, or those of the shapes, for a message.
func (c Config) KeyText() string { return strings.Join(c.templates(), keys.Or) }

func (c Config) templates() (templates []string) {
	for _, shape := range c.AllShapes() {
		templates = append(templates, shape.Key)
	}
	return templates
}

// LayoutKind returns the kind of the layout, or "shapes" if there are several.
func (c Config) LayoutKind() string {
	if len(c.Shapes) > 1 {
		return "shapes"
	}
	return c.AllShapes()[0].Layout.Kind
}

// resolveShapes fills in the layouts and checks them. A list of one shape becomes Key and Layout.
func (c *Config) resolveShapes() error {
	listed := len(c.Shapes) > 0
	if listed && (c.Key != "" || c.Layout.Kind != "" || c.Layout.Key != "" || len(c.Layout.Options) > 0) {
		return problemf("shapes", "takes the place of `key` and `layout`: give those in each shape, and not beside the list")
	}
	shapes := c.AllShapes()
	for i, shape := range shapes {
		path := ""
		if listed {
			path = fmt.Sprintf("shapes[%d].", i)
		}
		if err := shape.validate(path); err != nil {
			return err
		}
	}
	if _, err := c.Mapping(); err != nil {
		return err
	}
	c.Shapes = shapes
	if len(shapes) == 1 {
		c.Key = shapes[0].Key
		c.Layout = shapes[0].Layout
		c.Shapes = nil
	}
	return c.validateTenant()
}

func (s Shape) validate(path string) error {
	if s.Key == "" {
		return problemf(path+"key", `is required: give the source's row key as a template in quotes, `+
			`such as "{tenant}#{rest}", or "{row}" to move the table as a whole`)
	}
	t, err := keys.Parse(s.Key)
	if err == nil {
		err = t.CheckSource()
	}
	if err != nil {
		return &problem{path: path + "key", err: err}
	}
	if _, err := keys.Parse(cmp.Or(s.Layout.Key, s.Key)); err != nil {
		return &problem{path: path + "layout.key", err: err}
	}
	return nil
}

func (c Config) validateTenant() error {
	if c.Tenant == "" {
		return nil
	}
	call, err := keys.ParseCall(c.Tenant)
	if err != nil {
		return &problem{path: "tenant", err: err}
	}
	shapes, err := keys.ParseShapes(c.templates())
	if err != nil {
		return err
	}
	fields, err := shapes.TenantFields(&call)
	if err != nil {
		return &problem{path: "tenant", err: err}
	}
	for i, shape := range c.AllShapes() {
		target, err := keys.Parse(cmp.Or(shape.Layout.Key, shape.Key))
		if err != nil {
			return err
		}
		for _, field := range call.Fields {
			if fields[i] != nil && !target.HasField(field) {
				return problemf("tenant", "the target key %s drops {%s}, so one target row would hold rows of several "+
					"tenants: keep that field, or take the tenant from the fields that are kept", target, field)
			}
		}
	}
	return nil
}

func (s Shape) spec() layout.Spec {
	return layout.Spec{Kind: s.Layout.Kind, SourceKey: s.Key, TargetKey: s.Layout.Key, Options: s.Layout.Options}
}

// Mapping builds the layout that c describes, at the version that a new migration gets.
func (c Config) Mapping() (*layout.Mapping, error) {
	var specs []layout.Spec
	for _, shape := range c.AllShapes() {
		specs = append(specs, shape.spec())
	}
	if len(specs) > 1 {
		m, err := layout.NewShapes(specs)
		if err != nil {
			return nil, &problem{path: "shapes", err: err}
		}
		return m, nil
	}
	m, err := layout.New(specs[0])
	if err != nil {
		return nil, &problem{path: "layout", err: err}
	}
	return m.Newest(), nil
}
