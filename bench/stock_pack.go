package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"
)

// The format of docs/pack-format.md, written with the generated protobuf types. Compression has the
// settings that btmigrate uses, so that neither side buys speed with space.
const (
	packFamily  = "p"
	packVersion = 1
	huffmanFrom = 4 << 10
)

// entity returns a key without its period.
func entity(key string) string { return key[:strings.LastIndexByte(key, '#')+1] }

type stockPacker struct {
	small, large *zstd.Encoder
	content      []byte
}

func newEncoder(small bool) (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithNoEntropyCompression(small),
		zstd.WithSingleSegment(true), zstd.WithWindowSize(1<<20))
}

func (p *stockPacker) pack(r bigtable.Row) (_ []byte, err error) {
	var msg pb.Row
	for _, name := range slices.Sorted(maps.Keys(r)) {
		family := &pb.Family{Name: name}
		var column *pb.Column
		for i, item := range r[name] {
			if i == 0 || item.Column != r[name][i-1].Column {
				column = &pb.Column{Qualifier: []byte(qualifier(name, item))}
				family.Columns = append(family.Columns, column)
			}
			column.Cells = append(column.Cells, &pb.Cell{TimestampMicros: int64(item.Timestamp), Value: item.Value})
		}
		msg.Families = append(msg.Families, family)
	}
	if p.content, err = (proto.MarshalOptions{}).MarshalAppend(p.content[:0], &msg); err != nil {
		return nil, err
	}
	encoder := p.large
	if len(p.content) < huffmanFrom {
		encoder = p.small
	}
	return encoder.EncodeAll(p.content, append(make([]byte, 0, len(p.content)/2), packVersion)), nil
}

// The encoders and the decoder are safe for concurrent use, and made once.
var (
	smallEncoder, errSmall = newEncoder(true)
	largeEncoder, errLarge = newEncoder(false)
	decoder, errDecoder    = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0))
)

func stockPack(ctx context.Context, source, target *bigtable.Table) error {
	if err := errors.Join(errSmall, errLarge); err != nil {
		return err
	}
	return inParallel(ctx, source, entity, func(ctx context.Context, shard bigtable.RowRange) error {
		batch := &stockBatch{table: target}
		packer := &stockPacker{small: smallEncoder, large: largeEncoder}
		err := eachRow(ctx, source, shard, func(r bigtable.Row) error {
			value, err := packer.pack(r)
			if err != nil {
				return err
			}
			key, mut := r.Key(), bigtable.NewMutation()
			mut.Set(packFamily, key[len(entity(key)):], 0, value)
			return batch.add(ctx, entity(key), mut, len(value))
		})
		return cmp.Or(err, batch.flush(ctx))
	})
}

// stockUnpack gives visit each source row of a packed one.
func stockUnpack(packed bigtable.Row, visit func(bigtable.Row) error) error {
	if errDecoder != nil {
		return errDecoder
	}
	var content []byte
	for _, slot := range packed[packFamily] {
		var msg pb.Row
		var err error
		if content, err = decoder.DecodeAll(slot.Value[1:], content[:0]); err != nil {
			return err
		}
		if err := proto.Unmarshal(content, &msg); err != nil {
			return err
		}
		key, r := slot.Row+qualifier(packFamily, slot), bigtable.Row{}
		for _, family := range msg.Families {
			items := make([]bigtable.ReadItem, 0, len(family.Columns))
			for _, column := range family.Columns {
				name := family.Name + ":" + string(column.Qualifier)
				for _, cell := range column.Cells {
					items = append(items, bigtable.ReadItem{
						Row: key, Column: name, Timestamp: bigtable.Timestamp(cell.TimestampMicros), Value: cell.Value,
					})
				}
			}
			r[family.Name] = items
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}
