package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"

	"cloud.google.com/go/bigtable"
	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/demo"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Generated cells are in one family, at one time. So are the writes to them, so rows keep their size.
const (
	family = demo.Events
	stamp  = 1_750_000_000_000_000
)

// tenant is the one that migrates, where one is enough.
const tenant = "acme"

// shape is a number of rows of random bytes for each tenant.
type shape struct{ rows, cells, cellBytes int }

// key returns the key of a tenant's row, in the order of the table.
func key(tenant string, i int) string { return demo.Key(tenant, i/demo.Periods, i%demo.Periods) }

func column(i int) string { return fmt.Sprintf("c%04d", i) }

func (s shape) of(tenants ...string) iter.Seq[row.Row] {
	return func(yield func(row.Row) bool) {
		random := rand.NewChaCha8([32]byte{})
		for i := range len(tenants) * s.rows {
			r := row.Row{Key: key(tenants[i/s.rows], i%s.rows)}
			for c := range s.cells {
				value := make([]byte, s.cellBytes)
				_, _ = random.Read(value) // it never fails
				r.Cells = append(r.Cells, row.Cell{Family: family, Qualifier: []byte(column(c)), Timestamp: stamp, Value: value})
			}
			if !yield(r) {
				return
			}
		}
	}
}

// demoRows is about n rows of the demo's data.
func demoRows(n int) iter.Seq[row.Row] {
	return demo.Data{Seed: 1, Tenants: []string{tenant}, Users: max(1, n/demo.Periods)}.Rows()
}

func manyTenants(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("t%05d", i))
	}
	return names
}

// newTable creates a table that has the demo's families, and holds rows.
func (l *lab) newTable(ctx context.Context, rows ...iter.Seq[row.Row]) (id string, err error) {
	id, families := l.name("table"), demo.Families()
	if err := l.admin.CreateTableFromConf(ctx, &bigtable.TableConf{TableID: id, ColumnFamilies: families}); err != nil {
		return "", err
	}
	batch := &stockBatch{table: l.client.Open(id)}
	for _, rows := range rows {
		for r := range rows {
			mut := bigtable.NewMutation()
			for _, c := range r.Cells {
				mut.Set(c.Family, string(c.Qualifier), bigtable.Timestamp(c.Timestamp), c.Value)
			}
			if err := batch.add(ctx, r.Key, mut, r.Size()); err != nil {
				return "", err
			}
		}
	}
	return id, batch.flush(ctx)
}

// digest sums up a table's cells in the source's terms, whatever their order.
type digest struct{ cells, sum uint64 }

func (d *digest) add(key string, c row.Cell) {
	d.cells++
	sum := uint64(c.Timestamp)
	for _, part := range []uint64{
		xxhash.Sum64String(key), xxhash.Sum64String(c.Family), xxhash.Sum64(c.Qualifier), xxhash.Sum64(c.Value),
	} {
		sum = (sum ^ sum>>31 ^ part) * 0x9e3779b97f4a7c15
	}
	d.sum += sum
}

func digestOf(ctx context.Context, table *bigtable.Table, as config.Layout) (d digest, failure error) {
	err := table.ReadRows(ctx, bigtable.InfiniteRange(""), func(r bigtable.Row) bool {
		delete(r, meta.Family)
		for family, items := range r {
			for _, item := range items {
				key := item.Row
				cells := []row.Cell{{
					Family: family, Qualifier: []byte(qualifier(family, item)), Timestamp: int64(item.Timestamp), Value: item.Value,
				}}
				switch as.Key {
				case saltedLayout.Key:
					_, key, _ = strings.Cut(key, "#")
				case packLayout.Key:
					key += qualifier(family, item)
					if cells, failure = layout.UnpackCell(nil, cells[0]); failure != nil {
						return false
					}
				}
				for _, c := range cells {
					d.add(key, c)
				}
			}
		}
		return true
	})
	return d, errors.Join(err, failure)
}
