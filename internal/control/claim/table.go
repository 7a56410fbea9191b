package claim

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// createTable creates the table of claims in the source's instance, unless it exists.
func (c Claims) createTable(ctx context.Context) error {
	schema := row.Schema{Families: []row.Family{{Name: log.MadeFamily}, {Name: family}}}
	return c.admin(ctx, beside(c.Config.Source), func(a *bt.TableAdmin) error { return a.Create(ctx, schema, nil) })
}

// RemoveTable deletes the table of claims if it is empty, an init is known to have created it, and nobody has
// protected it since.
func (c Claims) RemoveTable(ctx context.Context) error {
	return unlessAbsent(c.admin(ctx, beside(c.Config.Source), func(a *bt.TableAdmin) error {
		table, err := a.Describe(ctx)
		if err != nil || table.ColumnFamilies[log.MadeFamily] == nil || table.DeletionProtection {
			return err
		}
		var first string
		err = c.with(ctx, c.Config.Source, func(ctx context.Context, claims *bt.Table) (err error) {
			first, err = claims.FirstFamily(ctx, row.Range{}, bt.ReadOptions{})
			return err
		})
		if err != nil || first != "" {
			return err
		}
		return a.Delete(ctx)
	}))
}
