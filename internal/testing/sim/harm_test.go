package sim

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// harm is a row that was changed behind the product's back, in either table. The package comment says
// what is excused for it. It is guarded by world.tables.
type harm struct {
	at time.Duration
	// settled is when the writes have landed whose intents the harm may have removed.
	settled time.Duration
	// sound means that the row was clean and equal at the last look.
	sound bool
	// plainSince, if set, is since when it has been clean and different, with no write to it.
	plainSince time.Duration
	// mended, if set, is when the row came back under every rule.
	mended time.Duration
}

func (w *world) harmed(key string) *harm {
	if h := w.watch.harms[key]; h != nil && h.mended == 0 && !w.watch.lost[key] {
		return h
	}
	return nil
}

// lose gives up on a row's history from some time on.
func (w *world) lose(key string, since time.Duration, why string) {
	if !w.watch.lost[key] {
		w.watch.lost[key] = true
		w.cut(key, since)
		w.count("rows excused: "+why, 1)
		w.note("watch", "%s is excused: %s", key, why)
	}
}

// excusesRead reports whether a read that ends now may have met a row that was harmed.
func (w *world) excusesRead(key string, began time.Duration) bool {
	w.tables.Lock()
	defer w.tables.Unlock()
	h := w.watch.harms[key]
	return h != nil && (h.mended == 0 || h.mended >= began)
}

func (w *world) wasHarmed(key string) bool {
	w.tables.Lock()
	defer w.tables.Unlock()
	return w.watch.harms[key] != nil
}

func (w *world) writeBehindProxy(d dice) {
	key := pick(d, w.fitKeys()...)
	s := step{verb: pick(d, setB, setB, deleteRow), value: w.nextValue()}
	mut := bt.Set("d", []byte("b"), -1, encode(s.value))
	if s.verb == deleteRow {
		mut = &pb.Mutation{Mutation: &pb.Mutation_DeleteFromRow_{DeleteFromRow: &pb.Mutation_DeleteFromRow{}}}
	}
	w.must(w.table(testbed.Source).Mutate(context.Background(), key, mut))
	w.note("UPSET", "%s %v", key, s)
	now := w.now()
	w.watch.harms[key] = &harm{at: now, settled: now}
	if w.watch.moved[key] { // nobody reads its source any more, so its history goes on without this write
		w.watch.harms[key].mended = now
		w.count("writes excused: behind the proxy, to a row at home", 1)
		return
	}
	w.add(key, s, span{now, now}, span{now, now})
	w.checkRows([]string{key})
}

func (w *world) damageTarget(d dice) {
	ctx, keys := context.Background(), w.fitKeys()
	switch w.upset {
	case targetEmptied:
		w.must(w.admin.DropAllRows(ctx, testbed.Target))
	case targetFamilyLost:
		w.watch.lostFamily = pick(d, w.watch.migration.Mapper.Shape().Target.Families...).Name
		w.must(w.admin.DeleteColumnFamily(ctx, testbed.Target, w.watch.lostFamily))
	default:
		rows := []string{w.targetRow(pick(d, keys...)), w.targetRow(pick(d, keys...))}
		keys = slices.DeleteFunc(keys, func(key string) bool { return !slices.Contains(rows, w.targetRow(key)) })
		for _, name := range rows {
			w.must(w.admin.DropRowRange(ctx, testbed.Target, name))
		}
	}
	w.watch.damagedAt = w.now()
	for _, key := range keys {
		w.watch.harms[key] = &harm{at: w.now(), settled: w.now() + w.timing.Settle()}
		if w.watch.moved[key] {
			w.lose(key, w.now(), "damaged at home in the target")
		}
	}
	w.checkRows(keys)
}

func (w *world) targetRow(key string) string {
	slot, err := w.watch.migration.Mapper.Layout.Locate(key)
	w.must(err)
	return slot.Row
}

