package finished_test

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

var everything = bigtable.InfiniteRange("")

func wantSame(b *testbed.Bed, got, want testbed.Table) {
	b.T.Helper()
	if got, want := b.Dump(got, everything), b.Dump(want, everything); !slices.Equal(got, want) || len(want) == 0 {
		b.T.Errorf("the table has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestAPackedTableIsChangedAndUnpacked(t *testing.T) {
	for name, l := range map[string]config.Layout{"v1": testbed.PackV1, "v2": testbed.Pack} {
		t.Run(name, func(t *testing.T) {
			opts := options(l)
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				b.CreateTable("twin", opts.Families)
				service := b.StartService(b.As("app"), "twin")
				b.Migrate(tenants.Finished, tenants.Everyone)
				service.Deploy(b.FinishedAs("translator"))
				for _, id := range []string{testbed.Source, testbed.Control, testbed.Journal} {
					b.DeleteTable(id)
				}
				service.ChangeAndUnpack(b, "t")
			})
		})
	}
}

func TestATableMovesOnAndOn(t *testing.T) {
	testbed.Run(t, options(testbed.PackV1), func(t *testing.T, b *testbed.Bed) {
		b.CreateTable("twin", options(testbed.PackV1).Families)
		service := b.StartService(b.As("app"), "twin")
		b.Migrate(tenants.Finished, tenants.Everyone)
		service.Deploy(b.FinishedAs("translator"))
		for i, l := range []config.Layout{testbed.Pack, own, testbed.Salted, testbed.Copy, testbed.Pack} {
			former := b.Config.Source.Table
			b = b.Successor("users_v"+string(rune('3'+i)), l).Init()
			service.Deploy(b.As("app"))
			b.DeleteTable(former)
			if found := findings(b, b.Config); found != "" {
				t.Errorf("before the move to %s, doctor finds %s", l.Kind, found)
			}
			b.Migrate(tenants.Finished, tenants.Everyone)
			service.Deploy(b.FinishedAs("translator"))
		}
		wantSame(b, service.Stop(), b.Table("twin"))
	})
}

func TestToolsSeeTheApplicationsRows(t *testing.T) {
	all := map[string]config.Layout{"reordered": testbed.Reordered, "pack": testbed.Pack, "salted": testbed.Salted}
	for name, l := range all {
		t.Run(name, func(t *testing.T) {
			run(t, l, func(t *testing.T, b *testbed.Bed) {
				next := b.Successor("users_v3", testbed.Copy)
				estimate, err := plan.Make(b.Ctx, next.Config, plan.Options{})
				if err != nil || estimate.Unfit > 0 || estimate.Total.Rows != 12 {
					t.Errorf("the plan is %+v, %v", estimate, err)
				}
				next.Init()
				list, err := catalog.Discover(b.Ctx, next.Config, catalog.DiscoverOptions{})
				if err != nil || len(list.Tenants) != 2 || list.Tenants[0].Name != "acme" {
					t.Errorf("the tenants are %+v, %v", list, err)
				}
				app := next.App("app")
				_, err = app.AsBefore().ReadRow(b.Ctx, key)
				b.Must(err)
				next.Migrate(tenants.SwitchRead, "acme")
				in, err := next.Driver().Inspect(b.Ctx, key)
				if err != nil || in.Verdict != "equal" || len(in.Cells) != 1 {
					t.Errorf("the inspection is %+v, %v", in, err)
				}
				if rows := b.Dump(b.Table("users_v3"), bigtable.PrefixRange("acme#")); len(rows) != 6 {
					t.Errorf("the target has %q", rows)
				}
			})
		})
	}
}

func TestAChangeOfTheSourceIsFollowedByItsSuccessor(t *testing.T) {
	run(t, testbed.Pack, func(t *testing.T, b *testbed.Bed) {
		next := b.Successor("users_v3", testbed.Copy).Init()
		app := next.App("app")
		next.Migrate(tenants.Verify, tenants.Everyone)
		changed, err := b.Finished().AddFamily(b.Ctx, "x", row.GCRule{}, finished.Options{})
		if err != nil || !strings.Contains(changed.Next, "init") {
			t.Fatalf("the change gave %+v, %v", changed, err)
		}
		if found := findings(next, next.Config); !strings.Contains(found, "x is new") {
			t.Errorf("doctor finds %q", found)
		}
		next.Init()
		b.Must(put(b, app.AsBefore(), key, "x", "new", 0))
		next.Migrate(tenants.Finished, tenants.Everyone)
		wantColumns(b, b.Table("users_v3"), key, "x", "new")
	})
}

func TestASuccessorInheritsExclusionsAndSkips(t *testing.T) {
	opts := options(testbed.Pack)
	configure := opts.Configure
	opts.Configure = func(cfg *config.Config) {
		configure(cfg)
		cfg.Exclude = config.Exclude{
			Families: []string{"t"}, Columns: []string{"e:a \"b\"]"}, Keys: []string{"tmp-{rest}"}, Before: time.UnixMilli(1),
		}
	}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "gone")
		_, err := b.Driver().Skip(b.Ctx, cutover.Mark{Tenants: []string{"gone"}, Reason: "it has left", Confirm: "users"})
		b.Must(err)
		b.Finish()
		next := b.Successor("users_v3", testbed.Salted)
		forgetful := next.Config
		forgetful.Exclude = config.Exclude{}
		_, err = cutover.Init(b.Ctx, forgetful)
		wantInvalid(t, err, `families: "t"; columns: "e:a \"b\"]"; keys: "tmp-{rest}"; before: 1970`)

		next.Init().Finish()
		app := next.Translator("app").AsBefore()
		b.Must(put(b, app, key, "t", "discarded", 0))
		b.Must(put(b, app, "tmp-1", "d", "discarded", 0))
		wantColumns(b, app, key, "t")
		if _, err := app.ReadRow(b.Ctx, "gone#u0000#p00"); err == nil || !strings.Contains(err.Error(), "skipped") {
			t.Errorf("a read of the skipped tenant gave %v", err)
		}
	})
}

