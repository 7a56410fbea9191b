package emulator

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"github.com/google/btree"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// database is the set of tables and instances, keyed by full name.
type database struct {
	store      store
	limits     limits
	instances  sync.Map // of *Instance
	operations operations

	mu     sync.RWMutex      // taken before a table's
	tables map[string]*table // each as it is in the first cluster
}

func newDatabase(s store) *database {
	return &database{store: s, tables: map[string]*table{}}
}

func (db *database) table(name string) (*table, error) {
	db.mu.RLock()
	defer db.mu.RUnlock()
	if t, ok := db.tables[name]; ok {
		return t, nil
	}
	return nil, tableNotFound(name)
}

func tableNotFound(name string) error {
	return status.Errorf(codes.NotFound, "table %q not found", name)
}

// update runs f with the named table locked for writing.
func (db *database) update(name string, f func(*table) error) error {
	t, err := db.table(name)
	if err != nil {
		return err
	}
	return t.update(func() error { return f(t) })
}

// table is a table's replica in one cluster. It makes one table of the store atomic and ordered.
// Its other methods expect the lock to be held, by update or view.
type table struct {
	*shared
	cluster  string
	storedAs string // its name in the store

	index  *btree.BTreeG[entry] // exactly the rows that have cells
	splits [][]byte             // sorted; like a tablet boundary, a split stays
	tokens tokenLog
	cache  map[cacheKey]cachedRow
	kept   map[string]*keptRow // by key
}

// shared is what the replicas of a table have in common.
type shared struct {
	name     string
	instance *Instance
	store    store
	limits   *limits

	mu            sync.RWMutex // guards every replica; never held while waiting for a client
	deleted       bool
	schema        *adminpb.Table
	ranks         map[string]int // each family's place in the order of creation
	familiesMade  int
	policy        *iampb.Policy // replaced, never modified
	policyChanges int
	replicas      []*table
	replication   replication
	snapshots     map[string]*snapshot // by cluster
}

// eachCopy visits the replicas and the snapshots, until one visit fails.
func (t *table) eachCopy(visit func(*table) error) error {
	copies := slices.Clone(t.replicas)
	for _, s := range t.snapshots {
		copies = append(copies, s.table)
	}
	for _, stored := range copies {
		if err := visit(stored); err != nil {
			return err
		}
	}
	return nil
}

// entry is a row in the index.
type entry struct {
	key   []byte
	size  int  // at least the row's size
	stale bool // size may count cells that were replaced or deleted since
}

func newIndex() *btree.BTreeG[entry] {
	return btree.NewG(16, func(a, b entry) bool { return bytes.Compare(a.key, b.key) < 0 })
}

func (t *table) update(f func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.deleted {
		return tableNotFound(t.name)
	}
	if err := t.deliverDue(); err != nil {
		return err
	}
	return f()
}

func (t *table) view(f func() error) error {
	t.mu.RLock()
	if t.changeIsDue() {
		t.mu.RUnlock()
		return t.update(f)
	}
	defer t.mu.RUnlock()
	if t.deleted {
		return tableNotFound(t.name)
	}
	return f()
}

// tick is the table's timestamp granularity in microseconds.
func (t *table) tick() int64 {
	if t.schema.Granularity == adminpb.Table_MICROS {
		return 1
	}
	return 1000
}

func (t *table) now() int64 {
	now := time.Now().UnixMicro()
	return now - now%t.tick()
}

// load returns a row, which has no cells if it does not exist.
func (t *table) load(key []byte) (row, error) {
	if kept := t.kept[string(key)]; kept != nil {
		return row{key: key, cells: slices.Clone(kept.cells)}, nil
	}
	rows, err := t.loadStored([][]byte{key})
	if len(rows) == 0 {
		return row{key: key}, err
	}
	return rows[0], err
}

// write applies valid sets and deletes to a row, all or none.
func (t *table) write(key []byte, muts []*btpb.Mutation) error {
	if len(muts) == 0 {
		return nil
	}
	e, existed := t.index.Get(entry{key: key})
	if !existed {
		e = entry{key: key, size: len(key)}
	}
	e.stale = existed
	for _, m := range muts {
		if set := m.GetSetCell(); set != nil {
			e.size += cellOf(set).size()
		}
	}
	if e.size > t.limits.rowBytes() {
		return t.writeNearLimit(key, muts)
	}
	if err := t.put(key, muts); err != nil {
		return err
	}
	if !leavesACell(muts) {
		_, err := t.reindex(key)
		return err
	}
	t.index.ReplaceOrInsert(e)
	return nil
}

