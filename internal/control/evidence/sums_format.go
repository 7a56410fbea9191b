package evidence

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/row"
)

// The sums of a subject lie in one of sumRows rows. A column is tallyColumns, the length of the subject's name,
// the name, and a field. Counts have their window as their version, so Bigtable collects those of earlier
// windows. Incidents have their Seq. Another format would take another prefix.
const (
	sumsPrefix = "tenant-evidence/"
	sumRows    = 32

	tallyColumns = "e"
	// An index has one column for each subject, named by its id, so that it is cheap to read for all.
	firstIndex    = "f" // Counts.first
	switchedIndex = "m" // Counts.switched
)

// Fields that are not plain numbers. The first three are followed by a byte.
const (
	sourceField     = 'S' // and the bucket
	targetField     = 'T' // and the bucket
	stuckField      = 'K' // and a slot, chosen by the row's key
	unservableField = 'U'
	strayField      = 'Y'
	crowdedField    = 'H'
	excludedField   = 'X' // its version is ExcludedAt, in milliseconds
	carriedField    = 'C' // the sum of the members' own rows; see [CarryOver]

	stuckSlots = 16
)

// numbers are the fields that are plain sums.
var numbers = map[byte]struct {
	of func(*Tally) *int64
	// lasting ones outlive the window, and have version zero.
	lasting bool
}{
	'm': {of: func(t *Tally) *int64 { return &t.Matched }},
	'i': {of: func(t *Tally) *int64 { return &t.Missing }},
	'x': {of: func(t *Tally) *int64 { return &t.Extra }},
	'd': {of: func(t *Tally) *int64 { return &t.Different }},
	'e': {of: func(t *Tally) *int64 { return &t.Errors }},
	'u': {of: func(t *Tally) *int64 { return &t.Unswept }},
	'r': {of: func(t *Tally) *int64 { return &t.ExcludedReads }, lasting: true},
	'w': {of: func(t *Tally) *int64 { return &t.ExcludedWrites }, lasting: true},
	'q': {of: func(t *Tally) *int64 { return &t.StopWrite.Requests }, lasting: true},
	'f': {of: func(t *Tally) *int64 { return &t.StopWrite.Failures }, lasting: true},
}

func sumsKey(row int) string { return fmt.Sprintf("%s%02d", sumsPrefix, row) }

// subject is what evidence is about: a tenant as the log names it, or the table.
type subject struct {
	name string // tableColumn, or what columnOf returns
	id   subjectID
}

// subjectID stands for a name where bytes are dear. Among 10,000 tenants, two share one in one migration of
// five million. The guard then takes each one's trouble for the other's too; no gate goes by it.
type subjectID [6]byte

func subjectOf(name string) subject {
	hash := binary.BigEndian.AppendUint64(nil, xxhash.Sum64String(name))
	return subject{name: name, id: subjectID(hash)}
}

func (id subjectID) row() int { return int(id[0]) % sumRows }

// prefix returns what the subject's columns start with.
func (s subject) prefix() string {
	return string(binary.AppendUvarint([]byte(tallyColumns), uint64(len(s.name)))) + s.name
}

var errColumn = errors.New("a column is malformed: upgrade btmigrate")

// splitColumn returns the subject's name and the field of a column that starts with tallyColumns.
func splitColumn(column string) (name, field string, err error) {
	rest := column[len(tallyColumns):]
	length, n := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen32)]))
	if n <= 0 || uint64(len(rest)-n) <= length {
		return "", "", errColumn
	}
	return rest[n:][:length], rest[n:][length:], nil
}

// cellWriter is a [control.SumWrite].
type cellWriter interface {
	Add(column string, version, n int64)
	Note(column string, version int64, value []byte)
}

// putNews adds a subject's news to a write of its row.
func putNews(w cellWriter, s subject, news *Tally) {
	putTally(w, s.prefix(), news)
	w.Add(firstIndex+string(s.id[:]), news.Window, news.first)
	w.Add(switchedIndex+string(s.id[:]), news.Window, news.switched)
}

// putTally adds a tally to the columns that start with prefix.
func putTally(w cellWriter, prefix string, t *Tally) {
	column := func(field ...byte) string { return prefix + string(field) }
	for field, number := range numbers {
		switch n := *number.of(t); {
		case n == 0:
		case number.lasting:
			w.Add(column(field), 0, n)
		default:
			w.Add(column(field), t.Window, n)
		}
	}
	for _, b := range t.Source {
		w.Add(column(sourceField, indexByte(b.index)), t.Window, b.count)
	}
	for _, b := range t.Target {
		w.Add(column(targetField, indexByte(b.index)), t.Window, b.count)
	}
	for _, r := range t.Stuck {
		slot := byte(xxhash.Sum64String(string(r.Key)) % stuckSlots)
		w.Note(column(stuckField, slot), r.Seq, encode(Tally{Stuck: []StuckRow{r}}))
	}
	w.Note(column(unservableField), t.Unservable.Seq, []byte(t.Unservable.What))
	w.Note(column(strayField), t.Stray.Seq, []byte(t.Stray.What))
	w.Note(column(crowdedField), t.Crowded.Seq, []byte(t.Crowded.What))
	w.Note(column(excludedField), t.ExcludedAt.UnixMilli(), nil)
}

// enter reads one field into t. It passes over counts of any window but t's.
func (t *Tally) enter(field string, cell control.Sum) error {
	if number, ok := numbers[field[0]]; ok {
		if number.lasting || cell.Version == t.Window {
			*number.of(t) += cell.N
		}
		return nil
	}
	switch field[0] {
	case sourceField:
		return t.Source.enter(field, cell, t.Window)
	case targetField:
		return t.Target.enter(field, cell, t.Window)
	case unservableField:
		*t = add(*t, Tally{Unservable: Incident{Seq: cell.Version, What: text.Bytes(cell.Value)}})
	case strayField:
		*t = add(*t, Tally{Stray: Incident{Seq: cell.Version, What: text.Bytes(cell.Value)}})
	case crowdedField:
		*t = add(*t, Tally{Crowded: Incident{Seq: cell.Version, What: text.Bytes(cell.Value)}})
	case excludedField:
		*t = add(*t, Tally{ExcludedAt: time.UnixMilli(cell.Version).UTC()})
	case stuckField, carriedField:
		stored, err := decode(cell.Value)
		*t = add(*t, stored.in(t.Window))
		return err
	default: // it may be a finding
		return errColumn
	}
	return nil
}

func (h *Histogram) enter(field string, cell control.Sum, window int64) error {
	if len(field) != 2 {
		return errColumn
	}
	if cell.Version == window {
		h.add(bucket{index: int(field[1]), count: cell.N})
	}
	return nil
}

// indexed is a subject's count in an index.
type indexed struct{ window, n int64 }

func readIndex(
	ctx context.Context, c *control.Control, q control.SumQuery, index string, visit func(subjectID, indexed),
) error {
	q.Columns = []row.Range{row.Prefix(index)}
	return c.Sums(ctx, q, func(cell control.Sum) error {
		if len(cell.Column) != len(index)+len(subjectID{}) {
			return fmt.Errorf("%s: %w", cell.Key, errColumn)
		}
		visit(subjectID([]byte(cell.Column[len(index):])), indexed{window: cell.Version, n: cell.N})
		return nil
	})
}
