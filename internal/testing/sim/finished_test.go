package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// These force the orderings of a finished table: see model/finished.

const (
	finishedKey = "acme#u0#p0"
	shortTTL    = time.Hour
)

var finishedTiming = config.Timing{
	Poll: time.Second, Lease: 8 * time.Second, WriteTimeout: 2 * time.Second, Grace: time.Second, MaxStale: time.Hour,
}

// finishedOptions describe a table whose family "t" has a short TTL.
func finishedOptions(layout config.Layout) testbed.Options {
	return testbed.Options{
		Layout:    layout,
		Families:  map[string]bigtable.Family{"d": {}, "e": {}, "t": {GCPolicy: bigtable.MaxAgePolicy(shortTTL)}},
		Configure: func(cfg *config.Config) { cfg.Timing = finishedTiming },
	}
}

func afterFinish(t *testing.T, test func(*testing.T, *testbed.Bed)) {
	testbed.Run(t, finishedOptions(testbed.PackV1), func(t *testing.T, b *testbed.Bed) {
		b.Finish()
		test(t, b)
	})
}

func setAged(ctx context.Context, table testbed.Table, key, family, column string, age time.Duration) error {
	mut := bigtable.NewMutation()
	mut.Set(family, column, bigtable.Time(time.Now().Add(-age)).TruncateToMilliseconds(), []byte(column))
	return table.Apply(ctx, key, mut)
}

func hasColumn(r bigtable.Row, column string) bool {
	family, _, _ := strings.Cut(column, ":")
	return slices.ContainsFunc(r[family], func(c bigtable.ReadItem) bool { return c.Column == column })
}

func wantColumn(b *testbed.Bed, table testbed.Table, column string, want bool) {
	b.T.Helper()
	r, err := table.ReadRow(b.Ctx, finishedKey)
	b.Must(err)
	if hasColumn(r, column) != want {
		b.T.Errorf("the row is %s; should it have %s? %v", testbed.Format(r), column, want)
	}
}

var errNoMarker = status.Error(codes.Unavailable, "the marker's tablet is out of reach")

// cutFromMarker keeps a caller from reading the marker's row, and nothing else.
func cutFromMarker(b *testbed.Bed, caller string) (mend func()) {
	reads := emulator.Match{Caller: caller, When: testbed.ReadsMarker}
	return b.Server.Inject(emulator.Fault{Match: reads, Err: errNoMarker})
}

func relaxT(b *testbed.Bed) error {
	_, err := b.Finished().SetGC(b.Ctx, "t", row.GCRule{}, finished.Options{})
	return err
}

