package dualwrite_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

const demoInstance = "projects/demo/instances/demo"

func familiesOf(info *bigtable.TableInfo) string {
	var families []string
	for _, f := range info.FamilyInfos {
		families = append(families, strings.TrimSuffix(f.Name+":"+strings.TrimSuffix(f.GCPolicy, "<never>"), ":"))
	}
	slices.Sort(families)
	return strings.Join(families, " ")
}

func connOf(b *testbed.Bed, app *testbed.App) *grpc.ClientConn {
	conn, err := app.Proxy.Conn()
	b.Must(err)
	return conn
}

func errOf[T any](_ T, err error) error { return err }

func wantCode(t testing.TB, code codes.Code, calls map[string]error) {
	t.Helper()
	for call, err := range calls {
		if status.Code(err) != code {
			t.Errorf("%s gave %v, want %v", call, err, code)
		}
	}
}

// startUp makes sure of the table as applications do.
func startUp(b *testbed.Bed, app *testbed.App) {
	ctx, admin, table := b.Ctx, adminOf(b, app), testbed.Source
	info, err := admin.TableInfo(ctx, table)
	b.Must(err)
	if got := familiesOf(info); got != "d:versions() > 2 e" {
		b.T.Errorf("the families are %s", got)
	}
	if tables, err := admin.Tables(ctx); !slices.Equal(tables, []string{table}) {
		b.T.Errorf("the tables are %q: %v", tables, err)
	}
	policy, err := admin.TableIAM(table).Policy(ctx)
	b.Must(err)
	wantCode(b.T, codes.OK, map[string]error{
		"the same rule":       admin.SetGCPolicy(ctx, table, "d", bigtable.MaxVersionsPolicy(2)),
		"no rule, as before":  admin.SetGCPolicy(ctx, table, "e", bigtable.NoGcPolicy()),
		"the same protection": admin.UpdateTableWithDeletionProtection(ctx, table, info.DeletionProtection),
		"the same policy":     admin.TableIAM(table).SetPolicy(ctx, policy),
		"permissions":         errOf(admin.TableIAM(table).TestPermissions(ctx, []string{"bigtable.tables.get"})),
		"replication":         admin.WaitForReplication(ctx, table),
	})
	wantCode(b.T, codes.AlreadyExists, map[string]error{
		"the table":          admin.CreateTable(ctx, table),
		"a family":           admin.CreateColumnFamily(ctx, table, "d"),
		"an excluded family": admin.CreateColumnFamily(ctx, table, "e"),
	})
	wantCode(b.T, codes.NotFound, map[string]error{
		"a rule for no family":     admin.SetGCPolicy(ctx, table, "x", bigtable.NoGcPolicy()),
		"dropping the meta family": admin.DeleteColumnFamily(ctx, table, "_btm"),
	})
	policy.Add("user:ann@example.com", "roles/bigtable.reader")
	wantCode(b.T, codes.FailedPrecondition, map[string]error{
		"another rule":       admin.SetGCPolicy(ctx, table, "d", bigtable.MaxVersionsPolicy(1)),
		"a new family":       admin.CreateColumnFamily(ctx, table, "x"),
		"dropping a family":  admin.DeleteColumnFamily(ctx, table, "d"),
		"a change stream":    admin.UpdateTableWithChangeStream(ctx, table, 24*time.Hour),
		"another policy":     admin.TableIAM(table).SetPolicy(ctx, policy),
		"deleting the table": admin.DeleteTable(ctx, table),
	})
}

func TestAnApplicationStartsUpAtEveryStage(t *testing.T) {
	for name, opts := range everyKindOfTarget() {
		configure := opts.Configure
		opts.Families = map[string]bigtable.Family{"d": {GCPolicy: bigtable.MaxVersionsPolicy(2)}, "e": {}}
		opts.Configure = func(c *config.Config) {
			c.Exclude.Families = []string{"e"}
			if configure != nil {
				configure(c)
			}
		}
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, opts, func(_ *testing.T, b *testbed.Bed) {
				b.Fill(1, 1, "acme")
				app := b.App("app")
				for _, stage := range tenants.Stages() {
					b.Migrate(stage, tenants.Everyone)
					startUp(b, app)
				}
				b.DeleteTable(testbed.Source)
				startUp(b, app)
				startUp(b, b.Translator("translator"))
			})
		})
	}
}

func TestListTablesPagesWhatTheApplicationKnows(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.Finish()
		b.DeleteTable(testbed.Source)
		want := []string{testbed.Source}
		for i := range 24 { // more than one of the emulator's pages
			want = append(want, fmt.Sprintf("z%02d", i))
			b.CreateTable(want[i+1], nil)
		}
		admin := adminpb.NewBigtableTableAdminClient(connOf(b, b.Translator("app")))
		req := &adminpb.ListTablesRequest{Parent: demoInstance, View: adminpb.Table_REPLICATION_VIEW, PageSize: 5}
		var got []string
		for more := true; more; more = req.PageToken != "" {
			page, err := admin.ListTables(b.Ctx, req)
			b.Must(err)
			for _, table := range page.Tables {
				got = append(got, strings.TrimPrefix(table.Name, demoInstance+"/tables/"))
				if len(page.Tables) != 5 || len(table.ClusterStates) != 1 || table.ColumnFamilies != nil {
					t.Errorf("a page of %d has %v", len(page.Tables), table)
				}
			}
			req.PageToken = page.NextPageToken
			req.PageSize = 0
		}
		if !slices.Equal(got, want) {
			t.Errorf("the tables are %q", got)
		}
		list := func(req *adminpb.ListTablesRequest) error {
			req.Parent = demoInstance
			return errOf(admin.ListTables(b.Ctx, req))
		}
		wantCode(t, codes.InvalidArgument, map[string]error{
			"a bad token":     list(&adminpb.ListTablesRequest{PageToken: "x"}),
			"a negative size": list(&adminpb.ListTablesRequest{PageSize: -1}),
			"a bad view":      list(&adminpb.ListTablesRequest{View: adminpb.Table_FULL}),
		})
	})
}

