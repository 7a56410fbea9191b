package sim

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
)

// The rules of families d and e never take a column's newest cell, which is all that histories follow.
// Family f is the one whose cells age out, and that is added or dropped. It holds column x.
const extraFamily = "f"

// schemaState is how far a change of the source's families has come.
type schemaState struct {
	before, after row.Schema
	// followed is when init ended the change, and lastBefore the last value written by then.
	followed   atomic.Int64
	lastBefore atomic.Int64
}

func (s scenario) maxAge() time.Duration { return 6 * s.timing.Settle() }

// families returns the source's families, with or without GC rules.
func (s scenario) families(ruled bool) map[string]bigtable.Family {
	if !ruled {
		return map[string]bigtable.Family{"d": {}, "e": {}, extraFamily: {}}
	}
	age := bigtable.MaxAgePolicy(s.maxAge())
	return map[string]bigtable.Family{
		"d":         {GCPolicy: bigtable.MaxVersionsPolicy(2)},
		"e":         {GCPolicy: bigtable.IntersectionPolicy(bigtable.MaxVersionsPolicy(1), age)},
		extraFamily: {GCPolicy: bigtable.UnionPolicy(bigtable.MaxVersionsPolicy(3), age)},
	}
}

func (s scenario) firstFamilies() map[string]bigtable.Family {
	families := s.families(s.ruled)
	if s.upset == familyAdded {
		delete(families, extraFamily)
	}
	return families
}

// collect has Bigtable apply the GC rules, which it may do at any moment.
func (w *world) collect() {
	if !w.ruled && !w.struck(ruleTightened) {
		return
	}
	w.tables.Lock()
	defer w.tables.Unlock()
	w.server.Collect()
	w.count("garbage collections", 1)
}

// changeSchema alters the source. Half of the time, nobody runs init until a refusal says so.
func (w *world) changeSchema(d dice) {
	ctx := context.Background()
	switch w.upset {
	case familyAdded:
		w.must(w.admin.CreateColumnFamilyWithConfig(ctx, testbed.Source, extraFamily, w.families(w.ruled)[extraFamily]))
	case familyDropped:
		w.must(w.admin.DeleteColumnFamily(ctx, testbed.Source, extraFamily))
	default:
		for name, family := range w.families(w.upset == ruleTightened) {
			if family.GCPolicy == nil {
				family.GCPolicy = bigtable.NoGcPolicy()
			}
			w.must(w.admin.SetGCPolicy(ctx, testbed.Source, name, family.GCPolicy))
		}
	}
	w.schema.after = w.schemaOf(w.cfg.Source)
	for i := range pick(d, 0, 0, 1, 2) {
		w.runInitAside(roll(w.seed, "init", i), i)
	}
}

// followSchema notes the entry that ends a change.
func (w *world) followSchema(state *log.State) {
	w.must(w.watch.migration.Mapper.Assume(state.Schema))
	if !state.Changing && w.upset.changesSchema() && w.schema.followed.Load() == 0 {
		w.schema.lastBefore.Store(w.lastValueBy(w.now()))
		w.schema.followed.Store(int64(w.now()))
		w.count("schema changes followed", 1)
	}
}

// comparable returns the cells that both tables must hold. Until init has followed a change, those are
// the cells that the old rules and the new both keep.
func (w *world) comparable(cells []row.Cell) []row.Cell {
	schemas := []row.Schema{w.schema.before}
	if w.progress.struck.Load() && w.upset.changesSchema() {
		schemas = append(schemas, w.schema.after)
	}
	if w.schema.followed.Load() != 0 {
		schemas = schemas[1:]
	}
	for _, schema := range schemas {
		cells = eval.Collect(nil, cells, schema, time.Now().Add(w.timing.Grace))
	}
	if w.struck(familyDropped) {
		return slices.DeleteFunc(slices.Clone(cells), func(c row.Cell) bool { return c.Family == extraFamily })
	}
	return cells
}

func (s scenario) usesColumnX() bool { return s.ruled || s.upset.changesSchema() }

// hasExtraFamily reports whether the application believes that it can write column x.
func (w *world) hasExtraFamily() bool {
	return !w.struck(familyDropped) && (w.upset != familyAdded || w.struck(familyAdded))
}

// expired returns the highest value of column x that may have aged out by now.
func (w *world) expired() int64 {
	if !w.ruled && !w.struck(ruleTightened) {
		return 0
	}
	highest := w.lastValueBy(w.now() - w.maxAge() + w.timing.Grace)
	if w.upset == ruleRelaxed && w.schema.followed.Load() != 0 {
		return min(highest, w.schema.lastBefore.Load())
	}
	return highest
}

// excuseColumnX says what a read that began at some time may show of column x.
func (w *world) excuseColumnX(key string, s *step, began time.Duration) {
	s.expired = w.expired()
	// A row counts as mended once the cell that was deleted behind the proxy has expired, but it may still be read.
	if w.wasHarmed(key) && s.saw.x <= s.expired {
		s.saw.x = 0
	}
	if !w.struck(familyDropped) {
		return
	}
	if followed := time.Duration(w.schema.followed.Load()); followed != 0 && began > followed && s.saw.x != 0 {
		w.fail("a read of %s returned a cell of a family that was dropped, after init", key)
	}
	s.saw.x = 0
	s.expired = math.MaxInt64
}
