package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// watch checks the invariants by reading the tables after each write, before any other call lands.
type watch struct {
	migration *protocol.Migration
	request   proto.Message    // of the call that is being applied
	moved     map[string]bool  // the rows that have been at home in the target
	provenAt  map[string]int64 // the entry since which each tenant has stood proven
	stopped   map[string]bool  // the tenants that have been at stop-write
	ended     map[string]bool  // those that have finished before the others

	appendedAt map[int64]time.Duration // by entry
	// logInDoubt is set from the loss of the log until its rebuild. The rungs then say nothing.
	logInDoubt bool

	harms      map[string]*harm
	lost       map[string]bool // the rows that harm has put beyond saving
	damagedAt  time.Duration
	lostFamily string
}

func newWatch(m *protocol.Migration) watch {
	return watch{
		migration: m, moved: map[string]bool{}, provenAt: map[string]int64{}, stopped: map[string]bool{},
		appendedAt: map[int64]time.Duration{}, harms: map[string]*harm{}, lost: map[string]bool{},
		ended: map[string]bool{},
	}
}

// lease is what a process has been told by the control table. It is worked out from the calls alone.
type lease struct {
	heartbeat time.Duration // when the last one that was answered was sent
	until     time.Duration
	read      int64 // the last entry that it can know of
}

// land applies a call.
func (w *world) land(c *call) {
	w.tables.Lock()
	defer w.tables.Unlock()
	w.partial, w.watch.request = c.fate.partial, nil
	c.exchange()
	w.counted(c)
	keys := written(w.watch.request)
	switch {
	case c.table == testbed.Control:
		w.watchControl(c, keys)
	case len(keys) == 0 || !errors.Is(c.end, io.EOF):
	case c.table == testbed.Source:
		for i, key := range keys {
			applied := c.fate.partial.EntryErr == nil || c.fate.partial.EntryErr(i, nil) == nil
			gone := w.watch.moved[key] || (w.log.Load().Finished() && !w.leftBehind(key))
			if applied && gone && !w.watch.lost[key] {
				w.fail("invariant 1: %s wrote %s to the source, which is no longer its home", c.p.name, key)
			}
		}
		w.leaveTrail(c, keys)
		w.stir(keys)
		w.checkRows(keys)
	case c.table == testbed.Target:
		held := slices.DeleteFunc(w.keys(), func(key string) bool {
			slot, err := w.watch.migration.Mapper.Layout.Locate(key)
			return err != nil || !slices.Contains(keys, slot.Row)
		})
		w.leaveTrail(c, held)
		w.stir(held)
		w.checkRows(held)
	case c.table == testbed.Journal:
		w.checkRows(keys)
	}
}

func (w *world) counted(c *call) {
	w.count("calls", 1)
	w.countShortcuts(c)
	if isPart(w.watch.request) {
		w.count("writes of a row in parts", 1)
	}
	if *traceAll {
		request := fmt.Sprint(w.watch.request)
		_, request, _ = strings.Cut(request, c.table+`"`)
		w.note(c.p.name, "%s %s sent at %.4f %s: %.400s -> %.200q %v",
			path.Base(c.method), c.table, c.sent.Seconds(), c.fate.name, request, c.replies, c.end)
	}
}

// isPart reports whether a request is the first part of a sync, which alone sets an intent and a token.
func isPart(req proto.Message) bool {
	write, _ := req.(*pb.CheckAndMutateRowRequest)
	muts := slices.Concat(write.GetTrueMutations(), write.GetFalseMutations())
	sets := func(prefix string) bool {
		return slices.ContainsFunc(muts, func(m *pb.Mutation) bool {
			cell := m.GetSetCell()
			return cell.GetFamilyName() == meta.Family && bytes.HasPrefix(cell.GetColumnQualifier(), []byte(prefix))
		})
	}
	return sets("i") && sets("t")
}

// written returns the keys that a request writes.
func written(req proto.Message) (keys []string) {
	switch req := req.(type) {
	case *pb.MutateRowsRequest:
		for _, e := range req.Entries {
			keys = append(keys, string(e.RowKey))
		}
	case interface{ GetRowKey() []byte }:
		keys = append(keys, string(req.GetRowKey()))
	}
	return keys
}

