package layouttest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Check returns the first way in which the layout fails the sample rows, or nil. It checks that:
//
//   - every row has a slot of its own, which leads back to its key;
//   - no target row holds two tenants;
//   - what is stored fits the target's schema, and decodes to the row without its excluded cells;
//   - neither Encode nor Decode changes the cells that it is given;
//   - the fixture's ranges can be served, and these and many others yield their rows in order.
func (f Fixture) Check() error {
	s, err := f.open(context.Background())
	if err != nil {
		return err
	}
	s.server.Close()
	c, err := newChecker(s)
	if err != nil {
		return err
	}
	for _, r := range s.rows {
		if err := c.checkRow(r); err != nil {
			return fmt.Errorf("row %q: %w", r.Key, err)
		}
	}
	if len(c.placed) == 0 {
		return errors.New("the fixture has no row that would be migrated, so there is nothing to check")
	}
	return c.checkRanges(f.Ranges)
}

type checker struct {
	layout  *layout.Mapping
	rules   *exclude.Rules
	tenants *tenants.Resolver
	source  row.Schema
	target  row.Schema

	placed []placement       // in the order of their keys
	owners map[string]string // the tenant of each target row
}

type placement struct {
	key  string
	slot layout.Slot
}

func newChecker(s *sandbox) (_ *checker, err error) {
	c := &checker{source: s.schema, owners: map[string]string{}}
	if c.layout, err = s.cfg.Mapping(); err != nil {
		return nil, err
	}
	if c.rules, err = exclude.New(s.cfg.Exclude.Spec()); err != nil {
		return nil, err
	}
	if c.tenants, err = tenants.ResolverOf(s.cfg); err != nil {
		return nil, err
	}
	c.target, err = c.layout.Schema(c.rules.Schema(s.schema))
	return c, err
}

func (c *checker) checkRow(r row.Row) error {
	if err := fits(r.Cells, c.source); err != nil {
		return fmt.Errorf("the source could not hold it: %w", err)
	}
	r.Cells = c.rules.Keep(nil, r)
	if len(r.Cells) == 0 {
		return nil
	}
	slot, err := c.place(r.Key)
	if err != nil {
		return err
	}
	given := r.Clone()
	stored, err := c.layout.Encode(nil, slot, given)
	if err != nil {
		return err
	}
	if !row.Equal(given.Cells, r.Cells) {
		return errors.New("the layout's Encode changed the cells that it was given")
	}
	if err := fits(stored, c.target); err != nil {
		return fmt.Errorf("the target cannot hold what Encode returns: %w", err)
	}
	row.Sort(stored)
	return c.checkDecode(r, stored)
}

// place locates a key. The mapping has checked that the slot leads back to it, so no two share one.
func (c *checker) place(key string) (layout.Slot, error) {
	tenant, ok := c.tenants.Of(key)
	if !ok {
		return layout.Slot{},
			errors.New("it does not fit the key template, so it would stay in the source and keep the migration from finishing")
	}
	if n := len(c.placed); n > 0 && c.placed[n-1].key == key {
		return layout.Slot{}, errors.New("it is in the fixture twice")
	}
	slot, err := c.layout.Locate(key)
	if err != nil {
		return slot, err
	}
	if other, taken := c.owners[slot.Row]; taken && other != tenant {
		return slot, fmt.Errorf("target row %q would hold both tenant %q and tenant %q", slot.Row, other, tenant)
	}
	c.owners[slot.Row] = tenant
	c.placed = append(c.placed, placement{key, slot})
	return slot, nil
}

func (c *checker) checkDecode(source row.Row, stored []row.Cell) error {
	given := row.Row{Cells: stored}.Clone().Cells
	decoded, err := c.layout.Decode(nil, source.Key, given)
	if err != nil {
		return err
	}
	if !row.Equal(given, stored) {
		return errors.New("the layout's Decode changed the cells that it was given")
	}
	for i := range max(len(source.Cells), len(decoded)) {
		if want, got := at(source.Cells, i), at(decoded, i); !c.layout.Of(source.Key).Equal(want, got) {
			return fmt.Errorf("it does not come back as it went in: wrote %s, read %s", show(want), show(got))
		}
	}
	return nil
}

// at returns the cell at i, or none.
func at(cells []row.Cell, i int) []row.Cell { return cells[min(i, len(cells)):min(i+1, len(cells))] }

func show(cells []row.Cell) string {
	if len(cells) == 0 {
		return "no cell"
	}
	c := cells[0]
	return fmt.Sprintf("%s:%q@%d=%.200q", c.Family, c.Qualifier, c.Timestamp, c.Value)
}

func fits(cells []row.Cell, schema row.Schema) error {
	for _, c := range cells {
		if !slices.ContainsFunc(schema.Families, func(f row.Family) bool { return f.Name == c.Family }) {
			return fmt.Errorf("it has no family %q", c.Family)
		}
		if c.Timestamp%1000 != 0 && !schema.Micros {
			return fmt.Errorf("timestamp %d is not a whole millisecond", c.Timestamp)
		}
	}
	return nil
}
