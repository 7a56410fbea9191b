package emulator

import (
	"bytes"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// A tablet is split when it reaches either size. Both are far below the
// service's, so that a small test table has several.
const (
	tabletBytes = 1 << 20
	tabletRows  = 1000
)

func (db *database) sampleRowKeys(x *exchange, req *btpb.SampleRowKeysRequest) (replies, error) {
	within, err := spanOf(req.RowRange)
	if err != nil {
		return nil, err
	}
	t, err := db.tableOn(x.route, req.TableName)
	if err != nil {
		return nil, err
	}
	var samples []*btpb.SampleRowKeysResponse
	err = t.update(func() error {
		if err := t.refreshSizes(); err != nil {
			return err
		}
		t.splitTablets()
		samples = t.sample(within, rangeEnd(req.RowRange))
		return nil
	})
	return repliesOf(samples...), err
}

func (t *table) refreshSizes() error {
	var stale [][]byte
	t.index.Ascend(func(e entry) bool {
		if e.stale {
			stale = append(stale, e.key)
		}
		return true
	})
	for _, key := range stale {
		if _, err := t.reindex(key); err != nil {
			return err
		}
	}
	return nil
}

// splitTablets adds a split wherever a tablet has outgrown its size.
func (t *table) splitTablets() {
	var splits [][]byte
	old := t.splits
	var rows, size int
	t.index.Ascend(func(e entry) bool {
		for len(old) > 0 && bytes.Compare(old[0], e.key) <= 0 {
			splits = append(splits, old[0])
			old = old[1:]
			rows = 0
			size = 0
		}
		if rows >= tabletRows || size >= tabletBytes {
			splits = append(splits, e.key)
			rows = 0
			size = 0
		}
		rows++
		size += e.size
		return true
	})
	t.splits = append(splits, old...)
}

// sample returns the splits inside a span and then last, each with the bytes
// of the span that precede it.
func (t *table) sample(within span, last []byte) []*btpb.SampleRowKeysResponse {
	var samples []*btpb.SampleRowKeysResponse
	var offset int64
	add := func(key []byte, tablet span) {
		t.walk(tablet, false, func(e entry) bool {
			offset += int64(e.size)
			return true
		})
		samples = append(samples, &btpb.SampleRowKeysResponse{RowKey: key, OffsetBytes: offset})
	}
	for _, split := range t.splits {
		if within.contains(split) && !bytes.Equal(split, within.start) && !bytes.Equal(split, last) {
			add(split, span{within.start, split})
			within.start = split
		}
	}
	add(last, within)
	return samples
}
