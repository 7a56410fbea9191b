package setup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// The log's first entry says what init found. The target is created before that entry, so init first keeps a draft
// in the control table: one that is killed in between and run again would take its own table for somebody else's.
const (
	draftKey    = "footprint"
	draftFormat = 1
)

type draft struct {
	Format    int           `json:"format"`
	Target    string        `json:"target"`
	Footprint log.Footprint `json:"footprint"`
}

// readDraft returns nil if there is none for the configuration's target.
func (mgr *Manager) readDraft(ctx context.Context) (*log.Footprint, control.Record, error) {
	rec, err := mgr.control.Get(ctx, draftKey)
	if err != nil || rec.Version == "" {
		return nil, control.Record{Key: draftKey}, err
	}
	var d draft
	if err := versioned.Unmarshal(rec.Value, &d, &d.Format, draftFormat); err != nil {
		return nil, rec, fmt.Errorf("read what an earlier init found: %w", err)
	}
	if d.Target != mgr.cfg.Target.Name() {
		return nil, rec, nil
	}
	return &d.Footprint, rec, nil
}

// keepDraft returns the footprint as the first init to get this far found it.
func (lt *liveTables) keepDraft(ctx context.Context) (*log.Footprint, error) {
	for {
		kept, rec, err := lt.readDraft(ctx)
		if err != nil || kept != nil {
			return kept, err
		}
		found := lt.footprint(log.Footprint{Target: lt.originOf(lt.cfg.Target, lt.target)})
		if found.Control, err = lt.ownOrigin(ctx, lt.cfg.Control, lt.controlSchema, lt.control.Table()); err != nil {
			return nil, err
		}
		if found.Journal, err = lt.ownOrigin(ctx, lt.cfg.Journal(), lt.journal, lt.m.Tables.Journal); err != nil {
			return nil, err
		}
		value, err := json.Marshal(draft{Format: draftFormat, Target: lt.cfg.Target.Name(), Footprint: found})
		if err != nil {
			return nil, err
		}
		if _, err := lt.control.Swap(ctx, rec, value); !errors.Is(err, control.ErrConflict) {
			return &found, err
		}
	}
}

// afterDraft returns a, preceded by keeping the draft.
func (lt *liveTables) afterDraft(a action) action {
	do := a.do
	a.do = func(ctx context.Context) error {
		if _, err := lt.keepDraft(ctx); err != nil {
			return err
		}
		return do(ctx)
	}
	return a
}

// footprint returns origins with the families that the configuration's layout writes, by their stored names,
// and those of the source that it does not.
func (lt *liveTables) footprint(origins log.Footprint) log.Footprint {
	origins.Written = storedNames(lt.m.Mapper.Names, absent(withMeta(lt.shape.Target), row.Schema{}))
	origins.Spared = absent(lt.shape.Source, lt.shape.Target)
	return origins
}

// originOf returns the origin of a table that init is about to take on, and whose schema is nil if there is none.
func (lt *liveTables) originOf(t config.Table, schema *row.Schema) log.Origin {
	if schema == nil {
		return log.Origin{Made: true}
	}
	stored := rename.Schema(*schema, func(name string) string { return lt.storedName(t, name) })
	return log.Origin{Existed: true, Families: stored.Families, Protected: lt.described[t].GetDeletionProtection()}
}

// ownOrigin is originOf for the control or journal table, which unlike a target is taken on with rows in it.
func (lt *liveTables) ownOrigin(
	ctx context.Context, t config.Table, schema *row.Schema, table *bt.Table,
) (log.Origin, error) {
	if schema == nil || schema.Family(log.MadeFamily) != nil {
		return log.Origin{Made: true}, nil
	}
	origin := lt.originOf(t, schema)
	first, err := table.FirstFamily(ctx, row.Range{}, lt.m.Tables.Patient())
	origin.Used = first != ""
	return origin, err
}

// asMade returns the schema of the control or journal table, with the mark if init creates the table or has done.
// An earlier release would take the mark for a sign that the table is used for something else.
func (lt *liveTables) asMade(have *row.Schema, schema row.Schema) row.Schema {
	protocol := log.Protocol
	switch {
	case lt.state != nil:
		protocol = lt.state.Protocol
	case lt.marker != nil:
		protocol = lt.marker.Format
	}
	if (have == nil && protocol >= log.Protocol3) || (have != nil && have.Family(log.MadeFamily) != nil) {
		schema.Families = append(slices.Clone(schema.Families), row.Family{Name: log.MadeFamily})
	}
	return schema
}
