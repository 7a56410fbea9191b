package conformance

import (
	"fmt"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// migrate takes the world from a plain table to a translator, under random requests.
func (w *world) migrate() {
	w.fill()
	for _, name := range []string{"proxy-1", "proxy-2"} {
		time.Sleep(170 * time.Millisecond) // so that they poll at different times
		w.proxies = append(w.proxies, w.startProxy(w.as(name)))
	}
	if w.g.excludes {
		w.leaveOut()
	}
	w.climb()
	w.finish()
	w.translate()
	for tenant := range w.counts.mismatched.Range {
		w.fail("a shadow read of tenant %q differed after its sweep", tenant)
	}
	w.tally.Runs++
	w.tally.DirtyReads += w.counts.dirtyReads.Load()
}

// fill writes the same random rows to the source and the oracle.
func (w *world) fill() {
	direct := newTable("the source", w.Client, w.Server.Conn(""))
	for range 5 {
		w.bulk(direct, w.g.mutateRows(w.writableKey, true))
		time.Sleep(time.Millisecond)
	}
}

// movers are those who move. The other tenants follow "*".
func (w *world) movers() []string {
	if w.scenario.movers != nil {
		return append(slices.Clone(w.scenario.movers), tenants.Everyone)
	}
	if w.g.tenantAt < 0 {
		return []string{tenants.Everyone}
	}
	return []string{"a", "a!", tenants.Everyone}
}

// climb moves tenants at random, mostly up, until all are at stop-write. Now and then it takes the
// control table from a proxy for a few moves.
func (w *world) climb() {
	var reconnect func()
	for {
		left := slices.DeleteFunc(w.movers(), func(s string) bool { return w.state.Rung(s) == tenants.RungStopWrite })
		if len(left) == 0 {
			break
		}
		mover := pick(w.g, left...)
		rung, floor := w.state.Rung(mover), tenants.RungPending
		if w.g.excludes {
			floor = tenants.RungSwitchRead
		}
		switch {
		case w.cut == nil && w.g.oneIn(8):
			reconnect = w.disconnect(w.proxies[1])
		case w.cut != nil && (w.g.oneIn(4) || rung == tenants.RungPending): // it would keep the tenant in the source
			reconnect()
		case rung > floor && rung <= tenants.RungSwitchRead && w.g.oneIn(6):
			w.move(mover, rung-1)
		default:
			w.move(mover, rung+1)
		}
	}
	if w.cut != nil {
		reconnect()
	}
}

func (w *world) disconnect(proxy *table) (reconnect func()) {
	remove := w.Server.Inject(emulator.Fault{
		Match: emulator.Match{Table: testbed.Control, Caller: proxy.name}, Err: status.Error(codes.Unavailable, "cut off"),
	})
	w.cut = proxy
	time.Sleep(w.Config.Timing.Lease)
	w.requests(3 * *pace)
	return func() {
		remove()
		time.Sleep(2 * w.Config.Timing.Lease)
		w.cut = nil
	}
}

// move takes a mover one rung, after the job that the rung needs. It goes past the gates, so that
// tenants rest on every rung and reach stop-write with ranges that their layout cannot serve.
func (w *world) move(mover string, to tenants.Rung) {
	names, up := []string{mover}, to > w.state.Rung(mover)
	switch {
	case up && to == tenants.RungVerify:
		w.during(func() error {
			_, err := backfill.Run(w.Ctx, w.Config, backfill.Options{Tenants: names, Workers: 2})
			return err
		})
	case up && (to == tenants.RungStrict || to == tenants.RungHandover):
		w.during(func() error {
			res, err := verify.Sweep(w.Ctx, w.Config, verify.Options{Tenants: names, Workers: 2})
			if err == nil && to == tenants.RungHandover && res.Differences() > 0 {
				return fmt.Errorf("the sweep at switch-read found differences: %+v", res.Bypassed)
			}
			return err
		})
	}
	w.reach = max(w.reach, to)
	w.during(func() error {
		state, err := w.control.Update(w.Ctx, func(*log.State) (*log.Entry, error) {
			return &log.Entry{Kind: log.KindMove, Tenants: names, To: to}, nil
		})
		if err != nil {
			return err
		}
		return w.control.Await(w.Ctx, state.Seq, time.Now())
	})
	if up && to == tenants.RungStrict { // shadow reads may have met what the sweep had yet to repair
		w.counts.mismatched.Delete(mover)
	}
	w.state = w.State()
	w.requests(*pace)
	if w.g.oneIn(3) {
		w.audit()
	}
}

// during sends requests while an operator's step runs.
func (w *world) during(step func() error) {
	done := make(chan error, 1)
	go func() { done <- step() }()
	defer func() {
		if err := <-done; err != nil && !w.T.Failed() {
			w.fail("%v", err)
		}
	}()
	for range *pace / 2 {
		w.requests(2)
		time.Sleep(time.Duration(w.g.IntN(200)) * time.Millisecond)
	}
}

// leaveOut takes everyone to switch-read, from where the application no longer sees excluded data.
func (w *world) leaveOut() {
	for rung := tenants.RungReplicate; rung <= tenants.RungStrict; rung++ {
		w.move(tenants.Everyone, rung)
	}
	w.Force(tenants.RungSwitchRead, tenants.Everyone)
	w.state, w.reach, w.full = w.State(), tenants.RungSwitchRead, false
	for _, key := range w.allKeys() {
		w.scrub(key)
	}
}

// scrub deletes from one of the oracle's rows what the exclusions leave out.
func (w *world) scrub(key string) {
	if _, fits := w.tenants.Of(key); !w.g.excludes || w.full || !fits || len(key) > 4096 {
		return
	}
	muts := []*pb.Mutation{deleteFamily("old"), deleteColumn("d", "b", nil)}
	for family := range w.scenario.families() {
		for _, qualifier := range qualifiers {
			muts = append(muts,
				deleteColumn(family, qualifier, &pb.TimestampRange{EndTimestampMicros: exclusions.Before.UnixMicro()}))
		}
	}
	if w.excluded(key) {
		muts = []*pb.Mutation{deleteRow()}
	}
	w.Must(w.oracle.do(&pb.MutateRowRequest{TableName: tableName, RowKey: []byte(key), Mutations: muts}).err)
}

// finish deletes the rows that fit no tenant, as an operator must, and ends the migration.
func (w *world) finish() {
	for _, key := range w.allKeys() {
		if _, fits := w.tenants.Of(key); !fits {
			w.send(w.proxies[0], &pb.MutateRowRequest{
				TableName: tableName, RowKey: []byte(key), Mutations: []*pb.Mutation{deleteRow()},
			})
		}
	}
	w.closed = true
	w.during(func() error {
		_, err := w.Driver().Finish(w.Ctx, cutover.FinishOptions{Workers: 2})
		return err
	})
	w.state = w.State()
	w.requests(5 * *pace)
	w.audit()
}

// translate serves the table with neither the source nor the control table.
func (w *world) translate() {
	for _, id := range []string{testbed.Source, testbed.Control, testbed.Journal} {
		w.Must(w.Admin.DeleteTable(w.Ctx, id))
	}
	cfg := w.as("translator")
	cfg.Finished = true
	w.proxies = []*table{w.startProxy(cfg)}
	w.requests(5 * *pace)
	w.audit()
}
