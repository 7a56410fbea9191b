package protocol

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
)

// SourceKeys visits the key of each row that the source stores in a range, in no set order. That includes rows which
// reads no longer show, and leaves out the marker of an earlier migration.
func (m *Migration) SourceKeys(ctx context.Context, keys row.Range, visit func(key string) error) error {
	if m.source == nil {
		read := bt.Read{Ranges: []row.Range{keys}, Filter: tables.FirstDataCell, ReadOptions: m.Tables.Patient()}
		return m.Tables.Source.Each(ctx, read, func(found row.Row) error { return visit(found.Key) })
	}
	source, err := m.source.Table(ctx)
	if err != nil {
		return err
	}
	return source.Reader.Keys(ctx, keys, func(key string) error {
		if tenant, fits := source.Mapper.Tenants.Of(key); fits && source.State.Of(tenant).Skipped {
			return nil
		}
		return visit(key)
	})
}

// SourceIsTranslated reports whether the source is a finished table that is read through its layout.
func (m *Migration) SourceIsTranslated() bool { return m.source != nil }