// checkRows checks invariants 2 and 3. A home moves only at a row that is clean, or by the sync that
// makes it so. So if every clean row equals its source, the two are equal when it moves.
func (w *world) checkRows(keys []string) {
	state, doubt := w.log.Load(), w.watch.logInDoubt
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		s := state.Of(key[:1])
		watched := s.Swept || w.watch.stopped[key[:1]] || (w.harmed(key) != nil && s.Rung >= tenants.RungVerify)
		return key == strayKey || w.watch.lost[key] || w.watch.ended[key[:1]] || !watched
	})
	if len(keys) == 0 || state.Finished() {
		return
	}
	targets, err := w.watch.migration.Reader.Lookup(context.Background(), keys, reader.Query{})
	w.must(err)
	for i, target := range targets {
		key := keys[i]
		if h := w.harmed(key); h != nil {
			w.lookAtHarm(h, state, target)
		}
		switch {
		case target.Home && !w.watch.stopped[key[:1]]:
			w.fail("invariant 2: the home of %s moved at rung %d", key, state.Rung(key[:1]))
		case target.Home:
			w.watch.moved[key] = true
		case w.watch.moved[key]:
			w.fail("invariant 2: the home of %s moved back to the source", key)
		case !target.Dirty && !doubt && state.Of(key[:1]).Swept && w.harmed(key) == nil:
			w.checkEqual(state, target)
		}
	}
}

// compare returns the source's cells, and whether the target has the same.
func (w *world) compare(target reader.Entry) (source []row.Cell, equal bool) {
	found, err := w.watch.migration.Tables.Source.Row(context.Background(), target.Key, nil)
	w.must(err)
	source = w.comparable(found.Cells)
	return source, row.Equal(source, w.comparable(target.Cells))
}

func (w *world) journalled(key string) (found bool) {
	keys := bt.Points([]string{key})
	w.must(w.watch.migration.Journal.Each(context.Background(), keys, func(string, []meta.Intent) error {
		found = true
		return nil
	}))
	return found
}

func (w *world) checkEqual(state *log.State, target reader.Entry) {
	source, equal := w.compare(target)
	rung := state.Rung(target.Key[:1])
	if !equal && (rung >= tenants.RungSwitchRead || !w.journalled(target.Key)) {
		w.fail("invariant 3: %s is clean at rung %d and differs:\n  source %v\n  target %v",
			target.Key, rung, source, target.Cells)
	}
}

// watchControl follows the log, and what each process learns of it.
func (w *world) watchControl(c *call, keys []string) {
	p, state := c.p, w.log.Load()
	told := func(change func(*lease)) func() {
		return func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			change(&p.lease)
		}
	}
	switch {
	case len(keys) == 0 && bytes.Contains(c.request, []byte("log/")):
		c.received = told(func(l *lease) {
			l.read = max(l.read, state.Seq)
			l.until = l.heartbeat + w.leastTiming().Lease
		})
	case len(keys) == 0:
	case strings.HasPrefix(keys[0], "member/") && bytes.Contains(c.request, []byte(`"leaves_at"`)):
		w.count("members that left with writes in doubt", 1)
	case strings.HasPrefix(keys[0], "member/") && !bytes.Contains(c.request, []byte(`"role"`)):
		w.count("members pruned", len(keys))
	case strings.HasPrefix(keys[0], "member/") && !bytes.Contains(c.request, []byte(`"left"`)):
		c.received = told(func(l *lease) { l.heartbeat = c.sent })
	case strings.HasPrefix(keys[0], "log/") && errors.Is(c.end, io.EOF):
		w.followLog(p, state, keys[0])
	}
}

