package dualwrite_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// dropOnce sends DropRowRange without the stock client's retries.
func dropOnce(ctx context.Context, b *testbed.Bed, app *testbed.App, prefix string) error {
	conn, err := app.Proxy.Conn()
	b.Must(err)
	_, err = adminpb.NewBigtableTableAdminClient(conn).DropRowRange(ctx, &adminpb.DropRowRangeRequest{
		Name: b.Config.Source.Name(), Target: &adminpb.DropRowRangeRequest_RowKeyPrefix{RowKeyPrefix: []byte(prefix)},
	})
	return err
}

func TestABackfillBringsNoDroppedRowBack(t *testing.T) {
	eachLayout(t, func(_ *testing.T, b *testbed.Bed) {
		all := b.Fill(2, 2, "acme")
		app := b.App("app")
		b.Migrate(tenants.Replicate, "acme")
		hold := b.Server.Hold(emulator.Match{Caller: "backfill", Table: testbed.Target, Method: "MutateRows"})
		done := inBackground(func() error {
			_, err := backfill.Run(b.Ctx, b.As("backfill"), backfill.Options{Tenants: []string{"acme"}})
			return err
		})
		<-hold.Arrived()
		b.Must(dropOnce(b.Ctx, b, app, "acme#u0000"))
		time.Sleep(time.Second) // the deletes reach the target first
		hold.Release()
		b.Must(<-done)
		b.Migrate(tenants.StopWrite, "acme")
		wantRows(b, app, all, "acme#u0000")
	})
}

func TestDropRowRangeFindsARowThatHasYetToReachTheTarget(t *testing.T) {
	eachLayout(t, func(_ *testing.T, b *testbed.Bed) {
		app, crashing := b.App("app"), b.App("crashing")
		b.Fill(1, 1, "acme")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Caller: "crashing", Table: testbed.Target, Method: "CheckAndMutateRow"}, Err: errDown,
		})
		b.Set(crashing, key, "v")
		b.Force(tenants.RungStopWrite, "acme")
		if intents(b) == 0 {
			b.T.Fatal("the row is not dirty")
		}
		b.Must(dropOnce(b.Ctx, b, app, "acme#"))
		wantRows(b, app, []string{key}, "acme#")
	})
}

func TestADropThatFailsSaysSoAndCanBeSentAgain(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		all := b.Fill(300, 2, "acme")
		app := b.App("app")
		var sizes []int
		secondBatch := func(req proto.Message) bool {
			sizes = append(sizes, len(req.(*pb.MutateRowsRequest).Entries))
			return len(sizes) == 2
		}
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Source, Method: "MutateRows", When: secondBatch}, Err: errDown,
		})
		err := dropOnce(b.Ctx, b, app, "acme#")
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "incomplete after 250 rows") {
			t.Fatalf("got %v", err)
		}
		wantRows(b, app, all, all[:250]...)
		b.Must(dropOnce(b.Ctx, b, app, "acme#"))
		wantRows(b, app, all, "")
		if len(sizes) != 4 || sizes[2] != 250 || sizes[3] != 100 {
			t.Errorf("the deletes went in batches of %v", sizes)
		}
	})
}

func TestADropNeedsOnlyTheTableThatHasItsRows(t *testing.T) {
	eachLayout(t, func(_ *testing.T, b *testbed.Bed) {
		all := b.Fill(2, 1, "acme", "beta")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		for table, prefix := range map[string]string{testbed.Source: "acme#", testbed.Target: "beta#"} {
			remove := b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: table}, Err: errDown})
			b.Must(dropOnce(b.Ctx, b, app, prefix))
			remove()
		}
		wantRows(b, app, all, "")
	})
}

func TestADropOfATenantThatHasFinishedOrWasLeftBehind(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		all := b.Fill(2, 1, "acme")
		b.Fill(1, 1, "gone")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Must(errOf(b.Driver().FinishTenants(b.Ctx, []string{"acme"}, cutover.FinishOptions{})))
		b.Must(dropOnce(b.Ctx, b, app, "acme#u0000"))
		wantRows(b, app, all, "acme#u0000")

		b.Must(errOf(b.Driver().Skip(b.Ctx, cutover.Mark{Tenants: []string{"gone"}, Reason: "left", Confirm: "users"})))
		b.Migrate(tenants.Finished, tenants.Everyone)
		if err := dropOnce(b.Ctx, b, app, "gone#"); status.Code(err) != codes.FailedPrecondition {
			t.Errorf("a drop of rows that stayed in the source gave %v", err)
		}
	})
}

func TestAShutdownCutsADropShort(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		all := b.Fill(300, 1, "acme")
		app := b.App("app")
		hold := b.Server.Hold(emulator.Match{Table: testbed.Source, Method: "MutateRows"})
		dropped := inBackground(func() error { return dropOnce(b.Ctx, b, app, "acme#") })
		<-hold.Arrived()
		closed := inBackground(func() error { return app.Proxy.Close(b.Ctx) })
		time.Sleep(time.Millisecond)
		hold.Release()
		if err := <-dropped; status.Code(err) != codes.Unavailable {
			t.Errorf("got %v, want an error that clients retry", err)
		}
		b.Must(<-closed)
		wantRows(b, b.App("next"), all, all[:250]...)
	})
}
