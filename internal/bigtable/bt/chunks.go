package bt

import (
	"fmt"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/row"
)

// chunkParser assembles rows from ReadRowsResponse messages in wire form. Qualifiers and values
// point into the message, which it overwrites to join a value's pieces.
type chunkParser struct {
	rest     []byte // what is left of the current message
	scanned  []byte // the message's last_scanned_row_key, once it has been met
	row      row.Row
	inRow    bool
	inCell   bool // the last cell's value is incomplete
	unsorted bool
	families []string         // interned names
	names    *rename.Families // may be nil
	// onOrder, if set, is told once of each two families that follow each other in a row.
	onOrder func([2]string)
	told    [][2]string
	stats   *Stats // may be nil
}

// chunk is one ReadRowsResponse.CellChunk.
type chunk struct {
	key, family, qualifier, value []byte
	hasFamily, hasQualifier       bool
	timestamp                     int64
	labels                        []string
	valueSize                     uint64
	reset, commit                 bool
	// onward is the message from this chunk to its end.
	onward []byte
}

// next parses up to the end of a row and reports whether it reached one before the message ended.
func (p *chunkParser) next() (done bool, err error) {
	var f field
	for len(p.rest) > 0 {
		onward := p.rest
		if p.rest, err = f.next(p.rest); err != nil {
			return false, err
		}
		if f.num == lastScannedField {
			p.scanned = slices.Clone(f.bytes)
		}
		if f.num == requestStatsField && p.stats != nil {
			p.stats.add(f.bytes)
		}
		if f.num != chunksField {
			continue
		}
		c := chunk{onward: onward}
		if err := c.parse(f.bytes); err != nil {
			return false, err
		}
		if err := p.add(&c); err != nil || c.commit {
			return err == nil, err
		}
	}
	return false, nil
}

func (c *chunk) parse(b []byte) (err error) {
	var f field
	for len(b) > 0 && err == nil {
		if b, err = f.next(b); err != nil {
			break
		}
		switch f.num {
		case chunkKey:
			c.key = f.bytes
		case chunkFamily:
			c.hasFamily = true
			c.family, err = unwrap(f.bytes)
		case chunkQualifier:
			c.hasQualifier = true
			c.qualifier, err = unwrap(f.bytes)
		case chunkTimestamp:
			c.timestamp = int64(f.value)
		case chunkLabels:
			c.labels = append(c.labels, string(f.bytes))
		case chunkValue:
			c.value = f.bytes
		case chunkValueSize:
			c.valueSize = f.value
		case chunkReset:
			c.reset = f.value != 0
			c.commit = false
		case chunkCommit:
			c.reset = false
			c.commit = f.value != 0
		}
	}
	return err
}

// startsCell reports whether c has a field that only the first chunk of a cell may have.
func (c *chunk) startsCell() bool {
	return len(c.key) > 0 || c.hasFamily || c.hasQualifier || c.timestamp != 0 || len(c.labels) > 0
}

// unwrap returns the content of a StringValue or BytesValue.
func unwrap(b []byte) ([]byte, error) {
	if n := len(b); n >= 2 && b[0] == 1<<3|2 && b[1] < 0x80 && int(b[1]) == n-2 {
		return b[2:], nil
	}
	f, err := find(b, 1)
	return f.bytes, err
}

func (p *chunkParser) add(c *chunk) error {
	switch {
	case c.reset:
		if !p.inRow || c.startsCell() || len(c.value) > 0 || c.valueSize > 0 {
			return fmt.Errorf("%w: a reset is outside a row, or comes with data", errMalformed)
		}
		p.inRow = false
		p.inCell = false
		return nil
	case p.inCell:
		if c.startsCell() {
			return fmt.Errorf("%w: a chunk does not continue its cell", errMalformed)
		}
		last := &p.row.Cells[len(p.row.Cells)-1]
		last.Value = append(last.Value, c.value...)
		if c.valueSize == 0 {
			last.Value = slices.Clip(last.Value)
		}
	case p.inRow:
		if (len(c.key) > 0 && string(c.key) != p.row.Key) || (c.hasFamily && !c.hasQualifier) {
			return fmt.Errorf("%w: a chunk does not continue its row", errMalformed)
		}
		p.addCell(c)
	default:
		if len(c.key) == 0 || !c.hasFamily || !c.hasQualifier {
			return fmt.Errorf("%w: a row starts without its key or column", errMalformed)
		}
		p.row.Key = string(c.key)
		p.row.Cells = p.row.Cells[:0]
		p.inRow = true
		p.unsorted = false
		p.addCell(c)
	}
	p.inCell = c.valueSize > 0
	if !c.commit {
		return nil
	}
	if p.inCell {
		return fmt.Errorf("%w: a row ends inside a cell", errMalformed)
	}
	p.inRow = false
	if p.unsorted { // the service orders columns and versions, but not families
		row.Sort(p.row.Cells)
	}
	return nil
}

