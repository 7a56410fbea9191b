package plan_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestTenantsBehindASaltCostTheirOwnRows(t *testing.T) {
	opts := testbed.Options{NoInit: true, Configure: func(cfg *config.Config) { cfg.Key = "{salt}#" + cfg.Key }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		for salt := range 40 {
			b.Fill(25, 2, fmt.Sprint(salt, "#acme"), fmt.Sprint(salt, "#globex"))
		}
		b.Fill(3, 1, "17#tiny")
		p, err := plan.Make(b.Ctx, b.Config, plan.Options{Tenants: []string{"acme", "tiny"}, Rate: jobs.Rate{Rows: 1}})
		b.Must(err)
		if acme, tiny := p.Tenants[0], p.Tenants[1]; acme.Rows != 2000 || acme.Exact || tiny.Rows != 3 || !tiny.Exact {
			t.Errorf("the estimates are %+v", p.Tenants)
		}
		wave := p.Wave
		if wave.Access != plan.BySeek || wave.Passes != 3 || wave.Rows != 3*2003 || math.Round(wave.Hours*3600) != 3*2003 {
			t.Errorf("the wave is %+v", wave)
		}

		table, err := plan.Survey(b.Ctx, b.Config)
		b.Must(err)
		many := plan.Group{Tenants: make([]string, 5000), Bytes: int64(table.Bytes / 2), Listed: true}
		if cost := table.Wave(many); cost.Access != plan.ByScan || math.Abs(cost.Tables-2.5) > 0.01 {
			t.Errorf("a listed wave of more tenants than a salt has rows costs %+v", cost)
		}
		if cost := table.Job(jobs.Sweep, plan.Group{Tenants: []string{"*"}}); cost.Tables != 1 {
			t.Errorf("a sweep of everyone costs %+v", cost)
		}
	})
}

func TestAJobScansWhatThePlanSays(t *testing.T) {
	shapes := func(keys ...string) (all []config.Shape) {
		for _, key := range keys {
			all = append(all, config.Shape{Key: key})
		}
		return all
	}
	for name, c := range map[string]struct {
		shapes           []config.Shape
		function, tenant string
		access           plan.Access
	}{
		"a hashed tenant":               {shapes("{kind}#{site}#{user}#{n}"), "{hash(user)%10}", "3", plan.ByScan},
		"a hashed tenant in one shape":  {shapes("a#{site}#{user}#{n}", "{rest}"), "{hash(user)%10}", "3", plan.ByScan},
		"a tenant that leads each":      {shapes("a#{tenant}#{rest}", "b#{tenant}#{rest}"), "", "s3", plan.ByRange},
		"a tenant that leads one shape": {shapes("a#{tenant}#{rest}", "b#{site}#{tenant}#{n}"), "", "s3", plan.ByScan},
	} {
		opts := testbed.Options{Configure: func(cfg *config.Config) {
			cfg.Key = ""
			cfg.Shapes = c.shapes
			cfg.Tenant = c.function
		}}
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			for site := range 10 {
				b.Fill(250, 2, fmt.Sprint("a#s", site), fmt.Sprint("b#s", site))
			}
			p, err := plan.Make(b.Ctx, b.Config, plan.Options{Tenants: []string{c.tenant}})
			b.Must(err)
			b.Force(tenants.RungReplicate, c.tenant)
			scanned := float64(b.Backfill(c.tenant).Scanned)
			if p.Wave.Access != c.access || math.Abs(p.Total.Scanned.Rows/scanned-1) > 0.25 {
				t.Errorf("%s: a backfill scans %.0f rows, and the plan says %.0f by %s",
					name, scanned, p.Total.Scanned.Rows, p.Wave.Access)
			}
		})
	}
}
