package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// Version 2 of docs/pack-format.md, for families with no GC rule and timestamps in milliseconds, written with the
// generated protobuf types. Compression has the settings that btmigrate uses, so that neither side buys speed
// with space.
const (
	packVersion = 2
	flagsAt     = 9
	flagZstd    = 1
)

// entity returns a key without its period.
func entity(key string) string { return key[:strings.LastIndexByte(key, '#')+1] }

// The encoder and the decoder are safe for concurrent use, and made once.
var (
	encoder, errEncoder = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBetterCompression),
		zstd.WithAllLitEntropyCompression(true), zstd.WithEncoderCRC(false), zstd.WithSingleSegment(true),
		zstd.WithWindowSize(1<<20))
	decoder, errDecoder = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0))
)

type stockPacker struct{ content []byte }

// pack returns the value and the timestamp of the cell that stores one family of a row.
func (p *stockPacker) pack(name string, items []bigtable.ReadItem) (_ []byte, newest bigtable.Timestamp, err error) {
	var family pb.Family
	var column *pb.Column
	var last bigtable.Timestamp
	newest = 1000
	for i, item := range items {
		if i == 0 || item.Column != items[i-1].Column {
			column = &pb.Column{Qualifier: []byte(qualifier(name, item))}
			family.Columns = append(family.Columns, column)
		}
		step := protowire.EncodeZigZag(int64(item.Timestamp-last) / 1000)
		column.Cells = append(column.Cells, &pb.Cell{TimestampMicros: int64(step), Value: item.Value})
		last = item.Timestamp
		newest = max(newest, last)
	}
	if p.content, err = (proto.MarshalOptions{}).MarshalAppend(p.content[:0], &family); err != nil {
		return nil, 0, err
	}
	value := encoder.EncodeAll(p.content, make([]byte, flagsAt+1, 32+len(p.content)/2))
	if len(value)-flagsAt-1 < len(p.content) {
		value[flagsAt] = flagZstd
	} else {
		value = append(value[:flagsAt+1], p.content...)
	}
	digest := sha256.Sum256(value[flagsAt:])
	value[0] = packVersion
	copy(value[1:flagsAt], digest[:])
	return value, newest, nil
}

func stockPack(ctx context.Context, source, target *bigtable.Table) error {
	if errEncoder != nil {
		return errEncoder
	}
	return inParallel(ctx, source, entity, func(ctx context.Context, shard bigtable.RowRange) error {
		batch := &stockBatch{table: target}
		packer := &stockPacker{}
		err := eachRow(ctx, source, shard, func(r bigtable.Row) error {
			key, mut := r.Key(), bigtable.NewMutation()
			period := key[len(entity(key)):]
			size := 0
			for family, items := range r {
				value, newest, err := packer.pack(family, items)
				if err != nil {
					return err
				}
				mut.DeleteCellsInColumn(family, period)
				mut.Set(family, period, newest, value)
				size += len(value)
			}
			return batch.add(ctx, entity(key), mut, size)
		})
		return cmp.Or(err, batch.flush(ctx))
	})
}

// stockUnpack gives visit each source row of a packed one.
func stockUnpack(packed bigtable.Row, visit func(bigtable.Row) error) (err error) {
	if errDecoder != nil {
		return errDecoder
	}
	rows := map[string]bigtable.Row{}
	for family, slots := range packed {
		if family == meta.Family {
			continue
		}
		for _, slot := range slots {
			key := slot.Row + qualifier(family, slot)
			if rows[key] == nil {
				rows[key] = bigtable.Row{}
			}
			if rows[key][family], err = unpackItems(key, family, slot.Value); err != nil {
				return err
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		if err := visit(rows[key]); err != nil {
			return err
		}
	}
	return nil
}

func unpackItems(key, family string, value []byte) (_ []bigtable.ReadItem, err error) {
	if digest := sha256.Sum256(value[flagsAt:]); !bytes.HasPrefix(digest[:], value[1:flagsAt]) {
		return nil, errors.New("a packed value is corrupt")
	}
	content := value[flagsAt+1:]
	if value[flagsAt]&flagZstd != 0 {
		if content, err = decoder.DecodeAll(content, nil); err != nil {
			return nil, err
		}
	}
	var msg pb.Family
	if err := proto.Unmarshal(content, &msg); err != nil {
		return nil, err
	}
	items := make([]bigtable.ReadItem, 0, len(msg.Columns))
	var at bigtable.Timestamp
	for _, column := range msg.Columns {
		name := family + ":" + string(column.Qualifier)
		for _, cell := range column.Cells {
			at += bigtable.Timestamp(1000 * protowire.DecodeZigZag(uint64(cell.TimestampMicros)))
			items = append(items, bigtable.ReadItem{Row: key, Column: name, Timestamp: at, Value: cell.Value})
		}
	}
	return items, nil
}