func (p *chunkParser) addCell(c *chunk) {
	n := len(p.row.Cells)
	p.row.Cells = slices.Grow(p.row.Cells, 1)[:n+1]
	cell := &p.row.Cells[n] // filled in place, as copying a cell costs as much as parsing it
	cell.Family = ""
	cell.Qualifier = c.qualifier
	cell.Timestamp = c.timestamp
	cell.Value = c.value
	cell.Labels = c.labels
	if n > 0 {
		last := &p.row.Cells[n-1]
		cell.Family = last.Family
		if !c.hasQualifier {
			cell.Qualifier = last.Qualifier
		}
	}
	if c.hasFamily && p.names != nil {
		c.family = p.names.ShownBytes(c.family)
	}
	if c.hasFamily && string(c.family) != cell.Family {
		name := p.intern(c.family)
		p.unsorted = p.unsorted || name < cell.Family
		if pair := [2]string{cell.Family, name}; p.onOrder != nil && n > 0 && !slices.Contains(p.told, pair) {
			p.told = append(p.told, pair)
			p.onOrder(pair)
		}
		cell.Family = name
	}
	if c.valueSize > 0 {
		cell.Qualifier = slices.Clone(cell.Qualifier) // it may lie where the value is about to
		cell.Value = append(c.room(), c.value...)
	}
}

// room returns an empty slice in which to join the value that c begins. If the rest of the message can hold that,
// the pieces are moved up within it: each comes after a header, so the value never reaches what is still to be parsed.
func (c *chunk) room() []byte {
	if c.valueSize <= uint64(len(c.onward)) {
		return c.onward[:0:len(c.onward)]
	}
	const trusted = 16 << 20 // how much of a claimed size is allocated before the bytes arrive
	return make([]byte, 0, min(c.valueSize, trusted))
}

func (p *chunkParser) intern(name []byte) string {
	for _, known := range p.families {
		if known == string(name) {
			return known
		}
	}
	s := string(name)
	if len(p.families) < 128 {
		p.families = append(p.families, s)
	}
	return s
}

// AppendChunks appends r, which must have cells, as the service would send it. The chunks point
// into r's qualifiers and values.
func AppendChunks(dst []*pb.ReadRowsResponse_CellChunk, r row.Row) []*pb.ReadRowsResponse_CellChunk {
	parts := make([]struct {
		chunk     pb.ReadRowsResponse_CellChunk
		family    wrapperspb.StringValue
		qualifier wrapperspb.BytesValue
	}, len(r.Cells))
	for i := range r.Cells {
		c, p := &r.Cells[i], &parts[i]
		p.chunk.TimestampMicros = c.Timestamp
		p.chunk.Value = c.Value
		p.chunk.Labels = c.Labels
		family, column := opens(r.Cells, i)
		if family {
			p.family.Value = c.Family
			p.chunk.FamilyName = &p.family
		}
		if column {
			p.qualifier.Value = c.Qualifier
			p.chunk.Qualifier = &p.qualifier
		}
		dst = append(dst, &p.chunk)
	}
	parts[0].chunk.RowKey = []byte(r.Key)
	parts[len(parts)-1].chunk.RowStatus = commitRow
	return dst
}

var commitRow = &pb.ReadRowsResponse_CellChunk_CommitRow{CommitRow: true}
