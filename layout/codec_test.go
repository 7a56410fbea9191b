package layout_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// sampleCells is the row in testdata/pack-v1-sample.golden.
func sampleCells() []row.Cell {
	return []row.Cell{
		{Family: "d", Value: []byte("no qualifier")},
		{Family: "d", Qualifier: []byte("clicks"), Timestamp: 1767225601000000, Value: []byte("12")},
		{Family: "d", Qualifier: []byte("clicks"), Timestamp: 1767225600000000, Value: []byte("7")},
		{Family: "d", Qualifier: []byte("\xff\x00"), Timestamp: 1},
		{Family: "meta", Qualifier: []byte("note"), Timestamp: 1000, Value: bytes.Repeat([]byte("\x00binary\xff"), 40)},
	}
}

// largeCells is the row in testdata/pack-v1-large.golden, which takes several zstd blocks.
func largeCells() []row.Cell {
	return []row.Cell{
		{Family: "d", Qualifier: []byte("blob"), Timestamp: 1000, Value: bytes.Repeat([]byte("0123456789"), 40_000)},
	}
}

func pack(t testing.TB, cells []row.Cell) []byte {
	t.Helper()
	value, err := layout.Pack(nil, cells)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func wantCells(t testing.TB, value []byte, want []row.Cell) {
	t.Helper()
	if got, err := layout.Unpack(nil, value); err != nil || !row.Equal(got, want) {
		t.Fatalf("unpacked %d cells that are not the %d expected: %v", len(got), len(want), err)
	}
}

// rawValue wraps content as another writer might: in one uncompressed block under a declared size.
func rawValue(content []byte, declared uint64) []byte {
	const singleSegmentWithChecksum = 0xe4
	b := binary.LittleEndian.AppendUint64([]byte{1, 0x28, 0xb5, 0x2f, 0xfd, singleSegmentWithChecksum}, declared)
	header := len(content)<<3 | 1
	b = append(append(b, byte(header), byte(header>>8), byte(header>>16)), content...)
	return binary.LittleEndian.AppendUint32(b, uint32(xxhash.Sum64(content)))
}

func valueOf(content []byte) []byte { return rawValue(content, uint64(len(content))) }

func compressed(t testing.TB, content []byte, options ...zstd.EOption) []byte {
	t.Helper()
	w, err := zstd.NewWriter(nil, append(options, zstd.WithEncoderConcurrency(1))...)
	if err != nil {
		t.Fatal(err)
	}
	return w.EncodeAll(content, []byte{1})
}

func field(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

// The golden files are only decoded, because a compressor may change its output.
func TestGoldenValuesStillRead(t *testing.T) {
	for name, want := range map[string][]row.Cell{"sample": sampleCells(), "large": largeCells()} {
		value, err := os.ReadFile("testdata/pack-v1-" + name + ".golden")
		if err != nil {
			t.Fatal(err)
		}
		wantCells(t, value, want)
	}
}

func randomCells(g generator) []row.Cell {
	cells := make([]row.Cell, 1+g.IntN(30))
	for i := range cells {
		cells[i] = row.Cell{
			Family: pick(g, "a", "b", "long-name"), Qualifier: []byte(g.word(g.IntN(2))),
			Timestamp: int64(i) << pick(g, 0, 20, 50), Value: []byte(g.word(pick(g, 0, 1, 120, 130, g.IntN(2000)))),
		}
	}
	return cells
}

func asProto(cells []row.Cell) *bigtablepb.Row {
	var (
		r      bigtablepb.Row
		family *bigtablepb.Family
		column *bigtablepb.Column
	)
	for i, c := range cells {
		if i == 0 || c.Family != family.Name {
			family = &bigtablepb.Family{Name: c.Family}
			r.Families = append(r.Families, family)
		}
		if i == 0 || !row.SameColumn(c, cells[i-1]) {
			column = &bigtablepb.Column{Qualifier: c.Qualifier}
			family.Columns = append(family.Columns, column)
		}
		column.Cells = append(column.Cells, &bigtablepb.Cell{TimestampMicros: c.Timestamp, Value: c.Value})
	}
	return &r
}

func TestStockClassesReadAndWriteTheContent(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	d, _ := zstd.NewReader(nil)
	defer d.Close()
	for range 200 {
		cells := randomCells(g)
		value := pack(t, cells)
		row.Sort(cells)
		wantCells(t, value, cells)

		var got bigtablepb.Row
		content, err := d.DecodeAll(value[1:], nil)
		if err != nil || value[0] != 1 {
			t.Fatalf("version %d: %v", value[0], err)
		}
		if err := proto.Unmarshal(content, &got); err != nil || !proto.Equal(&got, asProto(cells)) {
			t.Fatalf("the content parses as %v, %v", &got, err)
		}
		got.Key, got.Families[0].Columns[0].Cells[0].Labels = []byte("key"), []string{"label"}
		slices.Reverse(got.Families)
		content, _ = proto.Marshal(&got)
		wantCells(t, valueOf(content), cells)
	}
}

func TestUnpackTakesFieldsInAnyOrder(t *testing.T) {
	cell := field(2, field(2, []byte("old")), field(9, []byte("unknown")), field(2, []byte("v")), []byte{8, 5})
	content := field(2, field(2, cell, field(1, []byte("q"))), field(1, []byte("f")))
	wantCells(t, valueOf(content), []row.Cell{{Family: "f", Qualifier: []byte("q"), Timestamp: 5, Value: []byte("v")}})
}

func TestSizesAroundFrameAndBlockBoundaries(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(3, 4))}
	text := []byte(g.word(2<<20 + 1))
	for _, edge := range []int{256, 1 << 10, 2<<10 + 1, 128 << 10} {
		for n := edge - 24; n <= edge; n++ {
			cells := []row.Cell{{Family: "d", Value: text[:n]}}
			wantCells(t, pack(t, cells), cells)
		}
	}
	cells := []row.Cell{{Family: "d", Value: text}, {Family: "e", Value: make([]byte, 1<<20)}}
	wantCells(t, pack(t, cells), cells)
}

