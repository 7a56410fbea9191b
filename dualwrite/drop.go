package dualwrite

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Bigtable's own DropRowRange leaves no intent, and takes effect at no bounded time. So the proxy lists the rows and
// deletes each with an ordinary write, which the protocol keeps deleted through syncs, backfills and rollbacks.
//
// It lists the source and then the target, because a row's home moves that way and never back. A row that the first
// pass does not find is absent or at home in the target, and then the view of the second pass allows for that.

const (
	// dropBatch is how many rows one bulk write deletes. The proxy holds no more keys than that.
	dropBatch = 250
	// dropBacklog is how many rows may await their sync before a drop pauses.
	dropBacklog = 4 * dropBatch
)

var (
	errNoDropTarget = status.Error(codes.InvalidArgument,
		"btmigrate: give a row key prefix, or delete_all_data_from_table")
	errDropCut = status.Error(codes.Unavailable, "btmigrate: the proxy is closing")
)

// drop is one DropRowRange request.
type drop struct {
	proxy   *Proxy
	e       *engine
	keys    row.Range
	batch   []writer.Request
	deleted int
	// refused is the first error that concerned one row only. The other rows are deleted all the same.
	refused error
}

func (p *Proxy) dropRowRange(ctx context.Context, e *engine, req *adminpb.DropRowRangeRequest) error {
	if len(req.GetRowKeyPrefix()) == 0 && !req.GetDeleteAllDataFromTable() {
		return errNoDropTarget
	}
	d := drop{proxy: p, e: e, keys: row.Prefix(string(req.GetRowKeyPrefix()))}
	err := d.fromSource(ctx)
	if err == nil {
		err = d.fromTarget(ctx)
	}
	if err = cmp.Or(err, d.refused); err != nil {
		return bt.Annotate(err, fmt.Sprintf("DropRowRange is incomplete after %d rows, and can be sent again", d.deleted))
	}
	return nil
}

// fromSource deletes the rows that may be at home in the source. It takes them as they are stored, because a
// rollback would show those that the exclusions hide.
func (d *drop) fromSource(ctx context.Context) error {
	look, err := d.e.look()
	if err != nil || look.Finished() {
		return err
	}
	owner, rungs, allFit := d.e.rungsOf(look.State, d.keys)
	needed := rungs.Any(tenants.RungPending, tenants.RungHandover)
	if !needed && !allFit && !look.Of(owner.Tenant).LeftSource() {
		needed, err = d.e.migration.Marks.HasStrays(ctx, owner.Tenant, d.e.tables.Target, d.e.tables.Patient())
	}
	if err != nil || !needed {
		return err
	}
	err = d.e.migration.SourceKeys(ctx, d.keys, func(key string) error {
		if tenant, fits := d.e.mapper.Tenants.Of(key); fits && look.Rung(tenant) >= tenants.RungStopWrite {
			return nil
		}
		return d.add(ctx, key)
	})
	if err != nil {
		return err
	}
	return d.flush(ctx)
}

// fromTarget deletes the rows that may be at home in the target, and those that are on their way there.
func (d *drop) fromTarget(ctx context.Context) error {
	if err := d.e.migration.Follower.AdmitRead(ctx); err != nil {
		return err
	}
	look, err := d.e.look()
	if err != nil {
		return err
	}
	leftBehind := func(tenant string) bool { return look.Finished() && look.Of(tenant).Skipped }
	owner, rungs, _ := d.e.rungsOf(look.State, d.keys)
	if owner.Single && leftBehind(owner.Tenant) {
		return writer.Skipped(owner.Tenant)
	}
	if !anyHomeInTarget(look, rungs) {
		return nil
	}
	err = d.e.reader.Keys(ctx, d.keys, func(key string) error {
		tenant, fits := d.e.mapper.Tenants.Of(key)
		if fits && (leftBehind(tenant) || !anyHomeInTarget(look, routing.Only(look.Rung(tenant)))) {
			return nil
		}
		return d.add(ctx, key)
	})
	if err != nil {
		return err
	}
	return d.flush(ctx)
}

// anyHomeInTarget reports whether a tenant that look has at one of rungs may have a row at home in the target.
func anyHomeInTarget(look control.Look, rungs routing.RungSet) bool {
	for rung := range tenants.RungFinished + 1 {
		if rungs.Has(rung) && routing.Of(look, rung).Write >= routing.WriteUnlessSealed {
			return true
		}
	}
	return false
}

func (d *drop) add(ctx context.Context, key string) error {
	write := bt.Write{Key: strings.Clone(key), Mutations: []*pb.Mutation{bt.DeleteRow()}}
	d.batch = append(d.batch, writer.Request{Write: write})
	if len(d.batch) < dropBatch {
		return nil
	}
	return d.flush(ctx)
}

// flush deletes the batch. It repeats no delete: one that landed late, after the drop had reported success, would
// take a newer row with it.
func (d *drop) flush(ctx context.Context) (failure error) {
	batch := d.batch
	d.batch = nil
	if len(batch) == 0 {
		return nil
	}
	if err := d.awaitSyncs(ctx); err != nil {
		return err
	}
	if d.proxy.closed.Load() {
		return errDropCut
	}
	serve.Admitted(ctx, d.e.migration.Follower, d.e.writer, batch, d.e.accesses.configured.own)
	before := d.deleted
	for i := range batch {
		switch err := batch[i].Result.Err; {
		case err == nil:
			d.deleted++
		case bt.RowFault(err):
			d.refused = cmp.Or(d.refused, bt.Annotate(err, fmt.Sprintf("row %q", batch[i].Key)))
		default:
			failure = cmp.Or(failure, err)
		}
	}
	if len(batch) == dropBatch && d.deleted == before { // so the cause is not one row's
		return cmp.Or(failure, d.refused)
	}
	return failure
}

// awaitSyncs keeps the drop from filling the queue of syncs, which the application's other writes need. It gives up
// in time, as the backlog may be theirs, or that of a target which is down.
func (d *drop) awaitSyncs(ctx context.Context) error {
	timing := d.e.cfg.LiveTiming()
	limit := time.Now().Add(timing.Poll)
	for d.e.queue.Queued() > dropBacklog && time.Now().Before(limit) {
		if err := bt.Sleep(ctx, interval.DropPause(timing)); err != nil {
			return err
		}
	}
	return nil
}
