package emulator

import "time"

// How far behind its cluster a read through a special app profile may be.
const (
	cacheLife    = 15 * time.Minute // the in-memory tier
	snapshotLife = 35 * time.Minute // Data Boost
)

type cacheKey struct{ profile, row string }

// cachedRow is a row of the in-memory tier. One without cells records that there was no such row.
type cachedRow struct {
	row     row
	expires time.Time
}

// readCached serves a point read through a profile that has an in-memory tier.
func (t *table) readCached(through *profile, key []byte) ([]row, error) {
	var cached cachedRow
	err := t.update(func() error {
		id := cacheKey{profile: through.id, row: string(key)}
		cached = t.cache[id]
		if time.Now().Before(cached.expires) {
			return nil
		}
		r, err := t.load(key)
		if err != nil {
			return err
		}
		if t.cache == nil {
			t.cache = map[cacheKey]cachedRow{}
		}
		cached = cachedRow{row: r, expires: time.Now().Add(cacheLife)}
		t.cache[id] = cached
		return nil
	})
	if len(cached.row.cells) == 0 {
		return nil, err
	}
	return []row{cached.row}, err
}

// snapshot is a cluster's rows as Data Boost sees them.
type snapshot struct {
	table   *table
	expires time.Time
}

// snapshotOf takes the table's lock. The snapshot is renewed by the first read after it has expired.
func (t *table) snapshotOf(cluster string) (*table, error) {
	var rows *table
	err := t.update(func() error {
		s := t.snapshots[cluster]
		if s == nil {
			empty, err := t.newReplica(cluster + ".boost")
			if err != nil {
				return err
			}
			s = &snapshot{table: empty}
			t.snapshots[cluster] = s
		}
		rows = s.table
		if time.Now().Before(s.expires) {
			return nil
		}
		s.expires = time.Now().Add(snapshotLife)
		return rows.copyFrom(t.replicaIn(cluster))
	})
	return rows, err
}

func (t *table) expireSnapshots() {
	for _, s := range t.snapshots {
		s.expires = time.Time{}
	}
}