func (w *world) followLog(by *process, before *log.State, key string) {
	rec, err := w.watch.migration.Tables.Control.Get(context.Background(), key)
	w.must(err)
	e, err := log.DecodeEntry(rec.Value)
	w.must(err)
	var after *log.State
	switch {
	case w.watch.logInDoubt:
		after = w.refold()
	case e.Seq > before.Seq: // otherwise the append lost
		after, err = before.Apply(e)
		w.must(err)
	}
	if w.watch.logInDoubt && e.Kind == log.KindMove && e.To == tenants.RungStopWrite {
		for _, key := range w.rowsOf(e.Tenants) { // a member may read it, whatever precedes it
			w.watch.stopped[key[:1]] = true
		}
	}
	if e.Kind == log.KindFinishTenants && (after != nil || w.watch.logInDoubt) {
		for _, tenant := range e.Tenants {
			w.watchEnd(tenant)
		}
	}
	if after == nil || after.Seq == before.Seq {
		return
	}
	w.log.Store(after)
	w.watch.appendedAt[e.Seq] = w.now()
	w.appended(e)
	if e.Kind == log.KindSchema {
		w.followSchema(after)
	}
	for _, tenant := range []string{"a", "b", "z"} {
		w.checkStanding(by, e, tenant, before.Of(tenant), after.Of(tenant))
	}
	w.watch.logInDoubt = w.watch.logInDoubt && after.RebuildSeq == 0
	w.checkHarmAtEnd(e)
	w.checkRows(w.keys())
}

// checkStanding checks what an entry has done to a tenant.
func (w *world) checkStanding(by *process, e log.Entry, tenant string, was, is log.Standing) {
	if e.Kind == log.KindRebuild && w.watch.stopped[tenant] && is.Rung < tenants.RungStopWrite {
		w.fail("the rebuild took %s back from stop-write", tenant)
	}
	if e.Kind == log.KindRebuild && w.watch.ended[tenant] && is.Rung < tenants.RungFinished {
		w.fail("the rebuild took %s back from the last rung", tenant)
	}
	if is.Committed && is.Rung == tenants.RungFinished {
		w.watchEnd(tenant)
	}
	if is.Rung >= tenants.RungStopWrite && !is.Skipped {
		w.watch.stopped[tenant] = true
	}
	switch {
	case w.watch.logInDoubt:
	case is.Rung > was.Rung && e.Kind == log.KindMove:
		w.checkOneRungApart(tenant, was)
		w.checkStepUp(by, tenant, is.Rung)
		w.checkSoak(tenant, was)
	case was.Rung != is.Rung:
		w.checkOneRungApart(tenant, was)
	case !was.Swept && is.Swept:
		w.watch.provenAt[tenant] = e.Seq
	case was.Swept && !is.Swept && e.Under > w.watch.provenAt[tenant] && !w.mayStick():
		w.alarm("a sweep took away the proof of %s, which it had throughout", tenant)
	}
}

// checkSoak checks, as a tenant steps up from switch-read, that a sweep followed its final soak.
func (w *world) checkSoak(tenant string, was log.Standing) {
	if was.Rung != tenants.RungSwitchRead || w.finalSoak == 0 {
		return
	}
	w.count("final soaks served", 1)
	// An entry bears the time at which it was sent, and may land a write's timeout and grace later.
	slack := w.skew
	if !w.faultFree {
		slack += w.timing.Settle()
	}
	soaked := w.watch.appendedAt[was.SweptUnder] - w.watch.appendedAt[was.SoakSeq]
	if !was.Swept || soaked < w.finalSoak-slack-100*time.Millisecond {
		w.fail("%s left switch-read on a sweep that began %v into a final soak of %v", tenant, soaked, w.finalSoak)
	}
}

// checkOneRungApart checks invariant 4 as a tenant leaves a rung.
func (w *world) checkOneRungApart(tenant string, was log.Standing) {
	for _, s := range w.fleet {
		p := s.current.Load()
		p.mu.Lock()
		l := p.lease
		p.mu.Unlock()
		if !p.restarting.Load() && l.until > w.now() && l.read < was.MoveSeq {
			w.fail("invariant 4: %s left rung %d, which %s has not seen although its lease holds", tenant, was.Rung, p.name)
		}
	}
}