// writeNearLimit is write for a row that may outgrow the limit. Only the
// result tells, so it is applied and undone if need be.
func (t *table) writeNearLimit(key []byte, muts []*btpb.Mutation) error {
	before, err := t.load(key)
	if err != nil {
		return err
	}
	if err := t.put(key, muts); err != nil {
		return err
	}
	size, err := t.reindex(key)
	limit := t.limits.rowBytes()
	if err != nil || size <= limit {
		return err
	}
	if err := t.replace(before); err != nil {
		return err
	}
	return status.Errorf(codes.FailedPrecondition, "the row would hold %d bytes, and the limit is %d", size, limit)
}

// replace makes r the whole content of its row.
func (t *table) replace(r row) error {
	muts := []*btpb.Mutation{{Mutation: &btpb.Mutation_DeleteFromRow_{DeleteFromRow: &btpb.Mutation_DeleteFromRow{}}}}
	for _, c := range r.cells {
		muts = append(muts, setCell(c))
	}
	if err := t.put(r.key, muts); err != nil {
		return err
	}
	_, err := t.reindex(r.key)
	return err
}

func (t *table) put(key []byte, muts []*btpb.Mutation) error {
	req := &btpb.MutateRowRequest{TableName: t.storedAs, RowKey: key, Mutations: muts}
	_, err := t.store.MutateRow(context.Background(), req)
	if err == nil {
		t.keepUp(key, muts)
	}
	return err
}

// reindex makes a row's entry exact, and returns the row's size.
func (t *table) reindex(key []byte) (int, error) {
	r, err := t.load(key)
	if err != nil {
		return 0, err
	}
	if len(r.cells) > 0 {
		size := r.size()
		t.index.ReplaceOrInsert(entry{key: key, size: size})
		return size, nil
	}
	t.index.Delete(entry{key: key})
	if len(t.keysWithPrefix(key, 1)) > 0 {
		return 0, nil
	}
	return 0, t.dropPrefix(key) // bttest keeps empty rows, and frees them only by prefix
}

// keysWithPrefix returns up to limit keys, or all if limit is negative.
func (t *table) keysWithPrefix(prefix []byte, limit int) [][]byte {
	var keys [][]byte
	t.index.AscendGreaterOrEqual(entry{key: prefix}, func(e entry) bool {
		if !bytes.HasPrefix(e.key, prefix) {
			return false
		}
		keys = append(keys, e.key)
		return len(keys) != limit
	})
	return keys
}

// dropPrefix removes the rows with a prefix, or all for the empty one.
func (t *table) dropPrefix(prefix []byte) error {
	req := &adminpb.DropRowRangeRequest{Name: t.storedAs}
	if len(prefix) == 0 {
		req.Target = &adminpb.DropRowRangeRequest_DeleteAllDataFromTable{DeleteAllDataFromTable: true}
		t.index = newIndex()
		t.kept = nil
	} else {
		req.Target = &adminpb.DropRowRangeRequest_RowKeyPrefix{RowKeyPrefix: prefix}
		for _, key := range t.keysWithPrefix(prefix, -1) {
			t.index.Delete(entry{key: key})
			delete(t.kept, string(key))
		}
	}
	_, err := t.store.DropRowRange(context.Background(), req)
	return err
}

// leavesACell reports whether the row is sure to have a cell after muts. That
// spares most writes from reading the row back.
func leavesACell(muts []*btpb.Mutation) bool {
	for i, m := range slices.Backward(muts) {
		if set := m.GetSetCell(); set != nil {
			return !slices.ContainsFunc(muts[i+1:], func(later *btpb.Mutation) bool { return deletes(later, cellOf(set)) })
		}
	}
	return false
}

// deletes reports whether m would remove c.
func deletes(m *btpb.Mutation, c cell) bool {
	switch m := m.Mutation.(type) {
	case *btpb.Mutation_DeleteFromRow_:
		return true
	case *btpb.Mutation_DeleteFromFamily_:
		return m.DeleteFromFamily.GetFamilyName() == c.family
	case *btpb.Mutation_DeleteFromColumn_:
		del := m.DeleteFromColumn
		return c.sameColumn(cell{family: del.GetFamilyName(), qualifier: del.GetColumnQualifier()}) &&
			inTimeRange(del.GetTimeRange(), c.timestamp)
	}
	return false
}

func inTimeRange(r *btpb.TimestampRange, timestamp int64) bool {
	end := r.GetEndTimestampMicros()
	return timestamp >= r.GetStartTimestampMicros() && (end == 0 || timestamp < end)
}

func cellOf(set *btpb.Mutation_SetCell) cell {
	return cell{
		family: set.GetFamilyName(), qualifier: set.GetColumnQualifier(),
		timestamp: set.GetTimestampMicros(), value: set.GetValue(),
	}
}

func setCell(c cell) *btpb.Mutation {
	return &btpb.Mutation{Mutation: &btpb.Mutation_SetCell_{SetCell: &btpb.Mutation_SetCell{
		FamilyName: c.family, ColumnQualifier: c.qualifier, TimestampMicros: c.timestamp, Value: c.value,
	}}}
}
