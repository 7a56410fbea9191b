package control

import (
	"context"
	"fmt"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/tenants"
)

// Pruning deletes a member's heartbeats up to the one that showed it to be gone, and no later one. A member that
// comes back registers before it reads the log, under a later stamp, so it is as safe as one that is new.

// prunedID names the row that keeps the last lapse of all pruned members. It has the form of a member that left,
// so that every release's [Control.LastLapse] counts it. It sorts last, so that a scan which misses a pruned row
// finds it.
const prunedID = "~pruned"

// Prune deletes the rows of members that are gone. It does not read those of live ones.
func (c *Control) Prune(ctx context.Context) error {
	now := c.cfg.Now()
	read := c.memberRows("")
	read.Filter = bt.Chain(bt.Latest, bt.Times(0, now.Add(-c.Timing().Lease).UnixMilli()*1000))
	members, err := c.heartbeats(ctx, read)
	if err != nil {
		return err
	}
	return c.prune(ctx, members, now)
}

// PruneSome is [Control.Prune] for a random 32nd of all ids. It returns how many live proxies it found among them,
// which is the caller's measure of the fleet.
func (c *Control) PruneSome(ctx context.Context) (proxies int, err error) {
	now := c.cfg.Now()
	members, err := c.heartbeats(ctx, c.memberRows(NewMemberID()[:1]))
	if err != nil {
		return 0, err
	}
	for _, m := range members {
		if m.Role == tenants.Proxy && Live(m, now) {
			proxies++
		}
	}
	return proxies, c.prune(ctx, members, now)
}

// prunable reports whether m has been gone for so long that no late heartbeat can bring its row back, and that
// neither its row nor its lapse would vouch for the log.
func prunable(m tenants.Member, grace time.Duration, now time.Time) bool {
	before := now.Add(-(m.Lease + m.WriteTimeout + grace))
	return m.ID != prunedID && gone(m, grace, now) && m.Seen.Before(before) && lastLapse(m, now).Before(before)
}

// prune deletes the rows of those of members that can go. They must have been read after now.
func (c *Control) prune(ctx context.Context, members []tenants.Member, now time.Time) error {
	grace := c.Bound().Grace
	pruned := tenants.Member{ID: prunedID, Role: tenants.Proxy, Left: true}
	var deletes []bt.Write
	for _, m := range members {
		if !prunable(m, grace, now) {
			continue
		}
		if lapse := lastLapse(m, now); lapse.After(pruned.Lapsed) {
			pruned.Lapsed = lapse
			pruned.Seen = lapse // of two such rows, the one with the later lapse stands
		}
		upToLast := bt.DeleteColumn(reportFamily, []byte(memberColumn), 0, (m.Seen.UnixMilli()+1)*1000)
		deletes = append(deletes, bt.Write{Key: memberPrefix + m.ID, Mutations: []*pb.Mutation{upToLast}})
	}
	if !pruned.Lapsed.IsZero() {
		if err := c.publishMember(ctx, pruned); err != nil {
			return fmt.Errorf("prune the members: %w", err)
		}
	}
	const perRequest = 1000
	for writes := range slices.Chunk(deletes, perRequest) {
		for _, res := range c.table.ApplyAll(ctx, writes) {
			if res.Err != nil {
				return fmt.Errorf("prune the members: %w", res.Err)
			}
		}
	}
	return nil
}