func TestAConsistencyTokenCoversTheTarget(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		instance := b.Server.Instance("demo", "demo")
		b.Must(instance.AddCluster("east"))
		instance.SetLag(time.Minute)
		b.Set(app, key, "v")
		admin, name := adminpb.NewBigtableTableAdminClient(connOf(b, app)), b.Config.Source.Name()
		token, err := admin.GenerateConsistencyToken(b.Ctx, &adminpb.GenerateConsistencyTokenRequest{Name: name})
		b.Must(err)
		for _, want := range []bool{false, true} {
			check := &adminpb.CheckConsistencyRequest{Name: name, ConsistencyToken: token.ConsistencyToken}
			if got, err := admin.CheckConsistency(b.Ctx, check); err != nil || got.Consistent != want {
				t.Errorf("got %v, %v; want %v", got, err, want)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestAdminCallsArePassedOnUnlessTheyHarmTheMigration(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.CreateTable("other", nil)
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Must(b.Server.Instance("demo", "demo").SetProfile(emulator.Profile{ID: "spare", Cluster: emulator.FirstCluster}))
		ctx, conn := b.Ctx, connOf(b, app)
		tables, instances := adminpb.NewBigtableTableAdminClient(conn), adminpb.NewBigtableInstanceAdminClient(conn)
		ops := longrunningpb.NewOperationsClient(conn)
		op, err := tables.UpdateTable(ctx, &adminpb.UpdateTableRequest{
			Table:      &adminpb.Table{Name: demoInstance + "/tables/other", DeletionProtection: true},
			UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"deletion_protection"}},
		})
		b.Must(err)
		profiles := demoInstance + "/appProfiles/"
		profile, err := instances.GetAppProfile(ctx, &adminpb.GetAppProfileRequest{Name: profiles + "default"})
		b.Must(err)
		reroute := func() error {
			mask := &fieldmaskpb.FieldMask{Paths: []string{"single_cluster_routing"}}
			req := &adminpb.UpdateAppProfileRequest{AppProfile: profile, UpdateMask: mask}
			return errOf(instances.UpdateAppProfile(ctx, req))
		}
		deleteProfile := func(id string) error {
			req := &adminpb.DeleteAppProfileRequest{Name: profiles + id, IgnoreWarnings: true}
			return errOf(instances.DeleteAppProfile(ctx, req))
		}
		permissions := &iampb.TestIamPermissionsRequest{Resource: demoInstance}
		cluster := demoInstance + "/clusters/" + emulator.FirstCluster
		wantCode(t, codes.OK, map[string]error{
			"an operation":      errOf(ops.GetOperation(ctx, &longrunningpb.GetOperationRequest{Name: op.Name})),
			"the instance":      errOf(instances.GetInstance(ctx, &adminpb.GetInstanceRequest{Name: demoInstance})),
			"a cluster":         errOf(instances.GetCluster(ctx, &adminpb.GetClusterRequest{Name: cluster})),
			"permissions":       errOf(instances.TestIamPermissions(ctx, permissions)),
			"an unused profile": deleteProfile("spare"),
			"the same route":    reroute(),
		})
		profile.GetSingleClusterRouting().AllowTransactionalWrites = false
		deleteTable := func(name string) error {
			return errOf(tables.DeleteTable(ctx, &adminpb.DeleteTableRequest{Name: name}))
		}
		harmful := map[string]error{
			"another route":    reroute(),
			"a profile in use": deleteProfile("default"),
			"the instance":     errOf(instances.DeleteInstance(ctx, &adminpb.DeleteInstanceRequest{Name: demoInstance})),
			"a cluster":        errOf(instances.DeleteCluster(ctx, &adminpb.DeleteClusterRequest{Name: cluster})),
			"the claims":       deleteTable(demoInstance + "/tables/btmigrate_claims"),
			"by number":        deleteTable("projects/123/instances/demo/tables/" + testbed.Target),
			"a new journal": errOf(tables.RestoreTable(ctx,
				&adminpb.RestoreTableRequest{Parent: demoInstance, TableId: testbed.Journal})),
			"a stale backup": errOf(tables.CreateBackup(ctx,
				&adminpb.CreateBackupRequest{Parent: cluster, Backup: &adminpb.Backup{SourceTable: b.Config.Source.Name()}})),
			"a view": errOf(instances.CreateLogicalView(ctx, &adminpb.CreateLogicalViewRequest{
				Parent: demoInstance, LogicalView: &adminpb.LogicalView{Query: "SELECT * FROM " + testbed.Source},
			})),
			"an operation": errOf(ops.CancelOperation(ctx,
				&longrunningpb.CancelOperationRequest{Name: "operations/" + b.Config.Target.Name() + "/operations/1"})),
		}
		for call, err := range harmful {
			if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "migration") {
				t.Errorf("%s gave %v, want the proxy's refusal", call, err)
			}
		}
	})
}
