package emulator

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync/atomic"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// defaultProfile serves the requests that name none.
const defaultProfile = "default"

// Profile describes an app profile. The instance admin API offers the rest of its settings.
type Profile struct {
	ID string
	// Cluster takes all of the profile's calls. If it is empty, the clusters take turns.
	Cluster string
	// Transactions allows conditional writes and read-modify-writes. It needs a Cluster.
	Transactions bool
	// Priority is reported by the admin API and has no effect. The default is high.
	Priority adminpb.AppProfile_Priority
	// InMemory serves point reads from a cache, which only writes through this profile update.
	InMemory bool
	// DataBoost refuses writes, and reads a snapshot up to 35 minutes old. It needs a Cluster.
	DataBoost bool
}

// SetProfile creates an app profile or replaces it. Replacing its Cluster is a failover.
func (in *Instance) SetProfile(p Profile) error {
	if p.Transactions && p.Cluster == "" {
		return fmt.Errorf("emulator: app profile %q allows transactions, so it needs a Cluster", p.ID)
	}
	if p.DataBoost && (p.InMemory || p.Priority != adminpb.AppProfile_PRIORITY_UNSPECIFIED) {
		return fmt.Errorf("emulator: app profile %q uses Data Boost, which has no priority or in-memory tier", p.ID)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, err := in.putProfile(p.ID, p.message()); err != nil {
		return fmt.Errorf("emulator: %w", err)
	}
	return nil
}

func (p Profile) message() *adminpb.AppProfile {
	msg := &adminpb.AppProfile{}
	msg.RoutingPolicy = &adminpb.AppProfile_MultiClusterRoutingUseAny_{
		MultiClusterRoutingUseAny: &adminpb.AppProfile_MultiClusterRoutingUseAny{},
	}
	if p.Cluster != "" {
		single := &adminpb.AppProfile_SingleClusterRouting{ClusterId: p.Cluster}
		single.AllowTransactionalWrites = p.Transactions
		msg.RoutingPolicy = &adminpb.AppProfile_SingleClusterRouting_{SingleClusterRouting: single}
	}
	standard := &adminpb.AppProfile_StandardIsolation{Priority: cmp.Or(p.Priority, adminpb.AppProfile_PRIORITY_HIGH)}
	if p.InMemory {
		standard.MemoryConfig = &adminpb.AppProfile_StandardIsolation_MemoryConfig{}
	}
	msg.Isolation = &adminpb.AppProfile_StandardIsolation_{StandardIsolation: standard}
	if p.DataBoost {
		msg.Isolation = &adminpb.AppProfile_DataBoostIsolationReadOnly_{
			DataBoostIsolationReadOnly: &adminpb.AppProfile_DataBoostIsolationReadOnly{},
		}
	}
	return msg
}

// profile is a stored app profile. An update replaces it, so its settings never change.
type profile struct {
	id       string
	settings *adminpb.AppProfile
	turn     atomic.Uint64 // of multi-cluster routing
}

func newProfile(in *Instance, id string, settings *adminpb.AppProfile) *profile {
	settings = proto.CloneOf(settings)
	settings.Name = in.name + "/appProfiles/" + id
	if settings.Isolation == nil {
		settings.Isolation = Profile{}.message().Isolation
	}
	return &profile{id: id, settings: settings}
}

func (p *profile) inMemory() bool  { return p.settings.GetStandardIsolation().GetMemoryConfig() != nil }
func (p *profile) dataBoost() bool { return p.settings.GetDataBoostIsolationReadOnly() != nil }

// putProfile needs the instance's lock. It returns a copy of what it stored.
func (in *Instance) putProfile(id string, settings *adminpb.AppProfile) (*adminpb.AppProfile, error) {
	single := settings.GetSingleClusterRouting()
	clusters := settings.GetMultiClusterRoutingUseAny().GetClusterIds()
	if single != nil {
		clusters = []string{single.ClusterId}
	}
	switch {
	case !validTableID.MatchString(id):
		return nil, invalid("app profile id %q must match %s", id, validTableID)
	case settings.GetRoutingPolicy() == nil:
		return nil, invalid("app profile %q has no routing policy", id)
	case settings.GetDataBoostIsolationReadOnly() != nil && (single == nil || single.AllowTransactionalWrites):
		return nil, invalid("app profile %q uses Data Boost, so it must route to one cluster without transactions", id)
	}
	for _, name := range clusters {
		if in.cluster(name) == nil {
			return nil, invalid("app profile %q routes to cluster %q, which %s does not have", id, name, in.name)
		}
	}
	stored := newProfile(in, id, settings)
	in.profiles[id] = stored
	in.configured = true
	return proto.CloneOf(stored.settings), nil
}

// profile needs the instance's lock.
func (in *Instance) profile(id string) (*profile, error) {
	if p, ok := in.profiles[id]; ok {
		return p, nil
	}
	return nil, status.Errorf(codes.NotFound, "app profile %q not found in %s", id, in.name)
}

// checkConfigured needs the instance's lock. An instance that takes any profile has none to describe.
func (in *Instance) checkConfigured() error {
	if in.configured {
		return nil
	}
	return status.Errorf(codes.Unimplemented, "%s takes any app profile until a profile or cluster is added", in.name)
}

func (db *database) createAppProfile(req *adminpb.CreateAppProfileRequest) (*adminpb.AppProfile, error) {
	in := db.instanceOf(req.Parent)
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.profiles[req.AppProfileId] != nil {
		return nil, status.Errorf(codes.AlreadyExists, "app profile %q already exists", req.AppProfileId)
	}
	return in.putProfile(req.AppProfileId, req.AppProfile)
}

func (db *database) getAppProfile(req *adminpb.GetAppProfileRequest) (*adminpb.AppProfile, error) {
	in := db.instanceOf(req.Name)
	in.mu.RLock()
	defer in.mu.RUnlock()
	p, err := in.profile(path.Base(req.Name))
	if err := cmp.Or(in.checkConfigured(), err); err != nil {
		return nil, err
	}
	return p.settings, nil
}

func (db *database) listAppProfiles(req *adminpb.ListAppProfilesRequest) (*adminpb.ListAppProfilesResponse, error) {
	in := db.instanceOf(req.Parent)
	in.mu.RLock()
	defer in.mu.RUnlock()
	reply := &adminpb.ListAppProfilesResponse{}
	for _, id := range slices.Sorted(maps.Keys(in.profiles)) {
		reply.AppProfiles = append(reply.AppProfiles, in.profiles[id].settings)
	}
	return reply, in.checkConfigured()
}

func (db *database) updateAppProfile(req *adminpb.UpdateAppProfileRequest) (*longrunningpb.Operation, error) {
	name := req.GetAppProfile().GetName()
	in := db.instanceOf(name)
	in.mu.Lock()
	defer in.mu.Unlock()
	old, err := in.profile(path.Base(name))
	if err != nil {
		return nil, err
	}
	settings, err := merged(old.settings, req.AppProfile, req.GetUpdateMask().GetPaths())
	if err != nil {
		return nil, err
	}
	settings, err = in.putProfile(old.id, settings)
	if err != nil {
		return nil, err
	}
	return db.operations.start(name, settings, 0)
}

func (db *database) deleteAppProfile(req *adminpb.DeleteAppProfileRequest) (*emptypb.Empty, error) {
	in := db.instanceOf(req.Name)
	in.mu.Lock()
	defer in.mu.Unlock()
	p, err := in.profile(path.Base(req.Name))
	if err != nil {
		return nil, err
	}
	if p.id == defaultProfile {
		return nil, status.Error(codes.FailedPrecondition, "the default app profile cannot be deleted")
	}
	delete(in.profiles, p.id)
	return &emptypb.Empty{}, nil
}
