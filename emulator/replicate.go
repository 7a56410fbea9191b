package emulator

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// replication holds the writes that only their own cluster has seen.
//
// A cluster's row is the row that all agree on, followed by that cluster's pending writes. Writes
// join the agreed row in the order in which they were made, so the clusters converge on the last
// writer, and additions to an aggregate all count. Whoever locks the table delivers what is due,
// so no goroutine is needed.
type replication struct {
	queue     []*change // oldest first
	rows      map[string]*pendingRow
	delivered int // how many changes have left the queue
}

// change is one write on its way to the other clusters.
type change struct {
	origin *table
	made   time.Time
	key    []byte
	muts   []*btpb.Mutation // with their timestamps resolved
}

// pendingRow is a row on which the clusters differ.
type pendingRow struct {
	agreed  row
	changes []*change // oldest first
}

// applyAndReplicate is applyHere for a table in several clusters.
func (t *table) applyAndReplicate(key []byte, muts []*btpb.Mutation) error {
	pending := t.replication.rows[string(key)]
	if pending == nil {
		agreed, err := t.load(key)
		if err != nil {
			return err
		}
		pending = &pendingRow{agreed: agreed}
	}
	if err := t.applyHere(key, muts); err != nil {
		return err
	}
	c := &change{origin: t, made: time.Now(), key: key, muts: muts}
	pending.changes = append(pending.changes, c)
	t.replication.rows[string(key)] = pending
	t.replication.queue = append(t.replication.queue, c)
	return nil
}

func (t *table) changeIsDue() bool {
	queue := t.replication.queue
	return len(queue) > 0 && time.Since(queue[0].made) >= time.Duration(t.instance.lag.Load())
}

func (t *table) deliverDue() error {
	for t.changeIsDue() {
		if err := t.deliverOldest(); err != nil {
			return err
		}
	}
	return nil
}

// catchUp delivers every change, due or not.
func (t *table) catchUp() error {
	for len(t.replication.queue) > 0 {
		if err := t.deliverOldest(); err != nil {
			return err
		}
	}
	return nil
}

func (t *table) deliverOldest() error {
	c := t.replication.queue[0]
	t.replication.queue[0] = nil
	t.replication.queue = t.replication.queue[1:]
	t.replication.delivered++

	pending := t.replication.rows[string(c.key)]
	pending.changes = pending.changes[1:]
	if len(pending.changes) == 0 {
		delete(t.replication.rows, string(c.key))
	}
	if err := t.replay(&pending.agreed, c.muts); err != nil {
		return err
	}
	for _, replica := range t.replicas {
		if replica == c.origin {
			continue
		}
		if err := replica.rebuild(pending); err != nil {
			return err
		}
	}
	return nil
}

// rebuild stores the agreed row followed by this cluster's own pending writes.
func (t *table) rebuild(pending *pendingRow) error {
	r := row{key: pending.agreed.key, cells: slices.Clone(pending.agreed.cells)}
	for _, c := range pending.changes {
		if c.origin != t {
			continue
		}
		if err := t.replay(&r, c.muts); err != nil {
			return err
		}
	}
	return t.replace(r)
}

// replay applies checked mutations to a row in memory.
func (t *table) replay(r *row, muts []*btpb.Mutation) error {
	for _, m := range muts {
		switch {
		case m.GetSetCell() != nil:
			r.set(t.ranked(cellOf(m.GetSetCell())))
		case isAggregation(m):
			a, err := t.parseAggregation(m)
			if err != nil {
				return err
			}
			a.applyTo(r)
		default:
			r.cells = slices.DeleteFunc(r.cells, func(c cell) bool { return deletes(m, c) })
		}
	}
	return nil
}

func (t *table) replicaIn(cluster string) *table {
	return t.replicas[slices.IndexFunc(t.replicas, func(replica *table) bool { return replica.cluster == cluster })]
}

func (t *table) addCluster(id string) error {
	if err := t.catchUp(); err != nil {
		return err
	}
	replica, err := t.newReplica(id)
	if err != nil {
		return err
	}
	t.replicas = append(t.replicas, replica)
	return replica.copyFrom(t)
}

// newReplica makes an empty copy of the table in the store.
func (t *table) newReplica(cluster string) (*table, error) {
	req := &adminpb.CreateTableRequest{
		Parent:  t.name,
		TableId: cluster,
		Table:   &adminpb.Table{Granularity: t.schema.Granularity},
	}
	stored, err := t.store.CreateTable(context.Background(), req)
	if err != nil {
		return nil, err
	}
	replica := &table{shared: t.shared, cluster: cluster, storedAs: stored.Name, index: newIndex()}
	replica.splits = slices.Clone(t.splits)
	return replica, replica.storeFamilies(t.creationOfFamilies())
}

// copyFrom makes the rows those of another replica.
func (t *table) copyFrom(other *table) error {
	if err := t.dropPrefix(nil); err != nil {
		return err
	}
	for _, key := range other.keysWithPrefix(nil, -1) {
		r, err := other.load(key)
		if err != nil {
			return err
		}
		if err := t.replace(r); err != nil {
			return err
		}
	}
	return nil
}

// A consistency token is the table's name and the number of changes made until then.

func (db *database) generateConsistencyToken(
	req *adminpb.GenerateConsistencyTokenRequest,
) (*adminpb.GenerateConsistencyTokenResponse, error) {
	reply := &adminpb.GenerateConsistencyTokenResponse{}
	return reply, db.update(req.Name, func(t *table) error {
		reply.ConsistencyToken = t.name + "@" + strconv.Itoa(t.replication.delivered+len(t.replication.queue))
		return nil
	})
}

func (db *database) checkConsistency(req *adminpb.CheckConsistencyRequest) (*adminpb.CheckConsistencyResponse, error) {
	reply := &adminpb.CheckConsistencyResponse{}
	return reply, db.update(req.Name, func(t *table) error {
		count, ofThisTable := strings.CutPrefix(req.ConsistencyToken, t.name+"@")
		changes, err := strconv.Atoi(count)
		if err != nil || !ofThisTable {
			return invalid("%q is not a consistency token of table %q", req.ConsistencyToken, t.name)
		}
		if req.GetDataBoostReadLocalWrites() != nil {
			t.expireSnapshots()
			reply.Consistent = true
			return nil
		}
		reply.Consistent = t.replication.delivered >= changes
		return nil
	})
}
