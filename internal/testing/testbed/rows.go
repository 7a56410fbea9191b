package testbed

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable"
)

// Table is what both a direct table and an [App] can do.
type Table interface{ bigtable.TableAPI }

// Set writes value to the column d:c of a row, at timestamp 1000.
func (b *Bed) Set(table Table, key, value string) {
	b.T.Helper()
	b.Must(table.Apply(b.Ctx, key, SetValue(value)))
}

// SetValue is the mutation that [Bed.Set] applies.
func SetValue(value string) *bigtable.Mutation {
	mut := bigtable.NewMutation()
	mut.Set("d", "c", 1000, []byte(value))
	return mut
}

// Delete deletes a row.
func (b *Bed) Delete(table Table, key string) {
	b.T.Helper()
	mut := bigtable.NewMutation()
	mut.DeleteRow()
	b.Must(table.Apply(b.Ctx, key, mut))
}

// Get returns the value of a row's first cell in family d, or "" if there is none.
func (b *Bed) Get(table Table, key string) string {
	b.T.Helper()
	r, err := table.ReadRow(b.Ctx, key)
	b.Must(err)
	if len(r["d"]) == 0 {
		return ""
	}
	return string(r["d"][0].Value)
}

// Fill writes users x periods rows for each tenant straight into the source, each holding its own
// key, and returns the keys.
func (b *Bed) Fill(users, periods int, tenants ...string) (keys []string) {
	b.T.Helper()
	var muts []*bigtable.Mutation
	for _, tenant := range tenants {
		for user := range users {
			for period := range periods {
				key := fmt.Sprintf("%s#u%04d#p%02d", tenant, user, period)
				keys = append(keys, key)
				muts = append(muts, SetValue(key))
			}
		}
	}
	errs, err := b.Table(Source).ApplyBulk(b.Ctx, keys, muts)
	b.Must(err)
	for _, err := range errs {
		b.Must(err)
	}
	return keys
}

// Dump reads rows, and returns a line for each as [Format] does.
func (b *Bed) Dump(table Table, rows bigtable.RowSet, opts ...bigtable.ReadOption) (lines []string) {
	b.T.Helper()
	b.Must(table.ReadRows(b.Ctx, rows, func(r bigtable.Row) bool {
		lines = append(lines, Format(r))
		return true
	}, opts...))
	return lines
}

// Format returns a row's key and cells as one line.
func Format(r bigtable.Row) string {
	var line strings.Builder
	fmt.Fprintf(&line, "%q", r.Key())
	for _, family := range slices.Sorted(maps.Keys(r)) {
		for _, c := range r[family] {
			fmt.Fprintf(&line, " %q@%d=%q", c.Column, c.Timestamp, c.Value)
			if len(c.Labels) > 0 {
				fmt.Fprint(&line, c.Labels)
			}
		}
	}
	return line.String()
}