// awaitStep returns as soon as the table's revision is at a step.
func awaitStep(b *testbed.Bed, step string) {
	for {
		r, err := b.Table(testbed.Target).ReadRow(b.Ctx, meta.MarkerKey)
		b.Must(err)
		if strings.Contains(testbed.Format(r), `\"step\":\"`+step) {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func TestRuleATranslatorWithoutItsLeaseRemovesNothing(t *testing.T) {
	testbed.Run(t, finishedOptions(testbed.PackV1), func(_ *testing.T, b *testbed.Bed) {
		early := b.App("early") // a proxy from before the finish
		b.Migrate(tenants.Finished, tenants.Everyone)
		cut := b.Translator("cut")
		cutFromMarker(b, "cut")
		b.Must(relaxT(b))
		fresh := b.Translator("fresh")
		b.Must(setAged(b.Ctx, fresh, finishedKey, "t", "old", 2*shortTTL))
		b.Set(cut, finishedKey, "cut off")
		b.Set(early, finishedKey, "from before")
		wantColumn(b, fresh, "t:old", true)
		wantColumn(b, early, "t:old", true)
	})
}

func TestRuleNoTranslatorRemovesWhatAnotherHasShown(t *testing.T) {
	afterFinish(t, func(_ *testing.T, b *testbed.Bed) {
		slow := b.Translator("slow")
		done := make(chan error)
		go func() { done <- relaxT(b) }()
		awaitStep(b, "hold")
		// The lease that it gets here outlasts the hold, unless that is waited out.
		time.Sleep(finishedTiming.Lease / 2)
		go func() {
			time.Sleep(finishedTiming.Lease * 3 / 4)
			cutFromMarker(b, "slow")
		}()
		awaitStep(b, "switch")
		cutFromMarker(b, "slow")
		fresh := b.Translator("fresh")
		b.Must(setAged(b.Ctx, fresh, finishedKey, "t", "old", 2*shortTTL))
		b.Set(slow, finishedKey, "a step behind")
		wantColumn(b, fresh, "t:old", true)
		b.Must(<-done)
	})
}

func TestRuleTheHoldIsWaitedOut(t *testing.T) {
	afterFinish(t, func(_ *testing.T, b *testbed.Bed) {
		slow := b.Translator("slow")
		cutFromMarker(b, "slow")
		done := make(chan error)
		go func() { done <- relaxT(b) }()
		awaitStep(b, "switch")
		fresh := b.Translator("fresh")
		b.Must(setAged(b.Ctx, fresh, finishedKey, "t", "old", 2*shortTTL))
		b.Set(slow, finishedKey, "two steps behind")
		wantColumn(b, fresh, "t:old", true)
		b.Must(<-done)
	})
}

func TestRuleANewFamilyTakesNoWriteUntilAllKnowIt(t *testing.T) {
	afterFinish(t, func(t *testing.T, b *testbed.Bed) {
		done := make(chan error)
		go func() {
			_, err := b.Finished().AddFamily(b.Ctx, "x", row.GCRule{}, finished.Options{})
			done <- err
		}()
		awaitStep(b, "hold")
		holding := b.Translator("holding")
		if err := setAged(b.Ctx, holding, finishedKey, "x", "c", 0); status.Code(err) != codes.NotFound {
			t.Errorf("a write during the hold gave %v", err)
		}
		awaitStep(b, "switch")
		cutFromMarker(b, "holding")
		fresh := b.Translator("fresh")
		b.Must(setAged(b.Ctx, fresh, finishedKey, "x", "c", 0))
		b.Set(holding, finishedKey, "a step behind")
		wantColumn(b, fresh, "x:c", true)
		b.Must(<-done)
	})
}

func TestRuleHiddenCellsAreRemovedBeforeTheyWouldShow(t *testing.T) {
	afterFinish(t, func(_ *testing.T, b *testbed.Bed) {
		app, cut, table := b.Translator("app"), b.Translator("cut"), b.Finished()
		b.Must(setAged(b.Ctx, app, finishedKey, "t", "expired", shortTTL-time.Second))
		time.Sleep(5 * time.Second)
		b.Must(relaxT(b))
		wantColumn(b, app, "t:expired", false)

		mend := cutFromMarker(b, "cut")
		_, err := table.DropFamily(b.Ctx, "e", finished.Options{Confirm: "users"})
		b.Must(err)
		b.Must(setAged(b.Ctx, cut, finishedKey, "e", "late", 0))
		mend()
		_, err = table.AddFamily(b.Ctx, "e", row.GCRule{}, finished.Options{})
		b.Must(err)
		wantColumn(b, app, "e:late", false)
	})
}

func TestRuleATranslatorWithoutItsLeaseCarriesADroppedFamily(t *testing.T) {
	afterFinish(t, func(_ *testing.T, b *testbed.Bed) {
		table := b.Finished()
		_, err := table.DropFamily(b.Ctx, "e", finished.Options{Confirm: "users"})
		b.Must(err)
		cut := b.Translator("cut")
		cutFromMarker(b, "cut")
		_, err = table.AddFamily(b.Ctx, "e", row.GCRule{}, finished.Options{})
		b.Must(err)
		fresh := b.Translator("fresh")
		b.Must(setAged(b.Ctx, fresh, finishedKey, "e", "new", 0))
		b.Set(cut, finishedKey, "cut off")
		wantColumn(b, fresh, "e:new", true)
	})
}

// A proxy that starts with the file from before the finish is where a frozen one wakes: without a lease, and with no
// failed read to excuse that.
func TestRuleAProxyWithoutALeaseCatchesUpBeforeItServes(t *testing.T) {
	afterFinish(t, func(_ *testing.T, b *testbed.Bed) {
		b.Must(relaxT(b))
		b.Must(setAged(b.Ctx, b.Translator("fresh"), finishedKey, "t", "old", 2*shortTTL))
		wantColumn(b, b.App("late"), "t:old", true)
	})
}

func TestRuleALateCallToBigtableIsUndone(t *testing.T) {
	testbed.Run(t, finishedOptions(testbed.Pack), func(_ *testing.T, b *testbed.Bed) {
		b.Finish()
		done := make(chan error)
		go func() { done <- relaxT(b) }()
		awaitStep(b, "hold")
		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Target, "t", bigtable.MaxAgePolicy(shortTTL)))
		awaitStep(b, "switch")
		app := b.Translator("app")
		b.Must(setAged(b.Ctx, app, finishedKey, "t", "old", 3*shortTTL))
		b.Server.Collect()
		wantColumn(b, app, "t:old", true)
		b.Must(<-done)
	})
}

func TestRuleATranslatorWithTheOldFileHoldsUpItsSuccessor(t *testing.T) {
	afterFinish(t, func(t *testing.T, b *testbed.Bed) {
		old := b.Translator("old")
		next := b.Successor("users_v3", testbed.Copy).Init()
		next.Migrate(tenants.Replicate, tenants.Everyone)
		next.Backfill(tenants.Everyone)
		refusal, ok := errors.AsType[*tenants.Refusal](next.TryAdvance(tenants.Verify, tenants.Everyone))
		if !ok || refusal.Gate != "translators" || !strings.Contains(refusal.Reason, "old on ") {
			t.Fatalf("the step gave %v", refusal)
		}
		b.Set(old, finishedKey, "still served")
		b.Must(old.Proxy.Close(b.Ctx))
		next.Advance(tenants.Verify, tenants.Everyone)
	})
}

func TestRuleNoTranslatorWritesBehindItsSuccessor(t *testing.T) {
	afterFinish(t, func(t *testing.T, b *testbed.Bed) {
		mute, cut := b.Translator("mute"), b.Translator("cut")
		// Neither is heard of. One reads the revision all along, and one only until it has learnt of the successor.
		announces := func(req proto.Message) bool {
			write, ok := req.(*pb.MutateRowRequest)
			return ok && meta.IsMarker(string(write.RowKey))
		}
		for _, caller := range []string{"mute", "cut"} {
			b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: caller, When: announces}, Err: errNoMarker})
		}
		next := b.Successor("users_v3", testbed.Copy).Init()
		next.Migrate(tenants.Replicate, tenants.Everyone)
		next.Backfill(tenants.Everyone)
		time.Sleep(finishedTiming.Lease)
		cutFromMarker(b, "cut")
		next.Advance(tenants.Verify, tenants.Everyone)
		for name, app := range map[string]*testbed.App{"mute": mute, "cut": cut} {
			ctx, cancel := context.WithTimeout(b.Ctx, time.Second) // the client retries while a translator is unsure
			if err := setAged(ctx, app, finishedKey, "d", name, 0); err == nil {
				t.Errorf("translator %s wrote behind the migration", name)
			}
			cancel()
		}
		if mute.Proxy.Ready() == nil {
			t.Error("a retired translator is ready")
		}
	})
}