func TestUnpackedCellsAreIndependent(t *testing.T) {
	value := pack(t, sampleCells())
	cells, _ := layout.Unpack(nil, value)
	clear(value)
	for _, c := range cells {
		_, _ = append(c.Value, "overflow"...), append(c.Qualifier, "overflow"...)
	}
	wantCells(t, pack(t, largeCells()), largeCells())
	if !row.Equal(cells, sampleCells()) {
		t.Errorf("the cells changed to %v", cells)
	}
}

func TestUnpackRefusesCheaply(t *testing.T) {
	good := pack(t, sampleCells())
	flipped := slices.Clone(good)
	flipped[len(flipped)-1]++
	understated := pack(t, largeCells())
	var h zstd.Header
	if err := h.Decode(understated[1:]); err != nil {
		t.Fatal(err)
	}
	binary.LittleEndian.PutUint32(understated[1+h.HeaderSize-4:], 1000)
	for _, c := range []struct {
		want  string
		value []byte
	}{
		{"empty", nil},
		{"format version 3 is unknown", append([]byte{3}, good[1:]...)},
		{"corrupt zstd frame", []byte{1}},
		{"corrupt zstd frame", flipped},
		{"corrupt zstd frame", understated},
		{"cut short", good[:len(good)-5]},
		{"followed by other bytes", slices.Concat(good, good[1:])},
		{"the limit is 134217728", rawValue([]byte("x"), 1<<40)},
		{"can hold at most 1", rawValue([]byte("x"), layout.MaxContentBytes)},
		{"must have a content size and a checksum", compressed(t, make([]byte, 2000), zstd.WithEncoderCRC(false))},
		{"must have a content size and a checksum", compressed(t, []byte("x"), zstd.WithSingleSegment(false))},
		{"no cells", valueOf(field(2, field(1, []byte("f"))))},
		{"not a google.bigtable.v2.Row", valueOf([]byte{0x12, 5, 0})},
		{"not a google.bigtable.v2.Row", valueOf(field(2, field(2, field(2, []byte{8}))))},
		{"not a google.bigtable.v2.Row", valueOf(bytes.Repeat([]byte{0x1b}, 100_000))},
		{"cells; the limit is 1000000", compressed(t, field(2, field(2, bytes.Repeat(field(2), layout.MaxPackedCells+1))))},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := layout.Unpack(nil, c.value)
		runtime.ReadMemStats(&after)
		wantError(t, err, c.want)
		if n := after.TotalAlloc - before.TotalAlloc; n > 8<<20 {
			t.Errorf("%s: allocated %d bytes", c.want, n)
		}
	}
}

func TestLimits(t *testing.T) {
	wantError(t, errOf(layout.Pack(nil, nil)), "no cells")
	wantError(t, errOf(layout.Pack(nil, make([]row.Cell, layout.MaxPackedCells+1))), "cells; the limit is 1000000")
	big := slices.Repeat([]row.Cell{{Family: "d", Value: make([]byte, 1<<20)}}, 128)
	wantError(t, errOf(layout.Pack(nil, big)), "bytes of content; the limit")
	long := make([]byte, layout.MaxPackedBytes+1)
	long[0] = 1
	wantError(t, errOf(layout.Unpack(nil, long)), "packed bytes; the limit")
}

func TestCodecWorksInAndOutOfSynctestBubbles(t *testing.T) {
	roundTrip := func(t *testing.T) {
		wantCells(t, pack(t, sampleCells()), sampleCells())
		wantCells(t, pack(t, largeCells()), largeCells())
	}
	runtime.GC() // two collections empty the pools, so that their state is made inside a bubble
	runtime.GC()
	for range 3 {
		synctest.Test(t, roundTrip)
		roundTrip(t)
	}
}

func FuzzUnpack(f *testing.F) {
	content, _ := proto.Marshal(asProto(sampleCells()))
	f.Add(content)
	f.Add(pack(f, sampleCells()))
	f.Fuzz(func(t *testing.T, data []byte) {
		// The checksum would keep mutated values from the protobuf parser, so try data as content too.
		for _, value := range [][]byte{data, valueOf(data)} {
			if cells, err := layout.Unpack(nil, value); err == nil {
				wantCells(t, pack(t, cells), cells)
			}
		}
	})
}
