package cutover_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// unordered has families that were created in the order z, d, m.
func unordered(prepare func(*testbed.Bed)) testbed.Options {
	return testbed.Options{Families: map[string]bigtable.Family{"z": {}}, Prepare: func(b *testbed.Bed) {
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "d"))
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "m"))
		prepare(b)
	}}
}

func fillFamilies(b *testbed.Bed) {
	for _, family := range []string{"d", "m", "z"} {
		b.Must(set(b, b.Table(testbed.Source), key, family, 1000, family))
	}
}

var (
	firstCell   = bigtable.CellsPerRowLimitFilter(1)
	firstIsZ    = bigtable.ChainFilters(firstCell, bigtable.ValueFilter("z"))
	countsCells = []bigtable.Filter{
		firstCell, bigtable.CellsPerRowOffsetFilter(2), firstIsZ,
		bigtable.ChainFilters(bigtable.InterleaveFilters(bigtable.FamilyFilter("d"), bigtable.FamilyFilter("z")), firstCell),
	}
)

func wantSourcesOrder(t *testing.T, b *testbed.Bed, app testbed.Table) {
	t.Helper()
	for _, filter := range countsCells {
		for _, rows := range []bigtable.RowSet{bigtable.RowList{key}, bigtable.PrefixRange("acme#")} {
			got, want := b.Dump(app, rows, bigtable.RowFilter(filter)),
				b.Dump(b.Table(testbed.Source), rows, bigtable.RowFilter(filter))
			if !slices.Equal(got, want) {
				t.Errorf("%v gives %q, want %q", filter, got, want)
			}
		}
	}
}

func TestTheTargetCountsCellsInTheSourcesOrder(t *testing.T) {
	eachLayout(t, unordered(fillFamilies), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		for _, stage := range tenants.Stages() {
			b.Migrate(stage, "*")
			wantSourcesOrder(t, b, app)
			if !matches(b, app, firstIsZ) {
				t.Errorf("at %s a predicate sees another cell first", stage)
			}
		}
		wantSourcesOrder(t, b, b.AppWith(translator(b)))
		if b.Config.Layout.Key == b.Config.Key {
			wantSourcesOrder(t, b, b.Table(testbed.Target))
		}
	})
}

func TestAnOrderThatInitCouldNotSeeIsLearntByTheSweep(t *testing.T) {
	eachLayout(t, unordered(func(*testbed.Bed) {}), func(t *testing.T, b *testbed.Bed) {
		fillFamilies(b)
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		wantSourcesOrder(t, b, app)
		b.Sweep("acme")
		if !matches(b, app, firstCell) || !matches(b, app, firstIsZ) {
			t.Error("a predicate sees another cell first")
		}
		time.Sleep(time.Second)
		if isPack(b) {
			b.Advance(tenants.StopWrite, "acme")
			wantSourcesOrder(t, b, app)
			return
		}
		wantError(t, b.TryAdvance(tenants.StopWrite, "acme"), "counts cells across families")
		if c := finding(b, b.Config, "parity"); !strings.Contains(c.Detail, "order of families") {
			t.Errorf("doctor found %+v", c)
		}
	})
}

func TestAFilteredAnswerThatKeepsDifferingIsAMismatch(t *testing.T) {
	eachLayout(t, unordered(func(*testbed.Bed) {}), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.Verify, "*")
		b.Sweep("*")
		for _, family := range []string{"d", "z"} { // a pair that no sweep has seen
			b.Must(set(b, app, key, family, 1000, family))
		}
		time.Sleep(time.Second)
		read := func() int64 {
			b.Dump(app, bigtable.RowList{key}, bigtable.RowFilter(firstCell))
			b.Dump(app, bigtable.PrefixRange("acme#"), bigtable.RowFilter(bigtable.RowSampleFilter(0.5)))
			time.Sleep(2 * time.Second)
			return statusOf(b).Everyone.Shadow.Mismatched
		}
		if n := read(); n != 1 {
			t.Fatalf("%d mismatches", n)
		}
		refusedBy(t, b.TryAdvance(tenants.SwitchRead, "*"), "match-rate", "verify")
		b.Sweep("*")
		if n := read(); n != 0 {
			t.Errorf("%d mismatches once the order is known", n)
		}
	})
}
