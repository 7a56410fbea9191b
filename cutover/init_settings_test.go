package cutover_test

import (
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func info(b *testbed.Bed, table string) *bigtable.TableInfo {
	b.T.Helper()
	found, err := b.Admin.TableInfo(b.Ctx, table)
	b.Must(err)
	return found
}

var backups = bigtable.TableAutomatedBackupPolicy{RetentionPeriod: 7 * day, Frequency: day}

func TestInitProtectsAndFinishCopesWithProtection(t *testing.T) {
	opts := testbed.Options{Prepare: func(b *testbed.Bed) {
		b.Must(b.Admin.UpdateTableWithDeletionProtection(b.Ctx, testbed.Source, bigtable.Protected))
		b.Must(b.Admin.UpdateTableWithAutomatedBackupPolicy(b.Ctx, testbed.Source, backups))
	}}
	eachLayout(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		if b.Admin.DeleteTable(b.Ctx, testbed.Control) == nil || info(b, testbed.Target).AutomatedBackupConfig == nil {
			t.Fatal("the control table is not protected, or the target not backed up")
		}
		b.Migrate(tenants.Finished, "*")
		_, hasMeta := policies(b, testbed.Target)["_btm"]
		if info(b, testbed.Target).DeletionProtection != bigtable.Protected ||
			hasMeta == (b.Config.Layout.Key == b.Config.Key) {
			t.Errorf("after finish the target is %+v", info(b, testbed.Target))
		}
		b.Must(b.Admin.DeleteTable(b.Ctx, testbed.Control))
	})
}

func TestDoctorListsWhatTheTargetLacks(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Target.Instance = "new" }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		if c := finding(b, b.Config, "parity"); c.Status != status.CheckOK {
			t.Errorf("doctor found %+v", c)
		}
		instance := b.Server.Instance("demo", "demo")
		b.Must(instance.AddCluster(far))
		instance.SetEncryptionKey("projects/demo/locations/l/keyRings/r/cryptoKeys/k")
		b.Must(b.Admin.UpdateTableWithDeletionProtection(b.Ctx, testbed.Source, bigtable.Protected))
		b.Must(b.Admin.UpdateTableWithAutomatedBackupPolicy(b.Ctx, testbed.Source, backups))
		b.Must(b.Admin.UpdateTableWithChangeStream(b.Ctx, testbed.Source, day))
		b.Must(b.Admin.UpdateTableWithRowKeySchema(b.Ctx, testbed.Source, bigtable.StructType{
			Fields: []bigtable.StructField{
				{FieldName: "key", FieldType: bigtable.StringType{Encoding: bigtable.StringUtf8BytesEncoding{}}},
			},
			Encoding: bigtable.StructSingletonEncoding{},
		}))
		handle := b.Admin.TableIAM(testbed.Source)
		policy, err := handle.Policy(b.Ctx)
		b.Must(err)
		policy.Add("group:readers@example.com", "roles/bigtable.reader")
		b.Must(handle.SetPolicy(b.Ctx, policy))

		c := finding(b, b.Config, "parity")
		for _, part := range []string{
			"deletion protection", "backups", "2 clusters", "encryption key", "change stream", "row key schema", "readers@",
		} {
			if c.Status != status.CheckWarning || !strings.Contains(c.Detail, part) {
				t.Errorf("doctor found %+v, want a warning of %s", c, part)
			}
		}
	})
}

func TestTieredStorageIsRefusedWhereCellsHaveTimestampZero(t *testing.T) {
	tiers := &bigtable.TieredStorageConfig{InfrequentAccess: &bigtable.TieredStorageIncludeIfOlderThan{Duration: 60 * day}}
	for _, table := range []string{testbed.Source, testbed.Target, testbed.Control, testbed.Journal} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			b.Advance(tenants.Replicate, "*")
			b.Backfill("*")
			b.Must(b.Admin.UpdateTableWithTieredStorageConfig(b.Ctx, table, tiers))
			if err := b.TryAdvance(tenants.Verify, "*"); table == testbed.Source {
				b.Must(err)
			} else {
				wantError(t, err, table+" has tiered storage")
			}
		})
	}
}

func TestTheJournalStartsSplitLikeTheSource(t *testing.T) {
	opts := testbed.Options{Prepare: func(b *testbed.Bed) { b.Fill(1000, 4, "acme") }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		if splits, err := b.Table(testbed.Journal).SampleRowKeys(b.Ctx); err != nil || len(splits) < 3 {
			t.Errorf("the journal is split at %q (%v)", splits, err)
		}
	})
}

func TestASilentScanOfTheJournalIsWaitedOut(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		b.Migrate(tenants.Verify, "*")
		b.Sweep("*")
		slow := emulator.Match{Table: testbed.Journal, Method: "ReadRows"}
		b.Server.Inject(emulator.Fault{Match: slow, Latency: 3 * b.Config.Timing.WriteTimeout})
		b.Advance(tenants.SwitchRead, "*")
	})
}
