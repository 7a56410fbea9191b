package testbed

import (
	"encoding/binary"
	"errors"
	"strings"

	"cloud.google.com/go/bigtable"
)

// ControlSums is the control table's aggregate family, whose cells cannot be set.
const ControlSums = "s"

// Backup copies a table's rows as they are now. Calling restore makes the table hold just those again.
func (b *Bed) Backup(id string) (restore func()) {
	b.T.Helper()
	var keys []string
	var muts []*bigtable.Mutation
	b.Must(b.Table(id).ReadRows(b.Ctx, bigtable.InfiniteRange(""), func(r bigtable.Row) bool {
		mut := bigtable.NewMutation()
		for family, cells := range r {
			for _, c := range cells {
				column := strings.TrimPrefix(c.Column, family+":")
				if id == Control && family == ControlSums {
					mut.AddIntToCell(family, column, c.Timestamp, int64(binary.BigEndian.Uint64(c.Value)))
				} else {
					mut.Set(family, column, c.Timestamp, c.Value)
				}
			}
		}
		keys = append(keys, r.Key())
		muts = append(muts, mut)
		return true
	}))
	return func() {
		b.T.Helper()
		b.Must(b.Admin.DropAllRows(b.Ctx, id))
		errs, err := b.Table(id).ApplyBulk(b.Ctx, keys, muts)
		b.Must(errors.Join(append(errs, err)...))
	}
}

// DeleteTable deletes a table, even one that is protected.
func (b *Bed) DeleteTable(id string) {
	b.T.Helper()
	b.Must(b.Admin.UpdateTableWithDeletionProtection(b.Ctx, id, bigtable.Unprotected))
	b.Must(b.Admin.DeleteTable(b.Ctx, id))
}
