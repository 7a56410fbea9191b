package cutover_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

const packAge = time.Hour

// inStorage has the emulator collect, and returns the target's rows, and the values inside their packed cells.
func inStorage(b *testbed.Bed) (rows, values []string) {
	b.Server.Collect()
	b.Must(b.Table(testbed.Target).ReadRows(b.Ctx, bigtable.PrefixRange("acme#"), func(r bigtable.Row) bool {
		rows = append(rows, r.Key())
		delete(r, meta.Family)
		for _, item := range slices.Concat(slices.Collect(maps.Values(r))...) {
			cells, err := layout.UnpackCell(nil, row.Cell{Value: item.Value})
			b.Must(err)
			for _, c := range cells {
				values = append(values, string(c.Value))
			}
		}
		return true
	}))
	slices.Sort(values)
	return rows, values
}

func wantStored(t *testing.T, b *testbed.Bed, want ...string) {
	t.Helper()
	if _, got := inStorage(b); !slices.Equal(got, want) {
		t.Errorf("the target stores %q, want %q", got, want)
	}
}

// setAt writes a cell that holds its own name, stamped some way from now.
func setAt(b *testbed.Bed, table testbed.Table, key, family, column, name string, from time.Duration) {
	mut := bigtable.NewMutation()
	mut.Set(family, column, bigtable.Time(time.Now().Add(from)), []byte(name))
	b.Must(table.Apply(b.Ctx, key, mut))
}

func packedWithRule(rule bigtable.GCPolicy) testbed.Options {
	opts := withRule(rule)
	opts.Layout = testbed.Pack
	return opts
}

func TestExpiredDataLeavesAPackedTable(t *testing.T) {
	rule := bigtable.UnionPolicy(bigtable.MaxAgePolicy(packAge), bigtable.MaxVersionsPolicy(1))
	testbed.Run(t, packedWithRule(rule), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		setAt(b, app, "acme#backfilled#1", "d", "c", "backfilled", 0)
		setAt(b, app, "acme#kept#1", "d", "c", "beside the kept", 0)
		setAt(b, app, "acme#kept#1", "e", "c", "kept", 0)
		b.Migrate(tenants.SwitchRead, "*")
		setAt(b, app, "acme#synced#1", "d", "c", "synced", 0)
		b.Migrate(tenants.StopWrite, "*")
		setAt(b, app, "acme#sealed#1", "d", "c", "sealed", 0)
		b.Migrate(tenants.Finished, "*")

		cfg := b.As("translator")
		cfg.Finished = true
		translator := b.AppWith(cfg)
		setAt(b, translator, "acme#translated#1", "d", "c", "translated", 0)
		setAt(b, translator, "acme#translated#1", "d", "later", "in the future", 5*packAge)
		setAt(b, translator, "acme#deleted#1", "e", "c", "deleted", 0)
		unless := bigtable.NewCondMutation(bigtable.ColumnFilter("none"), nil, deleteFamily("e"))
		b.Must(translator.Apply(b.Ctx, "acme#deleted#1", unless))
		wantStored(t, b, "backfilled", "beside the kept", "in the future", "kept", "sealed", "synced", "translated")

		time.Sleep(packAge + time.Second)
		wantStored(t, b, "in the future", "kept")
		time.Sleep(5 * packAge)
		if rows, _ := inStorage(b); !slices.Equal(rows, []string{"acme#kept#"}) {
			t.Errorf("the target has the rows %q", rows)
		}
	})
}

func deleteFamily(family string) *bigtable.Mutation {
	mut := bigtable.NewMutation()
	mut.DeleteCellsInFamily(family)
	return mut
}

func TestOldVersionsLeaveAPackedTableThatKeepsTheLast(t *testing.T) {
	rule := bigtable.IntersectionPolicy(bigtable.MaxAgePolicy(packAge), bigtable.MaxVersionsPolicy(1))
	testbed.Run(t, packedWithRule(rule), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		setAt(b, app, key, "d", "c", "first", -time.Second)
		setAt(b, app, key, "d", "c", "last", 0)
		b.Migrate(tenants.StopWrite, "acme")
		setAt(b, app, key, "d", "other", "ancient", -100*packAge)
		mustInit(b, "")
		wantStored(t, b, "ancient", "first", "last")
		time.Sleep(packAge)
		wantStored(t, b, "ancient", "last")
		if got := b.Get(app, key); got != "last" {
			t.Errorf("the row reads %q", got)
		}
	})
}

func TestARewriteMayLowerAPackedCellsTimestamp(t *testing.T) {
	testbed.Run(t, packedWithRule(bigtable.MaxAgePolicy(packAge)), func(t *testing.T, b *testbed.Bed) {
		source := b.Table(testbed.Source)
		setAt(b, source, key, "d", "a", "older", -packAge/2)
		setAt(b, source, key, "d", "b", "newer", 0)
		b.Migrate(tenants.Replicate, "acme")
		b.Backfill("acme")
		remove := bigtable.NewMutation()
		remove.DeleteCellsInColumn("d", "b")
		b.Rollback(tenants.Pending, "acme")
		b.Must(source.Apply(b.Ctx, key, remove))
		b.Advance(tenants.Replicate, "acme")
		b.Backfill("acme")
		wantStored(t, b, "older")
	})
}

func TestARelaxedRuleKeepsWhatWasPackedBefore(t *testing.T) {
	testbed.Run(t, packedWithRule(bigtable.MaxAgePolicy(packAge)), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		for i := range 5 {
			setAt(b, app, key, "d", fmt.Sprint(i), fmt.Sprint(i), time.Duration(i)*packAge)
		}
		rule := bigtable.IntersectionPolicy(bigtable.MaxAgePolicy(time.Second), bigtable.MaxVersionsPolicy(1))
		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Source, "d", rule))
		mustInit(b, "users")
		app.Crash()
		time.Sleep(10 * packAge)
		wantStored(t, b, "0", "1", "2", "3", "4")
	})
}

func TestAPackedRequestMovesOnlyItsOwnFamilies(t *testing.T) {
	const large = 20_000
	for _, at := range []tenants.Stage{tenants.SwitchRead, tenants.StopWrite} {
		opts := testbed.Options{Layout: testbed.Pack}
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			b.Config.Shadow.Sample = 0
			app := b.App("app")
			noise := make([]byte, large)
			_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
			setAt(b, app, key, "e", "c", string(noise), 0)
			b.Set(app, key, "small")
			b.Migrate(at, "acme")
			moved := func() (n int64) {
				for _, table := range []string{testbed.Source, testbed.Target} {
					n += b.Server.Stats(table).RequestBytes + b.Server.Stats(table).ResponseBytes
				}
				return n
			}
			before := moved()
			b.Set(app, key, "changed")
			time.Sleep(time.Second)
			for _, rows := range []bigtable.RowSet{bigtable.RowList{key}, bigtable.PrefixRange("acme#")} {
				got := b.Dump(app, rows, bigtable.RowFilter(bigtable.FamilyFilter("d")))
				if len(got) != 1 || !strings.Contains(got[0], "changed") {
					t.Errorf("the row reads %q", got)
				}
			}
			if n := moved() - before; n > large/2 {
				t.Errorf("at %s, a write and two reads of a small family moved %d bytes", at, n)
			}
		})
	}
}
