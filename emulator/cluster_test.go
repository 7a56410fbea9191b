//nolint:staticcheck // The admin clients' deprecated methods are what most applications call.
package emulator_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
)

const lag = time.Minute

// through returns the fixture with its table reached through a new app profile.
func (f *fixture) through(p emulator.Profile) *fixture {
	f.ok(f.Instance("p", "i").SetProfile(p))
	client, err := f.ProfileClient(f.ctx, "p", "i", p.ID)
	f.ok(err)
	routed := *f
	routed.table = client.Open("t")
	return &routed
}

// withSecondCluster returns the fixture as a new cluster serves it.
func (f *fixture) withSecondCluster() *fixture {
	f.ok(f.Instance("p", "i").AddCluster("far"))
	f.Instance("p", "i").SetLag(lag)
	return f.through(emulator.Profile{ID: "far", Cluster: "far", Transactions: true})
}

// connection is a socket if the server has one.
func (f *fixture) connection() grpc.ClientConnInterface {
	if f.Addr() == "" {
		return f.Conn("")
	}
	conn, err := grpc.NewClient("passthrough:///"+f.Addr(),
		grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	f.ok(err)
	f.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f *fixture) clusterIn(md metadata.MD) string {
	var params btpb.ResponseParams
	for _, wire := range md["x-goog-ext-425905942-bin"] {
		f.ok(proto.Unmarshal([]byte(wire), &params))
	}
	return params.GetClusterId()
}

// claim sets a:q unless the row has a cell, and reports whether it did.
func (f *fixture) claim(key, value string) (bool, error) {
	var taken bool
	m := bigtable.NewCondMutation(bigtable.PassAllFilter(), nil, sets("a q 1 "+value))
	err := f.table.Apply(f.ctx, key, m, bigtable.GetCondMutationResult(&taken))
	return !taken, err
}

func TestAWriteReachesOtherClustersAfterTheLag(t *testing.T) {
	inBubble(t, func(near *fixture) {
		near.put("old", "a q 1 x", "b q 1 y")
		far := near.withSecondCluster()
		near.put("new", "a q 1 x")
		admin := adminpb.NewBigtableTableAdminClient(near.Conn(""))
		token, err := admin.GenerateConsistencyToken(near.ctx,
			&adminpb.GenerateConsistencyTokenRequest{Name: tableName})
		near.ok(err)
		consistent := func() bool {
			req := &adminpb.CheckConsistencyRequest{Name: tableName, ConsistencyToken: token.ConsistencyToken}
			reply, err := admin.CheckConsistency(near.ctx, req)
			near.ok(err)
			return reply.Consistent
		}
		time.Sleep(lag - time.Second)
		near.put("newest", "a q 1 x")
		near.equal([]any{far.keys(nil), consistent()}, []any{[]string{"old"}, false})
		time.Sleep(time.Second)
		near.equal([]any{far.keys(nil), consistent()}, []any{[]string{"new", "old"}, true})
		near.Instance("p", "i").SetLag(0)
		near.equal(far.keys(nil), []string{"new", "newest", "old"})
		near.equal(far.row("old", bigtable.RowFilter(bigtable.CellsPerRowLimitFilter(1))), "b:q@1=y")
	})
}

func TestConditionalWritesInTwoClustersDoNotExcludeEachOther(t *testing.T) {
	inBubble(t, func(near *fixture) {
		far := near.withSecondCluster()
		for i, f := range []*fixture{near, far} {
			won, err := f.claim("lock", fmt.Sprint(i))
			f.ok(err)
			f.equal(won, true)
		}
		time.Sleep(lag)
		near.equal([]string{near.row("lock"), far.row("lock")}, []string{"a:q@1=1", "a:q@1=1"})
	})
}

func TestClustersConvergeOnTheOrderOfTheWrites(t *testing.T) {
	inBubble(t, func(near *fixture) {
		single := inMemory(near.TB)
		sum := bigtable.Family{ValueType: bigtable.AggregateType{
			Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{},
		}}
		far := near.withSecondCluster()
		near.ok(near.admin.CreateColumnFamilyWithConfig(near.ctx, "t", "n", sum))
		single.ok(single.admin.CreateColumnFamilyWithConfig(near.ctx, "t", "n", sum))
		rng := rand.New(rand.NewPCG(1, 2))
		for i := range 500 {
			m := sets(fmt.Sprintf("%c q %d %d", "ab"[rng.IntN(2)], rng.IntN(3), i))
			m.AddIntToCell("n", "q", 0, int64(i))
			if rng.IntN(8) == 0 {
				m.DeleteRow()
			}
			key := rowKey(rng.IntN(10))
			near.ok([]*fixture{near, far}[rng.IntN(2)].table.Apply(near.ctx, key, m))
			near.ok(single.table.Apply(near.ctx, key, m))
			time.Sleep(time.Duration(rng.IntN(5)) * time.Second)
		}
		time.Sleep(lag)
		for i := range 10 {
			want, err := single.table.ReadRow(near.ctx, rowKey(i))
			near.ok(err)
			for _, f := range []*fixture{near, far} {
				got, err := f.table.ReadRow(f.ctx, rowKey(i))
				f.ok(err)
				f.equal(got, want)
			}
		}
	})
}

func TestDropsReachEveryClusterAtOnce(t *testing.T) {
	inBubble(t, func(near *fixture) {
		far := near.withSecondCluster()
		far.put("dropped", "a q 1 x")
		near.ok(near.admin.DropRowRange(near.ctx, "t", "drop"))
		far.put("kept", "a q 1 x", "b q 1 y")
		near.ok(near.admin.DeleteColumnFamily(near.ctx, "t", "b"))
		time.Sleep(lag)
		for _, f := range []*fixture{near, far} {
			f.equal([]any{f.keys(nil), f.row("kept")}, []any{[]string{"kept"}, "a:q@1=x"})
		}
		near.ok(near.admin.DeleteTable(near.ctx, "t"))
		near.ok(near.admin.CreateTable(near.ctx, "t"))
		near.equal(len(far.keys(nil)), 0)
	})
}

func TestRepliesNameTheClusterAndAFailoverChangesIt(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		data := btpb.NewBigtableClient(f.connection())
		check := func(want string) {
			var header metadata.MD
			f.ok(errOf(data.MutateRow(f.ctx, setRequest("k", "v"), grpc.Header(&header))))
			scan, err := data.ReadRows(f.ctx, &btpb.ReadRowsRequest{TableName: tableName})
			f.ok(err)
			scanHeader, err := scan.Header()
			replies, err := drain(scan, err)
			f.ok(err)
			missing := &btpb.RowSet{RowKeys: [][]byte{{0}}}
			empty, err := data.ReadRows(f.ctx, &btpb.ReadRowsRequest{TableName: tableName, Rows: missing})
			f.ok(errOf(drain(empty, err)))
			got := []any{f.clusterIn(header), f.clusterIn(scanHeader), f.clusterIn(empty.Trailer()), len(replies)}
			f.equal(got, []any{want, want, want, 1})
		}
		check(emulator.FirstCluster)
		f.withSecondCluster()
		admin, err := f.InstanceAdminClient(f.ctx, "p")
		f.ok(err)
		failover := bigtable.ProfileAttrsToUpdate{RoutingConfig: &bigtable.SingleClusterRoutingConfig{ClusterID: "far"}}
		f.ok(admin.UpdateAppProfile(f.ctx, "i", "default", failover))
		check("far")
	})
}

