package emulator_test

import (
	"testing"

	"cloud.google.com/go/bigtable"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/emulator"
)

func BenchmarkStartInMemory(b *testing.B) {
	for b.Loop() {
		server, err := emulator.Start(emulator.Options{InMemory: true})
		if err != nil {
			b.Fatal(err)
		}
		server.Close()
	}
}

func BenchmarkTable(b *testing.B) {
	const rows = 100_000
	f := inMemory(b)
	f.fill(rows, 1000)
	run := func(name string, op func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := op(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	write := setRequest(rowKey(rows/2), string(make([]byte, 1000)))
	run("MutateRow", func() error { return errOf(f.raw.MutateRow(f.ctx, write)) })
	first := &btpb.ReadRowsRequest{TableName: tableName, RowsLimit: 1}
	run("ReadFirstRow", func() error { return errOf(drain(f.raw.ReadRows(f.ctx, first))) })
	run("ScanAll", func() error { return f.table.ReadRows(f.ctx, nil, func(bigtable.Row) bool { return true }) })
	run("OverwriteAll", func() error { f.fill(rows, 1000); return nil })
}

func BenchmarkRowOf10000Columns(b *testing.B) {
	f := inMemory(b)
	m := bigtable.NewMutation()
	m.DeleteRow()
	for i := range 10_000 {
		m.Set("a", rowKey(i), 0, nil)
	}
	for b.Loop() {
		f.ok(f.table.Apply(f.ctx, "k", m))
	}
}
