package emulator

import (
	"cmp"
	"hash/crc32"
	"slices"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// responseParamsKey is the metadata with which the service names the cluster that answered.
const responseParamsKey = "x-goog-ext-425905942-bin"

// cluster is a cluster of an instance.
type cluster struct {
	id     string
	params string // its ResponseParams in wire form
}

func newCluster(id string) *cluster {
	params := &btpb.ResponseParams{ZoneId: proto.String(zone), ClusterId: &id}
	wire, _ := proto.Marshal(params) // an id is ASCII, so this cannot fail
	return &cluster{id: id, params: string(wire)}
}

// route is where a data call goes. That of an admin call is zero.
type route struct {
	profile *profile
	cluster *cluster
}

// metadata names the cluster, or is nil.
func (r route) metadata() metadata.MD {
	if r.cluster == nil {
		return nil
	}
	return metadata.MD{responseParamsKey: {r.cluster.params}}
}

// dataRequest is a request of the data API.
type dataRequest interface {
	proto.Message
	GetAppProfileId() string
}

// route chooses the cluster for a request, or refuses what its app profile does not allow.
func (db *database) route(req dataRequest) (route, error) {
	in := db.instanceOf(resourceName(req))
	in.mu.RLock()
	defer in.mu.RUnlock()
	id := defaultProfile
	if in.configured {
		id = cmp.Or(req.GetAppProfileId(), defaultProfile)
	}
	p, err := in.profile(id)
	if err != nil {
		return route{}, err
	}
	if err := p.checkAllows(req); err != nil {
		return route{}, err
	}
	if single := p.settings.GetSingleClusterRouting(); single != nil {
		return route{profile: p, cluster: in.cluster(single.ClusterId)}, nil
	}
	return route{profile: p, cluster: p.choose(in.clusters, req)}, nil
}

func (p *profile) checkAllows(req dataRequest) error {
	switch req.(type) {
	case *btpb.CheckAndMutateRowRequest, *btpb.ReadModifyWriteRowRequest:
		if !p.settings.GetSingleClusterRouting().GetAllowTransactionalWrites() {
			return status.Errorf(codes.FailedPrecondition, "app profile %q allows no single-row transactions", p.id)
		}
	case *btpb.MutateRowRequest, *btpb.MutateRowsRequest:
		if p.dataBoost() {
			return status.Errorf(codes.FailedPrecondition, "app profile %q uses Data Boost, which cannot write", p.id)
		}
	}
	return nil
}

// choose does multi-cluster routing. The service prefers the nearest cluster but may use any, so
// here they take turns, which shows up code that expects to read its own writes.
func (p *profile) choose(clusters []*cluster, req dataRequest) *cluster {
	routing := p.settings.GetMultiClusterRoutingUseAny()
	if ids := routing.GetClusterIds(); len(ids) > 0 {
		excluded := func(c *cluster) bool { return !slices.Contains(ids, c.id) }
		clusters = slices.DeleteFunc(slices.Clone(clusters), excluded)
	}
	turn := p.turn.Add(1) - 1
	if key := singleKey(req); key != nil && routing.GetRowAffinity() != nil {
		turn = uint64(crc32.ChecksumIEEE(key))
	}
	return clusters[turn%uint64(len(clusters))]
}

// singleKey returns the key of a request about one row, or nil.
func singleKey(req proto.Message) []byte {
	switch req := req.(type) {
	case interface{ GetRowKey() []byte }:
		return req.GetRowKey()
	case *btpb.ReadRowsRequest:
		if keys := req.Rows.GetRowKeys(); len(keys) == 1 && len(req.Rows.GetRowRanges()) == 0 {
			return keys[0]
		}
	}
	return nil
}

// tableOn returns the replica of a table that a route leads to.
func (db *database) tableOn(r route, name string) (*table, error) {
	t, err := db.table(name)
	switch {
	case err != nil:
		return nil, err
	case r.profile.dataBoost():
		return t.snapshotOf(r.cluster.id)
	case r.cluster.id == FirstCluster:
		return t, nil
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.replicaIn(r.cluster.id), nil
}

// updateRow runs a call's write to a row, with the replica that it is routed to locked.
func (db *database) updateRow(x *exchange, name string, key []byte, write func(*table) error) error {
	t, err := db.tableOn(x.route, name)
	if err != nil {
		return err
	}
	return t.updateRow(x.route.profile, key, write)
}

func (t *table) updateRow(through *profile, key []byte, write func(*table) error) error {
	return t.update(func() error {
		if through.inMemory() {
			delete(t.cache, cacheKey{profile: through.id, row: string(key)})
		}
		return write(t)
	})
}