func TestAnyProfileIsTakenUntilOneIsConfigured(t *testing.T) {
	f := inMemory(t)
	req := setRequest("k", "v")
	req.AppProfileId = "unknown"
	f.ok(errOf(f.raw.MutateRow(f.ctx, req)))
	f.ok(f.Instance("p", "another").AddCluster("far"))
	f.ok(errOf(f.raw.MutateRow(f.ctx, req)))
	f.through(emulator.Profile{ID: "known"}).put("k", "a q 1 x")
	f.fails(codes.NotFound, errOf(f.raw.MutateRow(f.ctx, req)))
	f.put("k", "a q 1 x")
	f.equal(f.Stats("t").Profiles, map[string]int{"unknown": 3, "known": 1, "default": 1})
}

func TestProfilesThroughTheAdminAPI(t *testing.T) {
	f := inMemory(t)
	admin, err := f.InstanceAdminClient(f.ctx, "p")
	f.ok(err)
	conf := bigtable.ProfileConf{
		InstanceID: "i", ProfileID: "batch",
		RoutingConfig: &bigtable.SingleClusterRoutingConfig{ClusterID: "far"},
		Isolation:     &bigtable.StandardIsolation{Priority: bigtable.AppProfilePriorityLow},
	}
	f.fails(codes.InvalidArgument, errOf(admin.CreateAppProfile(f.ctx, conf)))
	f.ok(f.Instance("p", "i").AddCluster("far"))
	f.ok(errOf(admin.CreateAppProfile(f.ctx, conf)))
	f.fails(codes.AlreadyExists, errOf(admin.CreateAppProfile(f.ctx, conf)))
	got, err := admin.GetAppProfile(f.ctx, "i", "batch")
	f.ok(err)
	f.equal(got.GetStandardIsolation().GetPriority(), adminpb.AppProfile_PRIORITY_LOW)
	f.equal(got.GetSingleClusterRouting().GetClusterId(), "far")
	clusters, err := admin.Clusters(f.ctx, "i")
	f.ok(err)
	f.equal([]string{clusters[0].Name, clusters[1].Name}, []string{emulator.FirstCluster, "far"})
	f.ok(admin.DeleteAppProfile(f.ctx, "i", "batch"))
	f.fails(codes.NotFound, errOf(admin.GetAppProfile(f.ctx, "i", "batch")))
	f.fails(codes.FailedPrecondition, admin.DeleteAppProfile(f.ctx, "i", "default"))
}

