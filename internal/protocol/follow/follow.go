// Package follow keeps a process that serves a finished table in step with the table's revision.
//
// Nobody knows which translators exist, so a change is not acknowledged but waited out. A read of the revision
// earns a lease. Whoever changes the revision waits for a lease and the time that a write takes to settle. By
// then a translator has either read the change or lost its lease, and without a lease it removes no expired cell.
// It goes on serving, so an outage of the marker's row costs no availability.
package follow

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
)

// Role says for whom a process serves a finished table.
type Role struct {
	proxy bool
	// successor is the migration that the proxy belongs to, if that has the table as its source.
	successor string
}

// The roles.
var (
	// ForApplication is that of a proxy, which has to make way for the table's successor.
	ForApplication = Role{proxy: true}
	// ForOwner is that of commands and jobs.
	ForOwner = Role{}
)

// ForSuccessor returns the role of a proxy of a migration that has the table as its source. It outlives an abort,
// and then has to make way for the next.
func ForSuccessor(name string) Role { return Role{proxy: true, successor: name} }

func (r Role) makesWayFor(s *marks.Successor) bool {
	return r.proxy && s != nil && s.Name != r.successor
}

// Follower follows one table. Until [Follower.Begin] it does nothing. It is safe for concurrent use.
type Follower struct {
	cfg    config.Config
	tables *tables.Tables
	mapper *mapper.Mapper
	view   atomic.Pointer[view]
	// turn is held for a read of the revision, so that none is installed after a later one.
	turn    chan struct{}
	stop    func()
	running sync.WaitGroup

	role Role // set before the first view

	// The rest belongs to whoever holds the turn.
	state     *log.State // as the migration ended
	self      marks.Translator
	announced bool
}

// view is the table's definition as it was last read. It never changes once made.
type view struct {
	definition *marks.Definition // nil until a finished one has been read
	leaseEnd   time.Time
	// keepUntil is when the writes have ended that began under other families.
	keepUntil time.Time
	// failedAt is when a read last failed, if none has succeeded since.
	failedAt time.Time
	// refusal is set once the table is its successor's.
	refusal error
	// succeeded means that the table has a successor, for which this process has to make way.
	succeeded bool
}

// New returns the follower of a migration's target.
func New(t *tables.Tables, m *mapper.Mapper) *Follower {
	return &Follower{cfg: t.Config, tables: t, mapper: m, turn: make(chan struct{}, 1), stop: func() {}}
}

// Begin gives the mapper the families of a migration that ended at state, and then keeps them up to date until
// [Follower.Close]. Only the first call counts. It reads nothing itself, and leaves the follower without a lease.
func (f *Follower) Begin(ctx context.Context, state *log.State, role Role) error {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	if f.state != nil {
		return nil
	}
	if err := f.mapper.Follow(state); err != nil {
		return err
	}
	f.role = role
	f.state = state
	host, _ := os.Hostname() // only a label
	f.self = marks.Translator{ID: control.NewMemberID(), Service: f.cfg.Service, Host: host}
	f.view.Store(&view{})
	ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	f.running.Go(func() { f.run(ctx) })
	return nil
}

// Close stops following. No write may be running.
func (f *Follower) Close(ctx context.Context) {
	f.stop()
	f.running.Wait()
	ctx, cancel := f.tables.Promptly(ctx)
	defer cancel()
	if f.takeTurn(ctx) == nil {
		f.withdraw(ctx)
		<-f.turn
	}
}

func (f *Follower) run(ctx context.Context) {
	for failing := false; ; {
		// Pods that started together must not read together.
		pause := interval.RevisionPoll(f.timing(f.view.Load()))
		if bt.Sleep(ctx, pause-rand.N(pause/4+1)) != nil {
			return
		}
		limited, cancel := context.WithTimeout(ctx, pause)
		err := f.Refresh(limited)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			f.cfg.Logger.WarnContext(ctx, "cannot read the table's revision, so expired cells will be kept", "error", err)
		}
		failing = err != nil
	}
}

// timing returns the table's timings, or this process's own until those are known.
func (f *Follower) timing(v *view) config.Timing {
	if v.definition == nil {
		return f.cfg.LiveTiming()
	}
	return v.definition.Timing()
}

func (f *Follower) takeTurn(ctx context.Context) error {
	select {
	case f.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Refresh makes one attempt to read the revision and renew the lease.
func (f *Follower) Refresh(ctx context.Context) error {
	if err := f.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-f.turn }()
	return f.refresh(ctx)
}

func (f *Follower) refresh(ctx context.Context) error {
	old := f.view.Load()
	next, err := f.read(ctx, old)
	if err != nil {
		next = new(*old)
		next.failedAt = time.Now()
	}
	f.view.Store(next)
	if err != nil {
		return err
	}
	refusing := next.refusal != nil
	if refusing && old.refusal == nil {
		f.cfg.Logger.Log(ctx, tables.LevelPage, "this translator refuses all requests", "why", bt.Message(next.refusal))
	}
	if !next.succeeded || refusing {
		f.withdraw(ctx)
		return nil //nolint:nilerr // the refusal is for requests; the look itself has succeeded
	}
	f.announced = true
	f.self.Seen = f.cfg.Now().UTC()
	// One that goes unheard is cut off when the table is retired, which loses no write.
	_ = f.self.Announce(ctx, f.tables.Target)
	return nil
}

func (f *Follower) withdraw(ctx context.Context) {
	if f.announced && f.self.Withdraw(ctx, f.tables.Target) == nil {
		f.announced = false
	}
}

// read returns the view that follows old. The mapper has its families before anyone has its lease.
func (f *Follower) read(ctx context.Context, old *view) (*view, error) {
	began := time.Now()
	d, err := marks.ReadDefinition(ctx, f.tables.Target, old.definition)
	if err != nil {
		return nil, err
	}
	next := &view{keepUntil: old.keepUntil}
	if !d.Finished() {
		if old.definition != nil && !f.mapper.Layout.Native() {
			return nil, fmt.Errorf("%s no longer has its marker", f.tables.Target.Name)
		}
		// Finish has yet to write it, or the table needs none. Either way there is no revision to miss.
		next.leaseEnd = began.Add(f.timing(next).Lease)
		return next, nil
	}
	next.definition = d
	next.leaseEnd = began.Add(f.timing(next).Lease)
	if families := d.Revision.Families; d.Revision.ID != "" && !reflect.DeepEqual(families, f.state.Families) {
		revised := *f.state
		revised.Families = families
		if err := f.mapper.Follow(&revised); err != nil {
			return nil, err
		}
		f.state = &revised
		if old.definition != nil {
			next.keepUntil = time.Now().Add(f.cfg.LiveTiming().WriteTimeout)
		}
	}
	next.succeeded = f.role.makesWayFor(d.Revision.Successor)
	if next.succeeded && d.Revision.Successor.Retired {
		next.refusal = errRetired(f.tables.Target.Name, d.Revision.Successor.Name)
	}
	return next, nil
}
