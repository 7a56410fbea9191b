// Package marks keeps the rows by which the target says what it is: the marker, which pairs it with a
// log, and marks of what scans and the last check of the rows must not overlook.
package marks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// Marker pairs a target with its migration. Beside it lies a [log.Snapshot] of the same entry.
type Marker struct {
	// Format is the protocol of the log. From 2 on, no tenant reaches stop-write before the snapshot
	// lists it.
	Format        int          `json:"format"`
	Identity      log.Identity `json:"identity"`
	LayoutVersion int          `json:"layout_version,omitempty"`
	// Schema is the source's, for a translator. It is set when the migration has finished.
	Schema *row.Schema `json:"schema,omitempty"`
	// Control names the table that holds the log, and Log is an entry that the log is known to have.
	Control string        `json:"control,omitempty"`
	Log     control.Stamp `json:"log,omitzero"`
	// Alone means that the meta family holds nothing but the marker.
	Alone bool `json:"alone,omitempty"`

	stored []byte
}

// Finished reports whether the marker's migration has ended.
func (k *Marker) Finished() bool { return k.Schema != nil }

// Complete reports whether a log can be rebuilt from the marker's snapshot.
func (k *Marker) Complete() bool { return k.Format >= log.Protocol2 }

// MarkerOf returns the marker for a migration that stands at state.
func (p *Pairing) MarkerOf(state *log.State) Marker {
	marker := Marker{
		Format: state.Protocol, Identity: state.Identity, LayoutVersion: state.LayoutVersion,
		Control: p.cfg.Control.Name(), Log: control.Stamp{Seq: state.Seq, At: state.At},
	}
	if state.Finished() {
		marker.Schema = &state.Schema
	}
	return marker
}

// readMarks makes one attempt to read the cells of the marker's row whose qualifiers match a pattern.
// It names no family, as that could fail once finish has removed the meta family.
func readMarks(ctx context.Context, table *bt.Table, columns string) (map[string][]byte, error) {
	filter := &pb.RowFilter{Filter: &pb.RowFilter_ColumnQualifierRegexFilter{ColumnQualifierRegexFilter: []byte(columns)}}
	r, err := table.Row(ctx, meta.MarkerKey, filter)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", table.Name, err)
	}
	marks := map[string][]byte{}
	for _, c := range r.Cells {
		if c.Family == meta.Family {
			marks[string(c.Qualifier)] = c.Value
		}
	}
	return marks, nil
}

func decodeMarker(value []byte) (*Marker, error) {
	if value == nil {
		return nil, nil
	}
	marker := &Marker{stored: value}
	if versioned.Unmarshal(value, marker, &marker.Format, log.Protocol) != nil {
		return nil, fmt.Errorf("read the target's marker: %w", meta.ErrMalformed)
	}
	return marker, nil
}

// peekMarker makes one attempt to read a table's marker, which is nil if there is none.
func peekMarker(ctx context.Context, table *bt.Table) (*Marker, error) {
	marks, err := readMarks(ctx, table, meta.MarkerColumn)
	if err != nil {
		return nil, err
	}
	return decodeMarker(marks[meta.MarkerColumn])
}

// ReadMarker returns a table's marker, or nil if it has none.
func (p *Pairing) ReadMarker(ctx context.Context, table *bt.Table) (*Marker, error) {
	return bt.Retry(ctx, p.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) (*Marker, error) {
		return peekMarker(ctx, table)
	})
}

// ReadSnapshot returns the target's marker and its snapshot. Either is nil if the target has none.
func (p *Pairing) ReadSnapshot(ctx context.Context) (*Marker, *log.Snapshot, error) {
	marks, err := bt.Retry(ctx, p.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) (map[string][]byte, error) {
		return readMarks(ctx, p.tables.Target, meta.MarkerColumn+"|"+meta.SnapshotColumn)
	})
	if err != nil {
		return nil, nil, err
	}
	marker, err := decodeMarker(marks[meta.MarkerColumn])
	// A release that keeps no snapshot may have written the marker since.
	if err != nil || marker == nil || marker.Log.Seq == 0 {
		return marker, nil, err
	}
	snapshot, err := decodeSnapshot(marker, marks[meta.SnapshotColumn])
	if err != nil {
		return nil, nil, err
	}
	return marker, &snapshot, nil
}

func decodeSnapshot(marker *Marker, value []byte) (log.Snapshot, error) {
	snapshot := log.Snapshot{Protocol: marker.Format}
	if json.Unmarshal(value, &snapshot) != nil {
		return snapshot, fmt.Errorf("read the target's snapshot: %w", meta.ErrMalformed)
	}
	return snapshot, nil
}

// SwapMarker replaces the marker old, which is nil for none, and reports whether old was still there.
func (p *Pairing) SwapMarker(ctx context.Context, old *Marker, marker Marker, snapshot log.Snapshot) (bool, error) {
	if old != nil && old.Finished() { // a revision may have shut earlier releases out
		marker.Format = max(marker.Format, old.Format)
	}
	value, errMarker := json.Marshal(marker)
	beside, errSnapshot := json.Marshal(snapshot)
	if err := errors.Join(errMarker, errSnapshot); err != nil {
		return false, err
	}
	set := []*pb.Mutation{
		bt.Set(meta.Family, []byte(meta.MarkerColumn), 0, value),
		bt.Set(meta.Family, []byte(meta.SnapshotColumn), 0, beside),
	}
	write := bt.Write{
		Kind: bt.Conditional, Key: meta.MarkerKey, Predicate: bt.Column(meta.Family, meta.MarkerColumn), Else: set,
	}
	if old != nil {
		write.Predicate = bt.Chain(write.Predicate, stillIs(old.stored))
		write.Mutations = set
		write.Else = nil
	}
	matched, err := bt.Retry(ctx, p.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) (bool, error) {
		res := p.tables.Target.Apply(ctx, write)
		return res.Matched, res.Err
	})
	if err != nil {
		return false, fmt.Errorf("mark %s: %w", p.tables.Target.Name, err)
	}
	return matched == (old != nil), nil
}

// stillIs passes the marker that was read. A finished one holds a schema, and so may be too long for a
// filter; but only its like is ever written over it, so it needs no condition.
func stillIs(value []byte) *pb.RowFilter {
	const most = bt.MaxFilterSize / 3
	if len(value) <= most {
		return bt.ValueIs(value)
	}
	return nil
}
