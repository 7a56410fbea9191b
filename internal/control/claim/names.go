package claim

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// A target that ends up as a plain table keeps no marker, so only the claim says what it was once called.

// Conclude records in the migration's claim that the target has taken over from the source, and from the names
// that the source had before.
func (c Claims) Conclude(ctx context.Context, formerly []string) error {
	own := c.Own()
	own.Names = strings.Join(append(slices.Clone(formerly), c.Config.Source.Name()), " ")
	value, err := json.Marshal(own)
	if err != nil {
		return err
	}
	return unlessAbsent(c.write(ctx, c.Config.Source, bt.Set(family, []byte(own.Target()), 0, value)))
}

// OwnNames returns the names that the migration's target has taken over, oldest first.
func (c Claims) OwnNames(ctx context.Context) ([]string, error) {
	claims, err := c.read(ctx, c.Config.Source)
	for _, claim := range claims {
		if claim.Target() == c.Config.Target.Name() {
			return strings.Fields(claim.Names), err
		}
	}
	return nil, err
}

// NamesOf returns the names that a table has taken over from others in its instance, oldest first.
func (c Claims) NamesOf(ctx context.Context, t config.Table) (names []string, err error) {
	err = c.with(ctx, t, func(ctx context.Context, table *bt.Table) error {
		return table.Each(ctx, bt.Read{Ranges: []row.Range{{}}}, func(r row.Row) error {
			for _, cell := range r.Cells {
				var claim Claim
				if string(cell.Qualifier) != t.Name() {
					continue
				}
				if err := versioned.Unmarshal(cell.Value, &claim, &claim.Format, format); err != nil {
					return err
				}
				if claim.Names != "" {
					names = strings.Fields(claim.Names)
				}
			}
			return nil
		})
	})
	return names, unlessAbsent(err)
}
