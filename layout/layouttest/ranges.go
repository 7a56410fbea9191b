package layouttest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// probes is how many of the keys ranges are made from. Each range is checked against all the rows.
const probes = 32

func (c *checker) checkRanges(required []row.Range) error {
	inTarget := slices.SortedFunc(slices.Values(c.placed), func(a, b placement) int {
		return cmp.Or(cmp.Compare(a.slot.Row, b.slot.Row), cmp.Compare(a.slot.Column, b.slot.Column))
	})
	for i, r := range slices.Concat(required, c.someRanges()) {
		err := c.checkRange(r, inTarget)
		if errors.Is(err, layout.ErrUnordered) && i >= len(required) {
			continue
		}
		if err != nil {
			return fmt.Errorf("the range from %.200q to %.200q: %w", r.Start, r.End, err)
		}
	}
	return nil
}

// checkRange checks each part of the layout on its own, as that is how it is read.
func (c *checker) checkRange(r row.Range, inTarget []placement) error {
	for _, part := range c.layout.Parts() {
		cover, err := part.Cover(r)
		if err != nil {
			return err
		}
		others := func(p placement) bool { return c.layout.Of(p.key) != part }
		if err := checkCover(r, cover, slices.DeleteFunc(slices.Clone(inTarget), others)); err != nil {
			return err
		}
	}
	return nil
}

// someRanges returns the whole table, the prefixes of some keys, and the ranges between those keys.
func (c *checker) someRanges() []row.Range {
	ranges, previous := []row.Range{{}}, ""
	for i := 0; i < len(c.placed); i += 1 + len(c.placed)/probes {
		key := c.placed[i].key
		for n := range min(len(key), 256) {
			ranges = append(ranges, row.Prefix(key[:n+1]))
		}
		ranges = append(ranges, row.Range{Start: key}, row.Range{End: key}, row.Range{Start: previous, End: key + "\x00"})
		previous = key
	}
	return ranges
}

// checkCover reads the cover as the proxy would. inTarget is in the target's order.
func checkCover(r row.Range, cover []row.Range, inTarget []placement) error {
	last := make([]string, len(cover))
	for _, p := range inTarget {
		if !r.Contains(p.key) {
			continue
		}
		at := slices.IndexFunc(cover, func(part row.Range) bool { return part.Contains(p.slot.Row) })
		if at < 0 {
			return fmt.Errorf("the layout's Cover misses row %q, which is stored in %q", p.key, p.slot.Row)
		}
		if p.key < last[at] {
			return fmt.Errorf("the layout's Cover yields row %q before %q", last[at], p.key)
		}
		last[at] = p.key
	}
	return nil
}
