package cutover_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

func finish(b *testbed.Bed) (cutover.Finished, error) {
	return b.Driver().Finish(b.Ctx, cutover.FinishOptions{})
}

func TestAfterFinishTheTargetStandsAlone(t *testing.T) {
	short := func(c *config.Config) { c.Timing.WriteTimeout, c.Timing.Grace = time.Second, time.Second }
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout, Configure: short}, func(t *testing.T, b *testbed.Bed) {
				b.Fill(3, 2, "acme", "beta")
				one, two := b.App("one"), b.App("two")
				b.Server.Inject(emulator.Fault{Latency: time.Millisecond})
				load := testbed.StartWorkload(5, []string{"acme#z#p1", "acme#z#p2", "new#z#p1"}, 50*time.Millisecond, one, two)
				b.Migrate(tenants.StopWrite, "acme")
				_, err := finish(b)
				refusedBy(t, err, "stage", "'*'")
				b.Migrate(tenants.StopWrite, "*")
				for range 2 {
					if res, err := finish(b); err != nil || res.Direct != (name == "copy") {
						t.Fatalf("finish gave %+v, %v", res, err)
					}
				}
				time.Sleep(time.Second)
				b.Must(errors.Join(load.Stop()...))
				want := b.Dump(one, bigtable.InfiniteRange(""))
				if _, kept := policies(b, testbed.Target)["_btm"]; kept == (name == "copy") || len(want) < 12 {
					t.Errorf("the meta family is kept: %v; the table has %d rows", kept, len(want))
				}
				if got := b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange("")); name == "copy" && !slices.Equal(got, want) {
					t.Errorf("read directly, the target has %q", got)
				}

				for _, table := range []string{testbed.Source, testbed.Control, testbed.Journal} {
					b.Must(b.Admin.DeleteTable(b.Ctx, table))
				}
				cfg := b.As("translator")
				cfg.Finished = true
				translator := b.AppWith(cfg)
				b.Must(load.Check(translator))
				if got := b.Dump(translator, bigtable.InfiniteRange("")); !slices.Equal(got, want) {
					t.Errorf("the translator reads %q, want %q", got, want)
				}
				b.Delete(translator, "beta#u0000#p00")
				b.Set(translator, "beta#u0000#p01", "new")
				if b.Get(one, "beta#u0000#p00") != "" || b.Get(one, "beta#u0000#p01") != "new" {
					t.Error("a proxy that was never restarted does not see the translator's writes")
				}
				if err := translator.Apply(b.Ctx, "settings", testbed.SetValue("v")); status.Code(err) != codes.FailedPrecondition {
					t.Errorf("a key that fits no tenant gave %v", err)
				}
				cfg.Layout.Key = "{tenant}#{period}#"
				if name == "pack" {
					if _, err := dualwrite.Open(b.Ctx, cfg); !errors.Is(err, config.ErrInvalid) {
						t.Errorf("a translator with another layout gave %v", err)
					}
				}
			})
		})
	}
}

func TestFinishNamesWhatWouldBeLostWithTheSource(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 1, "acme")
		app, source := b.App("app"), b.Table(testbed.Source)
		b.Migrate(tenants.StopWrite, "*")
		b.Set(app, keys[1], "at home")
		time.Sleep(2 * time.Minute)
		b.Set(app, "settings", "fits no tenant")
		b.Set(source, keys[0], "behind the proxy")
		late := bigtable.NewMutation()
		late.Set("d", "c", bigtable.ServerTime, []byte("behind the proxy"))
		b.Must(source.Apply(b.Ctx, keys[1], late))

		res, err := finish(b)
		if !errors.Is(err, verify.ErrDifferences) || len(res.Audit.Unaccounted) != 1 || len(res.Audit.Changed) != 2 ||
			b.State().CloseSeq != 0 {
			t.Fatalf("finish gave %+v, %v", res, err)
		}
		_, err = b.Driver().Finish(b.Ctx, cutover.FinishOptions{AcceptChanges: true, Reason: "known"})
		b.Must(err)
		if !b.State().Finished() || b.Get(source, "settings") == "" {
			t.Error("the migration did not finish, or the source lost a row")
		}
	})
}

func TestFinishNoticesAnUnfitKeyWrittenBehindItsCheck(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "*")
		// The check's last read of the source has been answered when the close is appended.
		written := false
		b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if c.Table == testbed.Control && !written && strings.Contains(textOf(c), `\"close\"`) {
				written = true
				b.Set(app, "settings", "v")
			}
			return emulator.Fault{}
		})
		if _, err := finish(b); !errors.Is(err, verify.ErrDifferences) || !strings.Contains(err.Error(), "settings") {
			t.Fatalf("finish gave %v", err)
		}
		time.Sleep(time.Second)
		b.Delete(app, "settings")
		_, err := finish(b)
		b.Must(err)
	})
}

func textOf(c emulator.Call) string { return c.Request.(interface{ String() string }).String() }

func TestASkippedTenantLeavesNothingInTheTarget(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(1, 1, "acme", "beta")
		app := b.App("app")
		b.Migrate(tenants.Verify, "acme")
		skip := func(confirm string) error {
			_, err := b.Driver().Skip(b.Ctx, cutover.Mark{Tenants: acme, Confirm: confirm, Reason: "churned"})
			return err
		}
		refusedBy(t, skip("users"), "stage", "--to pending")
		b.Rollback(tenants.Pending, "acme")
		refusedBy(t, skip(""), "confirm", "--confirm users")
		b.Must(skip("users"))
		refusedBy(t, b.TryAdvance(tenants.Replicate, "acme"), "hold", "")
		b.Migrate(tenants.Finished, "*")
		if len(b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("acme"))) > 0 || b.Get(app, keys[1]) != keys[1] ||
			b.Get(b.Table(testbed.Source), keys[0]) != keys[0] {
			t.Error("the skipped tenant's rows are not in the source alone")
		}
	})
}
