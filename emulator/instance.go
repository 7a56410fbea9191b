package emulator

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// FirstCluster is the id of the cluster that every instance starts with.
const FirstCluster = "cluster-1"

// zone is where every cluster claims to be.
const zone = "emulator-a"

var validClusterID = regexp.MustCompile(`^[a-z][-a-z0-9]*$`)

// Instance holds the clusters and app profiles of one instance.
//
// It starts with [FirstCluster], and takes any app profile for one that routes there and allows
// transactions. Once a cluster or a profile has been added, it refuses profiles that do not exist.
// The profile "default" always exists.
type Instance struct {
	db   *database
	name string       // projects/P/instances/I
	lag  atomic.Int64 // a time.Duration

	mu         sync.RWMutex // no other lock is taken under it
	configured bool
	clusters   []*cluster
	profiles   map[string]*profile
	kmsKey     string
}

// Instance returns an instance. Every name exists.
func (s *Server) Instance(project, instance string) *Instance {
	return s.db.instanceOf("projects/" + project + "/instances/" + instance)
}

// instanceOf returns the instance that a resource name is, or lies in.
func (db *database) instanceOf(resource string) *Instance {
	name := instanceName(resource)
	if known, ok := db.instances.Load(name); ok {
		return known.(*Instance)
	}
	fresh := &Instance{db: db, name: strings.Clone(name), clusters: []*cluster{newCluster(FirstCluster)}}
	standard := Profile{ID: defaultProfile, Cluster: FirstCluster, Transactions: true}
	fresh.profiles = map[string]*profile{defaultProfile: newProfile(fresh, defaultProfile, standard.message())}
	known, _ := db.instances.LoadOrStore(fresh.name, fresh)
	return known.(*Instance)
}

// instanceName returns the first four segments of a resource name.
func instanceName(resource string) string {
	slashes := 0
	for i := range len(resource) {
		if resource[i] == '/' {
			slashes++
		}
		if slashes == 4 {
			return resource[:i]
		}
	}
	return resource
}

// AddCluster adds a cluster. Replication catches up first, so all clusters then hold the same rows.
func (in *Instance) AddCluster(id string) error {
	if !validClusterID.MatchString(id) {
		return fmt.Errorf("emulator: cluster id %q must match %s", id, validClusterID)
	}
	in.db.mu.Lock() // no call reaches a table before it is in the new cluster
	defer in.db.mu.Unlock()
	if slices.Contains(in.clusterIDs(), id) {
		return fmt.Errorf("emulator: %s already has a cluster %q", in.name, id)
	}
	for _, t := range in.tables() {
		if err := t.update(func() error { return t.addCluster(id) }); err != nil {
			return fmt.Errorf("emulator: add cluster %q: %w", id, err)
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.clusters = append(in.clusters, newCluster(id))
	in.configured = true
	return nil
}

// SetLag sets how long a write takes to reach the other clusters; at first, no time at all. It also
// applies to the writes that are on their way, so a lag of zero makes replication catch up.
func (in *Instance) SetLag(lag time.Duration) {
	in.db.mu.RLock()
	defer in.db.mu.RUnlock()
	for _, t := range in.tables() {
		// Taking the lock delivers what is due under the old lag. A failure would recur at the next call.
		_ = t.update(func() error { return nil })
	}
	in.lag.Store(int64(lag))
}

// SetEncryptionKey makes the admin API report that the clusters are encrypted with a customer's key,
// projects/P/locations/L/keyRings/R/cryptoKeys/K. The empty name is Google's own encryption.
func (in *Instance) SetEncryptionKey(name string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.kmsKey = name
}

// tables needs the database's lock.
func (in *Instance) tables() []*table {
	var tables []*table
	for _, t := range in.db.tables {
		if t.instance == in {
			tables = append(tables, t)
		}
	}
	return tables
}

func (in *Instance) clusterIDs() []string {
	in.mu.RLock()
	defer in.mu.RUnlock()
	ids := make([]string, len(in.clusters))
	for i, c := range in.clusters {
		ids[i] = c.id
	}
	return ids
}

// cluster needs the instance's lock. It returns nil for an unknown id.
func (in *Instance) cluster(id string) *cluster {
	for _, c := range in.clusters {
		if c.id == id {
			return c
		}
	}
	return nil
}

func (in *Instance) encryptionKey() string {
	in.mu.RLock()
	defer in.mu.RUnlock()
	return in.kmsKey
}