func TestASourceThatCannotBeReadIsRefused(t *testing.T) {
	testbed.Run(t, options(testbed.Salted), func(t *testing.T, b *testbed.Bed) {
		next := b.Successor("users_v3", testbed.Copy)
		_, err := cutover.Init(b.Ctx, next.Config)
		wantInvalid(t, err, `migration "users", which has to finish first`)
		b.Fill(1, 1, "acme")
		b.Finish()
		next.Config.Layout = config.Layout{}
		next.Config.Key = "{tenant}#{rest}"
		_, err = cutover.Init(b.Ctx, next.Config)
		wantInvalid(t, err, "holds the keys")

		next.Config.Key = "{salt}#{tenant}#{user}#{period}"
		next.Init().Finish()
		if rows := b.Dump(b.Table("users_v3"), everything); len(rows) != 1 || strings.HasPrefix(rows[0], `"acme`) {
			t.Errorf("a move by the stored keys gave %q", rows)
		}
	})
}

func TestTheOldNameMayLieInAnotherInstance(t *testing.T) {
	opts := options(testbed.Pack)
	configure := opts.Configure
	opts.Configure = func(cfg *config.Config) {
		configure(cfg)
		cfg.Target.Instance = "second"
	}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.Finish()
		next := b.Successor("users_v3", testbed.Copy).Init()
		client, err := next.App("app").Proxy.ClientFor(b.Ctx, "demo", "demo", "only-in-the-first")
		b.Must(err)
		app := client.Open(testbed.Source)
		for _, stage := range []tenants.Stage{tenants.Pending, tenants.SwitchRead, tenants.Finished} {
			next.Migrate(stage, tenants.Everyone)
			b.Set(app, key, string(stage))
			if got := b.Get(app, key); got != string(stage) || b.Get(b.Table(testbed.Source), key) != key {
				t.Errorf("at %s the row has %q, or the first source has changed", stage, got)
			}
		}
	})
}

func TestAnAbortGivesTheSourceBack(t *testing.T) {
	run(t, testbed.Pack, func(t *testing.T, b *testbed.Bed) {
		next := b.Successor("users_v3", testbed.Copy).Init()
		app := next.App("app")
		next.Migrate(tenants.SwitchRead, tenants.Everyone)
		b.Set(app.AsBefore(), key, "during the move")
		_, err := dualwrite.Open(b.Ctx, b.FinishedAs("old"))
		wantInvalid(t, err, `source of migration "users_v3"`)
		_, err = cutover.Abort(b.Ctx, next.Config, cutover.AbortOptions{Confirm: "users_v3"})
		b.Must(err)
		if got := b.Get(b.Translator("old"), key); got != "during the move" || b.Get(app.AsBefore(), key) != got {
			t.Errorf("after the abort the row has %q", got)
		}
		if found := findings(b, b.FinishedAs("doctor")); found != "" {
			t.Errorf("doctor finds %s", found)
		}
	})
}

func TestASidecarServesAndGuardsTheOldName(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Layout: testbed.Pack})
	b.Fill(1, 1, "acme")
	b.Finish()
	next := b.Successor("users_v3", testbed.Copy).Init()

	ctx, stop := context.WithCancel(b.Ctx)
	defer stop()
	listening, ended := make(chan net.Addr, 1), make(chan error, 1)
	sidecar := dualwrite.Sidecar{Listen: "127.0.0.1:0"}
	sidecar.OnListen = func(_ *dualwrite.Proxy, at net.Addr) { listening <- at }
	go func() { ended <- dualwrite.RunSidecar(ctx, sidecar, next.Config) }()
	var at net.Addr
	select {
	case at = <-listening:
	case err := <-ended:
		t.Fatal(err)
	}
	conn, err := grpc.NewClient("passthrough:///"+at.String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	b.Must(err)
	defer conn.Close()
	old := testbed.Place(testbed.Source).Name()
	table := bt.NewTable(conn, old, "")
	b.Must(table.Mutate(ctx, key, bt.Set("d", []byte("c"), 1000, []byte("through the sidecar"))))
	found, err := table.Row(ctx, key, nil)
	if err != nil || len(found.Cells) != 1 || string(found.Cells[0].Value) != b.Get(b.Translator("old"), key) {
		t.Errorf("the sidecar has %v, %v", found, err)
	}
	if got := b.Get(b.Table(testbed.Source), key); got != key {
		t.Errorf("the first source has %q", got)
	}
	_, err = adminpb.NewBigtableTableAdminClient(conn).DeleteTable(ctx, &adminpb.DeleteTableRequest{Name: old})
	if !bt.Refused(err) {
		t.Errorf("an admin call for the old name gave %v", err)
	}
	stop()
	b.Must(<-ended)
}
