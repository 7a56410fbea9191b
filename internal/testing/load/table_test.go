package load

import (
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// hashedTable is a source whose keys start with one of so many values, made from the user.
type hashedTable struct {
	values, tenants, users int
	layout                 config.Layout
}

func (h hashedTable) rows() int { return h.tenants * h.users }

func (h hashedTable) names() []string {
	names := make([]string, h.tenants)
	for i := range names {
		names[i] = fmt.Sprintf("t%05d", i)
	}
	return names
}

func (h hashedTable) options() testbed.Options {
	return testbed.Options{
		Layout:    h.layout,
		Configure: func(cfg *config.Config) { cfg.Key = "{hash}#{tenant}#{user}" },
		Prepare: func(b *testbed.Bed) {
			var keys []string
			for _, tenant := range h.names() {
				for user := range h.users {
					rest := fmt.Sprintf("%s#u%05d", tenant, user)
					keys = append(keys, fmt.Sprintf("%08x#%s", int(crc32.ChecksumIEEE([]byte(rest)))%h.values, rest))
				}
			}
			storeRows(b, keys, "value")
		},
	}
}

func storeRows(b *testbed.Bed, keys []string, value string) {
	muts := slices.Repeat([]*bigtable.Mutation{testbed.SetValue(value)}, len(keys))
	errs, err := b.Table(testbed.Source).ApplyBulk(b.Ctx, keys, muts)
	b.Must(err)
	for _, err := range errs {
		b.Must(err)
	}
}

// scanning is what the emulator counted during a job.
type scanning struct{ source, target, reads int }

// scanOf runs a job, and holds what it reports against the emulator's count.
func scanOf(t *testing.T, b *testbed.Bed, job func() jobs.Result) scanning {
	t.Helper()
	count := func() scanning {
		source, target := b.Server.Stats(testbed.Source), b.Server.Stats(testbed.Target)
		return scanning{source.RowsScanned, target.RowsScanned, source.Calls["ReadRows"] + target.Calls["ReadRows"]}
	}
	before := count()
	res := job()
	after := count()
	s := scanning{after.source - before.source, after.target - before.target, after.reads - before.reads}
	const markerReads = 5 // which a job leaves out
	if scanned := s.source + s.target; int(res.Scanned) < scanned*99/100-markerReads || int(res.Scanned) > scanned {
		t.Errorf("the job reports %d rows scanned, and the emulator %+v", res.Scanned, s)
	}
	return s
}

func TestAWaveBehindHashedKeysIsOnePassForEachJob(t *testing.T) {
	table := hashedTable{values: 1 << 32, tenants: size(2000, 10_000), users: size(4, 20)}
	testbed.Run(t, table.options(), func(t *testing.T, b *testbed.Bed) {
		wave, rows := table.names()[:table.tenants/2], float64(table.rows())
		what := fmt.Sprintf("%d tenants behind a long hash", len(wave))
		b.Force(tenants.RungReplicate, wave...)
		defer slowCalls(b)()
		copying := scanOf(t, b, func() jobs.Result { return b.Backfill(wave...) })
		atMost(t, "Backfill of "+what+", passes over the source", float64(copying.source)/rows, 1.1)
		atMost(t, "The same, reads", copying.reads, table.rows()/50)
		b.Force(tenants.RungVerify, wave...)
		sweeping := scanOf(t, b, func() jobs.Result { return b.Sweep(wave...) })
		atMost(t, "Sweep of "+what+", passes over the source", float64(sweeping.source)/rows, 1.1)
		atMost(t, "The same, passes over the target", float64(sweeping.target)/(rows/2), 1.1)

		source, err := plan.Survey(b.Ctx, b.Config)
		b.Must(err)
		if cost := source.Wave(plan.Group{Tenants: wave}); cost.Access != plan.ByScan || cost.Tables != 3 {
			t.Errorf("the plan is %+v, want three scans", cost)
		}
	})
}

func TestASmallTenantBehindASaltReadsItsOwnRows(t *testing.T) {
	for name, layout := range map[string]config.Layout{
		"the same key":     testbed.Copy,
		"the tenant first": {Kind: "pack", Key: "{tenant}#{hash}#"},
		"another salt":     {Kind: "copy", Key: "{hash(user)%32}#{tenant}#{user}#{hash}"},
	} {
		table := hashedTable{values: size(16, 256), tenants: size(40, 500), users: size(100, 200), layout: layout}
		testbed.Run(t, table.options(), func(t *testing.T, b *testbed.Bed) {
			others, small := table.names()[1:], table.names()[0]
			b.Force(tenants.RungReplicate, table.names()...)
			b.Backfill(others...)
			what := fmt.Sprintf("%d rows in %d behind %d salts, to %s", table.users, table.rows(), table.values, name)
			// Each salt costs a row or two, and so does each shard. A backfill tries some rows first.
			most := table.users + 3*table.values + 100
			copying := scanOf(t, b, func() jobs.Result { return b.Backfill(small) })
			atMost(t, "Backfill of "+what+", rows scanned", copying.source, most)
			b.Force(tenants.RungVerify, small)
			sweeping := scanOf(t, b, func() jobs.Result { return b.Sweep(small) })
			atMost(t, "Its sweep, rows scanned in the source", sweeping.source, most+table.users)
			atMost(t, "Its sweep, rows scanned in the target", sweeping.target, most+table.users)
			b.Rollback(tenants.Pending, small)
			clearing := scanOf(t, b, func() jobs.Result {
				res, err := backfill.Clear(b.Ctx, b.Config, backfill.Options{Tenants: []string{small}})
				b.Must(err)
				return res
			})
			atMost(t, "Its reset, rows scanned", clearing.target, most)

			source, err := plan.Survey(b.Ctx, b.Config)
			b.Must(err)
			if cost := source.Wave(plan.Group{Tenants: []string{small}}); cost.Access != plan.BySeek || cost.Tables > 0 {
				t.Errorf("the plan is %+v, want seeks", cost)
			}
		})
	}
}

func TestASampleReportsTheRowsThatItPassedOver(t *testing.T) {
	table := hashedTable{values: 1 << 32, tenants: 2, users: 2000}
	testbed.Run(t, table.options(), func(t *testing.T, b *testbed.Bed) {
		b.Force(tenants.RungVerify, table.names()...)
		sampling := scanOf(t, b, func() jobs.Result {
			res, err := verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: table.names(), Sample: 0.01})
			b.Must(err)
			return res
		})
		atLeast(t, "A sweep of 1% of the rows, passes over the source", float64(sampling.source)/float64(table.rows()), 1)
	})
}