func TestRuleAWriteThroughALayoutKeepsItsDeadlineAndItsDoubt(t *testing.T) {
	afterFinish(t, func(t *testing.T, b *testbed.Bed) {
		next := b.Successor("users_v3", testbed.Copy).Init()
		app := next.App("app").AsBefore()
		next.Migrate(tenants.SwitchRead, tenants.Everyone)
		began := time.Now()
		swaps := emulator.Match{Caller: "app", Table: testbed.Target, Method: "CheckAndMutateRow"}
		stop := b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if c.Table != swaps.Table || c.Method != swaps.Method {
				return emulator.Fault{}
			}
			if c.Deadline.IsZero() || c.Deadline.After(began.Add(finishedTiming.WriteTimeout)) {
				t.Errorf("the source got the deadline %v for a write that began at %v", c.Deadline, began)
			}
			return emulator.Fault{Late: finishedTiming.WriteTimeout}
		})
		intent := emulator.Match{Caller: "app", Table: "users_v3"}
		b.Server.Inject(emulator.Fault{Match: intent, Latency: time.Second / 2, Times: 1})
		increment := bigtable.NewReadModifyWrite()
		increment.Increment("e", "n", 1)
		if _, err := app.ApplyReadModifyWrite(b.Ctx, finishedKey, increment); status.Code(err) != codes.Unavailable {
			t.Fatalf("a write in doubt gave %v", err)
		}
		stop()
		time.Sleep(2 * finishedTiming.Settle())
		wantColumn(b, b.Table("users_v3"), "e:n", true)
	})
}
