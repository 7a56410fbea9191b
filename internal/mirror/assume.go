package mirror

import "github.com/btmigrate/btmigrate/row"

// Assume takes the source to have this schema, in place of [Mirror.Load], so that rows can be
// encoded before the migration has a log.
func (m *Mirror) Assume(source row.Schema) error { return m.setSchema(source, nil) }
