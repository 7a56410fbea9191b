package bt

import (
	"encoding/binary"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

// The numbers of a CellChunk's fields.
const (
	chunkKey = 1 + iota
	chunkFamily
	chunkQualifier
	chunkTimestamp
	chunkLabels
	chunkValue
	chunkValueSize
	chunkReset
	chunkCommit
)

// AppendRow adds what [AppendChunks] would to a ReadRowsResponse from [Relayed], straight in wire form. Large values
// are not copied, so they must never change.
func (m *Raw) AppendRow(r row.Row) {
	left := 0
	for i := range r.Cells {
		_, copied := sizeChunk(r, i)
		left += copied
	}
	for i := range r.Cells {
		size, copied := sizeChunk(r, i)
		if cap(m.Bytes)-len(m.Bytes) < copied {
			const mostAhead = 16 << 10 // for the rows that may follow, once there have been some
			room := max(left, min(2*cap(m.Bytes), mostAhead))
			m.endPiece()
			m.Bytes = make([]byte, 0, room)
		}
		left -= copied
		m.Bytes = appendChunkHead(appendHeader(m.Bytes, chunksField, size), r, i)
		if value := r.Cells[i].Value; len(value) > largeValue {
			m.endPiece()
			m.frames = append(m.frames, mem.SliceBuffer(value))
		} else {
			m.Bytes = append(m.Bytes, value...)
		}
	}
}

// Append adds the fields of msg to a message from [Relayed].
func (m *Raw) Append(msg proto.Message) (err error) {
	m.Bytes, err = proto.MarshalOptions{}.MarshalAppend(m.Bytes, msg)
	return err
}

// endPiece moves the bytes so far to the frames, and keeps the room that is left.
func (m *Raw) endPiece() {
	if len(m.Bytes) > 0 {
		m.frames = append(m.frames, mem.SliceBuffer(m.Bytes))
		m.Bytes = m.Bytes[len(m.Bytes):]
	}
}

// opens reports whether a row's cell is the first of its family, and of its column.
func opens(cells []row.Cell, i int) (family, column bool) {
	family = i == 0 || cells[i].Family != cells[i-1].Family
	return family, family || string(cells[i].Qualifier) != string(cells[i-1].Qualifier)
}

// sizeChunk returns the length of a cell's chunk, and how many bytes it takes to write it as a field.
func sizeChunk(r row.Row, i int) (size, copied int) {
	c := &r.Cells[i]
	size = 1 + protowire.SizeVarint(uint64(c.Timestamp)) + sizeField(len(c.Value))
	family, column := opens(r.Cells, i)
	if i == 0 {
		size += sizeField(len(r.Key))
	}
	if family {
		size += sizeField(sizeField(len(c.Family)))
	}
	if column {
		size += sizeField(sizeField(len(c.Qualifier)))
	}
	for _, label := range c.Labels {
		size += sizeField(len(label))
	}
	if i == len(r.Cells)-1 {
		size += 2
	}
	copied = sizeField(size)
	if len(c.Value) > largeValue {
		copied -= len(c.Value)
	}
	return size, copied
}

// appendChunkHead appends a cell's chunk up to the bytes of its value, which come last.
func appendChunkHead(w []byte, r row.Row, i int) []byte {
	c := &r.Cells[i]
	family, column := opens(r.Cells, i)
	if i == 0 {
		w = append(appendHeader(w, chunkKey, len(r.Key)), r.Key...)
	}
	if family {
		w = appendHeader(w, chunkFamily, sizeField(len(c.Family)))
		w = append(appendHeader(w, 1, len(c.Family)), c.Family...)
	}
	if column {
		w = appendHeader(w, chunkQualifier, sizeField(len(c.Qualifier)))
		w = append(appendHeader(w, 1, len(c.Qualifier)), c.Qualifier...)
	}
	w = binary.AppendUvarint(append(w, chunkTimestamp<<3), uint64(c.Timestamp))
	for _, label := range c.Labels {
		w = append(appendHeader(w, chunkLabels, len(label)), label...)
	}
	if i == len(r.Cells)-1 {
		w = append(w, chunkCommit<<3, 1)
	}
	return appendHeader(w, chunkValue, len(c.Value))
}
