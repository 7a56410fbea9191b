package marks

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// The marker and its snapshot say how a migration ended, and stay as they are. What becomes of the table
// afterwards is in its revision, which lies in the same row.
const (
	revisionColumn = "d"
	// revisionIDColumn is what a change is conditional on, as a revision may be too long for a filter.
	revisionIDColumn = "r"
	revisionFormat   = 1
)

// Revision is what a finished table says of itself now.
type Revision struct {
	Format int `json:"format"`
	// ID is random. It is empty for a table that is still as its migration left it.
	ID string `json:"id"`
	// Families is what translators go by. Where cells are stored unchanged, the table's own families count.
	Families log.Families `json:"families"`
	// Change is set from the start of a change of families to its end.
	Change *Change `json:"change,omitempty"`
	// Earlier means that translators of an earlier release, which follow no revision, may be running.
	Earlier bool `json:"earlier,omitempty"`
	// Successor is set once a migration has the table as its source.
	Successor *Successor `json:"successor,omitempty"`
}

// Step is how far a change of families has come.
type Step string

// The steps, in order.
const (
	// StepPrepare changes nothing that a translator goes by.
	StepPrepare Step = "prepare"
	// StepHold has translators remove no expired cell, and carry new families without taking writes to them.
	StepHold Step = "hold"
	// StepSwitch has translators go by the new families. The table still keeps what the old ones need.
	StepSwitch Step = "switch"
)

// Change is a change of families that is under way.
type Change struct {
	ID   string     `json:"id"`
	What string     `json:"what"`
	From row.Schema `json:"from"`
	To   row.Schema `json:"to"`
	Step Step       `json:"step"`
	// Revive lets cells come back that had expired under the old rule.
	Revive bool `json:"revive,omitempty"`
	// Protected means that the table had deletion protection, which is lifted to drop a family.
	Protected bool `json:"protected,omitempty"`
	// Purged is the target key up to which this step's purge had come at PurgedAt.
	Purged   text.Bytes `json:"purged,omitempty"`
	PurgedAt time.Time  `json:"purged_at,omitzero"`
}

// Successor is the migration that moves a finished table on.
type Successor struct {
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
	// Retired means that only that migration's proxies may serve the table.
	Retired bool `json:"retired,omitempty"`
	// Followed means that every translator has had the time to learn all of the above.
	Followed bool `json:"followed,omitempty"`
}

// Definition is all that a table's marker row says.
type Definition struct {
	Marker *Marker
	// Snapshot and Revision are set if the marker's migration has finished. What an earlier release did not
	// store is made up from the marker.
	Snapshot log.Snapshot
	Revision Revision
}

// Finished reports whether d, which may be nil, is that of a finished table.
func (d *Definition) Finished() bool { return d != nil && d.Marker.Finished() }

// Timing returns the timings that translators and those who wait for them agree on, whatever their files say.
func (d *Definition) Timing() config.Timing {
	timings := d.Snapshot.AllTimings()
	return timings.Own()
}

// ReadDefinition makes one attempt to read a table's definition, which is nil if it has no marker. Given an
// earlier one, it does not read the snapshot again.
func ReadDefinition(ctx context.Context, table *bt.Table, earlier *Definition) (*Definition, error) {
	columns := meta.MarkerColumn + "|" + revisionColumn
	if !earlier.Finished() {
		columns += "|" + meta.SnapshotColumn
	}
	marks, err := readMarks(ctx, table, columns)
	if err != nil {
		return nil, err
	}
	marker, err := decodeMarker(marks[meta.MarkerColumn])
	if marker == nil {
		return nil, err
	}
	d := &Definition{Marker: marker}
	switch {
	case !marker.Finished():
		return d, nil
	case earlier.Finished():
		d.Snapshot = earlier.Snapshot
	default:
		if d.Snapshot, err = finalSnapshot(marker, marks[meta.SnapshotColumn]); err != nil {
			return nil, err
		}
	}
	if marks[revisionColumn] == nil {
		d.Revision = Revision{Families: d.Snapshot.Families, Earlier: marker.Format < log.Protocol3}
		return d, nil
	}
	if err := versioned.Unmarshal(marks[revisionColumn], &d.Revision, &d.Revision.Format, revisionFormat); err != nil {
		return nil, bt.Refusal(fmt.Errorf("read the revision of %s: %w", table.Name, err))
	}
	return d, nil
}

