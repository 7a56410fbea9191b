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

	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/internal/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// watch checks the invariants by reading the tables after each write, before any other call lands.
type watch struct {
	mirror   *mirror.Mirror
	request  proto.Message    // of the call that is being applied
	moved    map[string]bool  // the rows that have been at home in the target
	provenAt map[string]int64 // the entry since which each tenant has stood proven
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
			if applied && (w.watch.moved[key] || w.log.Load().Finished()) {
				w.fail("invariant 1: %s wrote %s to the source, which is no longer its home", c.p.name, key)
			}
		}
		w.leaveTrail(c, keys)
		w.checkRows(keys)
	case c.table == testbed.Target:
		held := slices.DeleteFunc(w.keys(), func(key string) bool {
			slot, err := w.watch.mirror.Layout.Locate(key)
			return err != nil || !slices.Contains(keys, slot.Row)
		})
		w.leaveTrail(c, held)
		w.checkRows(held)
	case c.table == testbed.Journal:
		w.checkRows(keys)
	}
}

func (w *world) counted(c *call) {
	if w.count("calls", 1); *traceAll {
		request := fmt.Sprint(w.watch.request)
		_, request, _ = strings.Cut(request, c.table+`"`)
		w.note(c.p.name, "%s %s sent at %.4f %s: %.400s -> %.200q %v", path.Base(c.method), c.table, c.sent.Seconds(), c.fate.name, request, c.replies, c.end)
	}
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
	state, m, ctx := w.log.Load(), w.watch.mirror, context.Background()
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == strayKey || !state.Of(key[:1]).Swept })
	if len(keys) == 0 || state.Finished() {
		return
	}
	targets, err := m.Lookup(ctx, keys, mirror.Query{})
	for i := 0; i < len(targets) && err == nil; i++ {
		switch target, key := targets[i], keys[i]; {
		case target.Home && state.Rung(key[:1]) < tenants.RungStopWrite:
			w.fail("invariant 2: the home of %s moved at rung %d", key, state.Rung(key[:1]))
		case target.Home:
			w.watch.moved[key] = true
		case w.watch.moved[key]:
			w.fail("invariant 2: the home of %s moved back to the source", key)
		case !target.Dirty:
			err = w.checkEqual(state, target)
		}
	}
	if err != nil {
		w.fail("read %q: %v", keys, err)
	}
}

func (w *world) checkEqual(state *tenants.State, target mirror.Entry) error {
	m, ctx := w.watch.mirror, context.Background()
	source, err := m.Source.Row(ctx, target.Key, nil)
	if err != nil || row.Equal(source.Cells, target.Cells) {
		return err
	}
	excused := false
	err = m.EachJournalled(ctx, bt.Points([]string{target.Key}), func(string, []mirror.Intent) error {
		excused = state.Rung(target.Key[:1]) < tenants.RungSwitchRead
		return nil
	})
	if !excused {
		w.fail("invariant 3: %s is clean at rung %d and differs:\n  source %v\n  target %v", target.Key, state.Rung(target.Key[:1]), source.Cells, target.Cells)
	}
	return err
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
		c.received = told(func(l *lease) { l.read, l.until = max(l.read, state.Seq), l.heartbeat+w.timing.Lease })
	case len(keys) == 0:
	case strings.HasPrefix(keys[0], "member/"):
		c.received = told(func(l *lease) { l.heartbeat = c.sent })
	case strings.HasPrefix(keys[0], "log/"):
		w.followLog(state, keys[0])
	}
}

func (w *world) followLog(before *tenants.State, key string) {
	rec, err := w.watch.mirror.Control.Get(context.Background(), key)
	var e tenants.Entry
	if err == nil {
		e, err = tenants.DecodeEntry(rec.Value)
	}
	if err == nil && e.Seq <= before.Seq {
		return // the append lost
	}
	var after *tenants.State
	if err == nil {
		after, err = before.Apply(e)
	}
	if err != nil {
		w.fail("follow the log: %v", err)
		return
	}
	w.log.Store(after)
	w.appended(e)
	for _, tenant := range []string{"a", "b", "z"} {
		was, is := before.Of(tenant), after.Of(tenant)
		switch {
		case was.Rung != is.Rung:
			w.checkOneRungApart(tenant, was)
		case !was.Swept && is.Swept:
			w.watch.provenAt[tenant] = e.Seq
		case was.Swept && !is.Swept && e.Under > w.watch.provenAt[tenant]:
			w.fail("a sweep took away the proof of %s, which it had throughout", tenant)
		}
	}
	w.checkRows(w.keys())
}

// checkOneRungApart checks invariant 4 as a tenant leaves a rung.
func (w *world) checkOneRungApart(tenant string, was tenants.Standing) {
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
