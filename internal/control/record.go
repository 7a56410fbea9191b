package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// Columns of a record.
const (
	versionColumn = "id"
	valueColumn   = "value"
)

// ErrConflict means that somebody else changed a record, or appended to the log, first.
var ErrConflict = errors.New("changed by another process")

// Record is a value that is changed only by compare-and-set. Leases are built on it.
type Record struct {
	Key   string
	Value []byte
	// Version is never used twice. It is empty for a record that does not exist.
	Version string
}

func recordOf(r row.Row) Record {
	rec := Record{Key: r.Key}
	for _, c := range r.Cells {
		switch string(c.Qualifier) {
		case versionColumn:
			rec.Version = string(c.Value)
		case valueColumn:
			rec.Value = c.Value
		}
	}
	return rec
}

var versionOnly = bt.Column(recordFamily, versionColumn)

// Get reads a record, retrying transient errors.
func (c *Control) Get(ctx context.Context, key string) (Record, error) {
	r, err := bt.Retry(ctx, c.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) (row.Row, error) {
		return c.table.Row(ctx, key, nil)
	})
	if err != nil {
		return Record{}, fmt.Errorf("read %s from the control table: %w", key, err)
	}
	return recordOf(r), nil
}

// Each visits the records whose keys start with prefix, in order. The visitor may keep them.
func (c *Control) Each(ctx context.Context, prefix string, visit func(Record) error) error {
	return c.table.Each(ctx, c.read(row.Prefix(prefix), nil), func(r row.Row) error { return visit(recordOf(r)) })
}

// read is a scan of the control table that retries and whose bytes may be kept.
func (c *Control) read(keys row.Range, filter *pb.RowFilter) bt.Read {
	return bt.Read{
		Ranges: []row.Range{keys}, Filter: filter,
		ReadOptions: bt.ReadOptions{Keep: true, Retry: true, Stall: c.cfg.LiveTiming().WriteTimeout},
	}
}

// Swap replaces old by value, or creates the record if old has no version. It fails with
// [ErrConflict] if the record is no longer old, which it may also be because this very write landed
// and was then replaced. After any other error the write may yet land.
func (c *Control) Swap(ctx context.Context, old Record, value []byte) (Record, error) {
	next := Record{Key: old.Key, Value: value, Version: rand.Text()}
	muts := []*pb.Mutation{
		bt.Set(recordFamily, []byte(versionColumn), 0, []byte(next.Version)),
		bt.Set(recordFamily, []byte(valueColumn), 0, value),
	}
	write := bt.Write{Kind: bt.Conditional, Key: old.Key, Predicate: versionOnly, Else: muts}
	if old.Version != "" {
		write.Predicate = bt.Chain(versionOnly, bt.ValueIs([]byte(old.Version)))
		write.Mutations = muts
		write.Else = nil
	}
	unsure := false // an earlier attempt may have landed
	err := c.retry(ctx, func(ctx context.Context) error {
		res := c.table.Apply(ctx, write)
		if res.Err != nil {
			unsure = true
			return res.Err
		}
		if res.Matched == (old.Version != "") {
			return nil
		}
		if unsure {
			if r, err := c.table.Row(ctx, old.Key, versionOnly); err != nil || recordOf(r).Version == next.Version {
				return err
			}
		}
		return ErrConflict
	})
	if err != nil {
		return Record{}, fmt.Errorf("write %s to the control table: %w", old.Key, err)
	}
	return next, nil
}

// Delete removes rows of the control table, whatever they hold.
func (c *Control) Delete(ctx context.Context, keys ...string) error {
	const perRequest = 1000
	for len(keys) > 0 {
		writes := make([]bt.Write, min(len(keys), perRequest))
		for i := range writes {
			writes[i] = bt.Write{Key: keys[i], Mutations: []*pb.Mutation{bt.DeleteRow()}}
		}
		err := c.retry(ctx, func(ctx context.Context) error {
			for _, res := range c.table.ApplyAll(ctx, writes) {
				if res.Err != nil {
					return res.Err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("delete from the control table: %w", err)
		}
		keys = keys[len(writes):]
	}
	return nil
}
