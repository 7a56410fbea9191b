package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"cloud.google.com/go/bigtable"
	"golang.org/x/sync/errgroup"
)

// The jobs as one would write them on the stock client. They use nothing of btmigrate's, keep no
// checkpoints, and are right only while nothing writes to the source.

const (
	stockWorkers    = 8 // as many as btmigrate's default
	stockBatchRows  = 500
	stockBatchBytes = 16 << 20 // so that large rows stay within a request's limit
	// firstKey passes over the row with which btmigrate marks its target.
	firstKey = "\x01"
)

func qualifier(family string, item bigtable.ReadItem) string { return item.Column[len(family)+1:] }

// inParallel cuts a table at its sampled keys, each moved back by align, into a shard for each worker.
func inParallel(ctx context.Context, table *bigtable.Table, align func(
	string,
) string, work func(context.Context, bigtable.RowRange) error) error {
	samples, err := table.SampleRowKeys(ctx)
	if err != nil {
		return err
	}
	bounds := []string{firstKey}
	for i := 1; i < stockWorkers && len(samples) > 0; i++ {
		bounds = append(bounds, align(samples[i*len(samples)/stockWorkers]))
	}
	bounds = append(slices.Compact(bounds), "")
	group, ctx := errgroup.WithContext(ctx)
	for i := range len(bounds) - 1 {
		group.Go(func() error { return work(ctx, bigtable.NewRange(bounds[i], bounds[i+1])) })
	}
	return group.Wait()
}

func unaligned(key string) string { return key }

func eachRow(
	ctx context.Context, table *bigtable.Table, keys bigtable.RowSet, visit func(bigtable.Row) error,
) (failure error) {
	err := table.ReadRows(ctx, keys, func(r bigtable.Row) bool {
		failure = visit(r)
		return failure == nil
	})
	return cmp.Or(failure, err)
}

type stockBatch struct {
	table *bigtable.Table
	keys  []string
	muts  []*bigtable.Mutation
	bytes int
}

func (b *stockBatch) add(ctx context.Context, key string, mut *bigtable.Mutation, size int) error {
	b.keys = append(b.keys, key)
	b.muts = append(b.muts, mut)
	b.bytes += size
	if len(b.keys) < stockBatchRows && b.bytes < stockBatchBytes {
		return nil
	}
	return b.flush(ctx)
}

func (b *stockBatch) flush(ctx context.Context) error {
	if len(b.keys) == 0 {
		return nil
	}
	errs, err := b.table.ApplyBulk(ctx, b.keys, b.muts)
	b.keys = b.keys[:0]
	b.muts = b.muts[:0]
	b.bytes = 0
	return errors.Join(append(errs, err)...)
}

func stockCopy(ctx context.Context, source, target *bigtable.Table) error {
	return inParallel(ctx, source, unaligned, func(ctx context.Context, shard bigtable.RowRange) error {
		batch := &stockBatch{table: target}
		err := eachRow(ctx, source, shard, func(r bigtable.Row) error {
			mut, size := bigtable.NewMutation(), 0
			for family, items := range r {
				for _, item := range items {
					mut.Set(family, qualifier(family, item), item.Timestamp, item.Value)
					size += len(item.Value)
				}
			}
			return batch.add(ctx, r.Key(), mut, size)
		})
		return cmp.Or(err, batch.flush(ctx))
	})
}

// stockSweep scans both tables side by side, and returns how many rows it found equal. It fails at
// the first difference. decode gives the source rows that a target row holds.
func stockSweep(ctx context.Context, source, target *bigtable.Table, align func(
	string,
) string, decode func(bigtable.Row, func(bigtable.Row) error) error) (int64, error) {
	var equal atomic.Int64
	err := inParallel(ctx, source, align, func(ctx context.Context, shard bigtable.RowRange) error {
		wanted := make(chan bigtable.Row, stockBatchRows)
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			defer close(wanted)
			return eachRow(ctx, source, shard, func(r bigtable.Row) error {
				select {
				case wanted <- r:
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		})
		compare := func(have bigtable.Row) error {
			if !sameRow(<-wanted, have) {
				return fmt.Errorf("row %q differs", have.Key())
			}
			equal.Add(1)
			return nil
		}
		group.Go(func() error {
			err := eachRow(ctx, target, shard, func(r bigtable.Row) error { return decode(r, compare) })
			if err != nil {
				return err
			}
			if left, ok := <-wanted; ok {
				return fmt.Errorf("row %q is missing", left.Key())
			}
			return nil
		})
		return group.Wait()
	})
	return equal.Load(), err
}

func asItIs(r bigtable.Row, visit func(bigtable.Row) error) error { return visit(r) }

func sameRow(a, b bigtable.Row) bool {
	for family, items := range a {
		if !slices.EqualFunc(items, b[family], func(x, y bigtable.ReadItem) bool {
			return x.Row == y.Row && x.Column == y.Column && x.Timestamp == y.Timestamp && bytes.Equal(x.Value, y.Value)
		}) {
			return false
		}
	}
	return len(a) == len(b)
}
