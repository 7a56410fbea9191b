package bt

import (
	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
)

// A table whose families are renamed is translated here, where requests leave and replies arrive. So everything
// above speaks the application's names.

// WithNames returns the same table, which stores its families as names says. Its scans, writes and batches take and
// return the application's names. [Table.Relay] and [Table.Conn] do not.
func (t *Table) WithNames(names *rename.Families) *Table {
	if names == nil && t.names == nil {
		return t
	}
	renamed := *t
	renamed.names = names
	return &renamed
}

// stored returns w as a renamed table takes it.
func (w Write) stored(names *rename.Families) Write {
	w.Mutations = names.Mutations(w.Mutations)
	w.Else = names.Mutations(w.Else)
	w.Predicate = names.Filter(w.Predicate)
	w.Rules = names.Rules(w.Rules)
	return w
}

// AsStored returns the same admin, on the same connection, for the names that Bigtable has.
func (a *TableAdmin) AsStored() *TableAdmin {
	stored := *a
	stored.names = nil
	return &stored
}

// ShowFamilies gives the families of a table that has been described the application's names, in place.
func ShowFamilies(table *adminpb.Table, names *rename.Families) {
	if names == nil {
		return
	}
	shown := make(map[string]*adminpb.ColumnFamily, len(table.ColumnFamilies))
	for name, family := range table.ColumnFamilies {
		shown[names.Shown(name)] = family
	}
	table.ColumnFamilies = shown
}