// finalSnapshot returns the snapshot beside a finished marker, or one made from a marker that has none.
func finalSnapshot(marker *Marker, stored []byte) (log.Snapshot, error) {
	if marker.Log.Seq > 0 {
		return decodeSnapshot(marker, stored)
	}
	return log.Snapshot{
		Protocol: log.Protocol2, Identity: marker.Identity, LayoutVersion: marker.LayoutVersion,
		Families: log.Families{Schema: *marker.Schema}, Finished: true,
	}, nil
}

// LoadDefinition is [ReadDefinition] that retries transient errors.
func LoadDefinition(ctx context.Context, table *bt.Table, timeout time.Duration) (*Definition, error) {
	return bt.Retry(ctx, timeout, func(ctx context.Context) (*Definition, error) {
		return ReadDefinition(ctx, table, nil)
	})
}

// Revise replaces a finished table's revision by what edit makes of it, and returns the definition as it then
// is. If edit returns false, nothing is written. It is called again whenever another process was first.
func Revise(
	ctx context.Context, table *bt.Table, timeout time.Duration, edit func(*Revision) (bool, error),
) (*Definition, error) {
	for written := ""; ; {
		d, err := LoadDefinition(ctx, table, timeout)
		if err != nil {
			return nil, err
		}
		if !d.Finished() {
			return nil, fmt.Errorf("%s no longer has the marker of a finished migration", table.Name)
		}
		old := d.Revision.ID
		if written != "" && old == written {
			return d, nil
		}
		if changed, err := edit(&d.Revision); err != nil || !changed {
			return d, err
		}
		written = rand.Text()
		d.Revision.ID = written
		if err := swapRevision(ctx, table, timeout, old, d); err != nil {
			return nil, fmt.Errorf("revise %s: %w", table.Name, err)
		}
	}
}

// swapRevision writes d's revision if the table's is still the one called old.
func swapRevision(ctx context.Context, table *bt.Table, timeout time.Duration, old string, d *Definition) error {
	set, err := d.mutations()
	if err != nil {
		return err
	}
	write := bt.Write{
		Kind: bt.Conditional, Key: meta.MarkerKey, Predicate: bt.Column(meta.Family, revisionIDColumn), Else: set,
	}
	if old != "" {
		write.Predicate = bt.Chain(write.Predicate, bt.ValueIs([]byte(old)))
		write.Mutations = set
		write.Else = nil
	}
	return bt.Do(ctx, timeout, func(ctx context.Context) error { return table.Apply(ctx, write).Err })
}

// mutations stores d's revision. If a translator must not miss that, they also give the marker a format with
// which earlier releases do not start.
func (d *Definition) mutations() ([]*pb.Mutation, error) {
	revision := d.Revision
	revision.Format = revisionFormat
	value, err := json.Marshal(revision)
	if err != nil {
		return nil, err
	}
	set := []*pb.Mutation{
		bt.Set(meta.Family, []byte(revisionColumn), 0, value),
		bt.Set(meta.Family, []byte(revisionIDColumn), 0, []byte(revision.ID)),
	}
	binding := revision.Change != nil || (revision.Successor != nil && revision.Successor.Retired)
	if !binding || d.Marker.Format >= log.Protocol3 {
		return set, nil
	}
	marker := *d.Marker
	marker.Format = log.Protocol3
	value, err = json.Marshal(marker)
	return append(set, bt.Set(meta.Family, []byte(meta.MarkerColumn), 0, value)), err
}