// lookAtHarm follows a harmed row until it is mended or lost.
func (w *world) lookAtHarm(h *harm, state *log.State, target reader.Entry) {
	key, now := target.Key, w.now()
	source, equal := w.compare(target)
	standing := state.Of(key[:1])
	swept := standing.Swept && w.watch.appendedAt[standing.SweptUnder] > h.settled
	switch {
	case swept, now >= h.settled && equal && !target.Dirty, now >= h.settled && target.Home && h.sound:
		h.mended = now
		w.count("harmed rows mended", 1)
		w.note("watch", "%s is mended", key)
	case target.Home:
		w.lose(key, h.at, "harmed after the last check, and then moved")
	}
	h.sound = equal && !target.Dirty
	switch {
	case equal || target.Dirty || len(source) == 0 || w.journalled(key):
		h.plainSince = 0
	case h.plainSince == 0:
		h.plainSince = now
	}
}

// stir notes that rows have been written, so that a comparison may have taken them to be in flight.
func (w *world) stir(keys []string) {
	for _, key := range keys {
		if h := w.harmed(key); h != nil {
			h.plainSince = 0
		}
	}
}

// checkStepUp fails a step that a command took over harm which was there to see when it started.
func (w *world) checkStepUp(by *process, tenant string, to tenants.Rung) {
	for _, key := range w.fitKeys() {
		if key[:1] == tenant && to >= tenants.RungStrict && w.plainBefore(key, by.started) {
			w.fail("%s took %s to rung %d, although %s differed all the while", by.name, tenant, to, key)
		}
	}
	damaged := w.watch.damagedAt != 0 && w.watch.damagedAt < by.started
	if to >= tenants.RungVerify && damaged && w.targetIsBroken() {
		w.fail("%s took %s to rung %d after the upset: %s", by.name, tenant, to, w.upset)
	}
}

func (w *world) plainBefore(key string, t time.Duration) bool {
	h := w.harmed(key)
	return h != nil && h.plainSince != 0 && h.plainSince < t
}

// targetIsBroken reports whether the target still lacks its marker or a family.
func (w *world) targetIsBroken() bool {
	if w.upset == targetFamilyLost {
		schema := w.schemaOf(w.cfg.Target)
		return schema.Family(w.watch.lostFamily) == nil
	}
	// A table that is gone has none.
	marker, _ := w.watch.migration.Pairing.ReadMarker(context.Background(), w.watch.migration.Tables.Target)
	return marker == nil
}

// checkHarmAtEnd holds the close to the harm that its audit could see, and gives up on what came later.
func (w *world) checkHarmAtEnd(e log.Entry) {
	for _, key := range w.fitKeys() {
		closes := e.Kind == log.KindClose || (e.Kind == log.KindCloseTenants && slices.Contains(e.Tenants, key[:1]))
		switch {
		case closes && len(e.Overrides) == 0 && w.plainBefore(key, w.watch.appendedAt[e.Under]):
			w.fail("finish closed the migration, although %s differed all through its audit", key)
		case e.Kind == log.KindFinish:
			w.endHarm(key)
		}
	}
}

// endHarm settles any harm to a row whose tenant has finished.
func (w *world) endHarm(key string) {
	switch h := w.harmed(key); {
	case h == nil:
	case h.sound:
		h.mended = w.now()
	default:
		w.lose(key, h.at, "harmed after the audit")
	}
}

// beyondSaving reports whether a row that finish lists is one that an operator can only leave behind.
func (w *world) beyondSaving(key string) bool {
	w.tables.Lock()
	defer w.tables.Unlock()
	return w.watch.harms[key] != nil && w.watch.moved[key]
}

// deleteTarget does as the refusal of an emptied target says, once every tenant is pending.
func (w *world) deleteTarget() {
	w.tables.Lock()
	defer w.tables.Unlock()
	if len(named(w.log.Load(), tenants.RungReplicate, tenants.RungFinished)) == 0 && w.targetIsBroken() {
		_ = w.admin.DeleteTable(context.Background(), testbed.Target) // it may be gone already
		w.count("targets deleted to start again", 1)
	}
}
