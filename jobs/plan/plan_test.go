package plan_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// fill writes five rows for each user, of uneven sizes, with a cell in each family.
func fill(b *testbed.Bed, tenant string, users int) {
	var keys []string
	var muts []*bigtable.Mutation
	for i := range 5 * users {
		user := fmt.Sprintf("%08x", uint32(i/5)*2654435761) //nolint:gosec // small
		keys = append(keys,
			strings.NewReplacer("{tenant}", tenant, "{user}", user, "{period}", fmt.Sprint(i%5)).Replace(b.Config.Key))
		mut := testbed.SetValue(strings.Repeat("value ", 10+i*7%31))
		mut.Set("e", "debug", 1000, make([]byte, 100))
		muts = append(muts, mut)
	}
	errs, err := b.Table(testbed.Source).ApplyBulk(b.Ctx, keys, muts)
	b.Must(errors.Join(append(errs, err)...))
}

// truth migrates a tenant into the empty target, and measures both sides.
func truth(b *testbed.Bed, tenant string) (source jobs.Counts, targetBytes float64) {
	_, err := cutover.Init(b.Ctx, b.Config)
	b.Must(err)
	b.Advance(tenants.Replicate, tenant)
	res, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{tenant}})
	b.Must(err)
	m, err := protocol.Open(b.Ctx, b.Config, tables.Batch)
	b.Must(err)
	b.Must(m.Tables.Target.Each(b.Ctx, bt.Read{Ranges: []row.Range{{Start: "\x01"}}}, func(r row.Row) error {
		targetBytes += float64(r.Size())
		return nil
	}))
	b.Must(m.Close(b.Ctx))
	return res.Counts, targetBytes
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	t.Logf("%s: %.0f for %.0f", what, got, want)
	if math.Abs(got-want) > tolerance*want {
		t.Errorf("%s is estimated at %.0f, and is %.0f", what, got, want)
	}
}

// Bigtable picks the sample, so it cannot be seeded. The tolerance is about five standard errors.
const rough = 0.15

func TestEstimatesAreNearTheTruth(t *testing.T) {
	for name, c := range map[string]struct {
		key     string
		layout  config.Layout
		exclude []string
		narrow  bool
	}{
		"copy with an exclusion": {"{tenant}#{user}#{period}", testbed.Copy, []string{"e"}, true},
		"pack":                   {"{tenant}#{user}#{period}", testbed.Pack, nil, true},
		"hash first":             {"{user}#{tenant}#{period}", testbed.Copy, nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			configure := func(cfg *config.Config) { cfg.Key, cfg.Exclude.Families = c.key, c.exclude }
			testbed.Run(t, testbed.Options{Layout: c.layout, NoInit: true, Configure: configure},
				func(t *testing.T, b *testbed.Bed) {
					fill(b, "acme", 1600)
					fill(b, "globex", 400)
					p, err := plan.Make(b.Ctx, b.Config, plan.Options{Tenants: []string{"acme"}, Tablets: 4, Rows: 250})
					b.Must(err)
					if read := b.Server.Stats(testbed.Source).RowsRead; read > 4000 {
						t.Errorf("the sample read %d rows of 10,000", read)
					}
					source, targetBytes := truth(b, "acme")
					e := p.Tenants[0]
					near(t, "rows", e.Rows, float64(source.Rows), rough)
					near(t, "source bytes", e.Bytes, float64(source.Bytes), rough)
					near(t, "target bytes", e.TargetBytes, targetBytes, rough)
					near(t, "target bytes for each MB of source",
						1e6*e.TargetBytes/e.Bytes, 1e6*targetBytes/float64(source.Bytes), 0.03)
					near(t, "rows that a job scans", e.Scanned.Rows, map[bool]float64{true: 8000, false: 10000}[c.narrow], rough)
					if p.Narrow != c.narrow || e.Exact || e.Margin <= 0 || e.Margin > 2*rough {
						t.Errorf("narrow %v, exact %v, margin %v", p.Narrow, e.Exact, e.Margin)
					}
				})
		})
	}
}

func TestASmallTenantIsCountedExactly(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack, NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		fill(b, "acme", 300)
		fill(b, "tiny", 9)
		p, err := plan.Make(b.Ctx, b.Config, plan.Options{Tenants: []string{"tiny", "absent"}})
		b.Must(err)
		source, targetBytes := truth(b, "tiny")
		absent, tiny := p.Tenants[0], p.Tenants[1]
		near(t, "rows", tiny.Rows, 45, 0)
		near(t, "source bytes", tiny.Bytes, float64(source.Bytes), 0)
		near(t, "target bytes", tiny.TargetBytes, targetBytes, 1e-9)
		if !tiny.Exact || !absent.Exact || absent.Rows != 0 {
			t.Errorf("got %+v", p.Tenants)
		}
	})
}

func TestTheWholeTable(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		if p, err := plan.Make(b.Ctx, b.Config, plan.Options{}); err != nil || len(p.Tenants) != 0 || !p.Total.Exact {
			t.Errorf("an empty table gave %+v, %v", p, err)
		}
		fill(b, "acme", 20)
		fill(b, "globex", 10)
		b.Set(b.Table(testbed.Source), "no-tenant", "x")
		p, err := plan.Make(b.Ctx, b.Config, plan.Options{})
		if err != nil || len(p.Tenants) != 2 || p.Tenants[1].Rows != 50 || p.Total.Rows != 150 || p.Unfit != 1 {
			t.Errorf("got %+v, %v", p, err)
		}
		if _, err := plan.Make(b.Ctx, b.Config, plan.Options{Tenants: []string{"a#b"}}); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("an impossible tenant gave %v", err)
		}
	})
}

func TestHoursFollowTheTighterRate(t *testing.T) {
	size := plan.Size{Rows: 7200, Bytes: 36000}
	for rate, want := range map[jobs.Rate]float64{{Rows: 1}: 2, {Bytes: 1}: 10, {Rows: 1, Bytes: 10}: 2} {
		if got := plan.Hours(size, rate); got != want {
			t.Errorf("at %+v: %v hours, want %v", rate, got, want)
		}
	}
}