func TestOnlySomeProfilesAllowTransactions(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.withSecondCluster()
		increment := bigtable.NewReadModifyWrite()
		increment.Increment("a", "n", 1)
		for _, p := range []emulator.Profile{{ID: "any"}, {ID: "plain", Cluster: "far"}} {
			routed := f.through(p)
			f.fails(codes.FailedPrecondition, errOf(routed.claim("k", "x")))
			f.fails(codes.FailedPrecondition, errOf(routed.table.ApplyReadModifyWrite(f.ctx, "k", increment)))
		}
	})
}

func TestMultiClusterRoutingDoesNotReadItsWrites(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.withSecondCluster()
		anywhere := f.through(emulator.Profile{ID: "any"})
		anywhere.put("k", "a q 1 x")
		f.equal([]string{anywhere.row("k"), anywhere.row("k")}, []string{"", "a:q@1=x"})

		f.Inject(emulator.Fault{Match: emulator.Match{Profile: "any", Cluster: "far"}, LoseReply: true})
		f.equal([]string{anywhere.row("k"), anywhere.row("k")}, []string{"a:q@1=x", "a:q@1=x"}) // by retrying
	})
}

func TestTheInMemoryTierServesStalePointReads(t *testing.T) {
	inBubble(t, func(f *fixture) {
		cached := f.through(emulator.Profile{ID: "memory", Cluster: emulator.FirstCluster, InMemory: true})
		f.equal(cached.row("k"), "")
		f.put("k", "a q 1 x")
		f.equal([]any{cached.row("k"), cached.keys(nil)}, []any{"", []string{"k"}})
		time.Sleep(15 * time.Minute)
		f.equal(cached.row("k"), "a:q@1=x")
		cached.put("k", "a q 1 y")
		f.equal(cached.row("k"), "a:q@1=y")
	})
}

func TestDataBoostReadsASnapshot(t *testing.T) {
	inBubble(t, func(f *fixture) {
		boosted := f.through(emulator.Profile{ID: "boost", Cluster: emulator.FirstCluster, DataBoost: true})
		f.fails(codes.FailedPrecondition, boosted.table.Apply(f.ctx, "k", sets("a q 1 x")))
		f.put("1", "a q 1 x")
		f.equal(boosted.keys(nil), []string{"1"})
		f.put("2", "a q 1 x")
		f.equal(boosted.keys(nil), []string{"1"})
		time.Sleep(35 * time.Minute)
		f.equal(boosted.keys(nil), []string{"1", "2"})

		f.put("3", "a q 1 x")
		admin := adminpb.NewBigtableTableAdminClient(f.Conn(""))
		token, err := admin.GenerateConsistencyToken(f.ctx, &adminpb.GenerateConsistencyTokenRequest{Name: tableName})
		f.ok(err)
		f.ok(errOf(admin.CheckConsistency(f.ctx, &adminpb.CheckConsistencyRequest{
			Name: tableName, ConsistencyToken: token.ConsistencyToken,
			Mode: &adminpb.CheckConsistencyRequest_DataBoostReadLocalWrites{
				DataBoostReadLocalWrites: &adminpb.DataBoostReadLocalWrites{},
			},
		})))
		f.equal(boosted.keys(nil), []string{"1", "2", "3"})
	})
}
