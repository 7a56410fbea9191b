package verify_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// behindRegions runs test with acme backfilled and at verify, among larger tenants in three regions.
func behindRegions(t *testing.T, test func(*testing.T, *testbed.Bed)) {
	for name, layout := range map[string]config.Layout{
		"copy":         testbed.Copy,
		"salted":       {Kind: "copy", Key: "{hash(user)%4}#{region}#{tenant}#{user}#{period}"},
		"many salts":   {Kind: "copy", Key: "{hash(user)%32}#{region}#{tenant}#{user}#{period}"},
		"pack":         {Kind: "pack", Key: "{region}#{tenant}#{user}#"},
		"tenant first": {Kind: "pack", Key: "{tenant}#{user}#"},
	} {
		opts := testbed.Options{Layout: layout, Configure: func(cfg *config.Config) {
			cfg.Key = "{region}#{tenant}#{user}#{period}"
		}}
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				for _, region := range []string{"b", "m", "t"} {
					b.Fill(5, 2, region+"#acme")
					b.Fill(30, 1, region+"#abc", region+"#acme2")
				}
				// The target gets regions that the source then loses: before, between and after the others.
				lost := b.Fill(1, 1, "a#acme", "k#acme", "z#acme")
				b.Force(tenants.RungReplicate, "acme", "abc")
				b.Backfill("acme", "abc")
				for _, key := range lost {
					b.Delete(b.Table(testbed.Source), key)
				}
				b.Force(tenants.RungVerify, "acme")
				test(t, b)
			})
		})
	}
}

func TestASweepThatSeeksMissesNothing(t *testing.T) {
	behindRegions(t, func(t *testing.T, b *testbed.Bed) {
		source := b.Table(testbed.Source)
		b.Set(source, "c#acme#u1#p", "in a region that only the source has")
		b.Set(source, "m", "odd, and just before a region")
		b.Set(source, "m#acme#settings", "odd, and among the tenant's rows")
		var found []string
		// This region comes once the seeks have passed its place, just as the sweep starts to read rows.
		var late sync.Once
		b.Server.Intercept(func(call emulator.Call) emulator.Fault {
			if read, ok := call.Request.(*pb.ReadRowsRequest); ok && call.Table == testbed.Source && read.Filter == nil {
				late.Do(func() { b.Set(source, "n#acme#u1#p", "late") })
			}
			return emulator.Fault{}
		})
		res, err := verify.Sweep(b.Ctx, b.Config, verify.Options{
			Tenants: []string{"acme"}, Workers: 1,
			OnDifference: func(d jobs.Difference) { found = append(found, fmt.Sprint(d.Kind, " ", d.Key)) },
		})
		b.Must(err)
		slices.Sort(found)
		want := []string{
			"extra a#acme#u0000#p00", "extra k#acme#u0000#p00", "extra z#acme#u0000#p00",
			"missing c#acme#u1#p", "missing n#acme#u1#p",
		}
		if !slices.Equal(found, want) || res.Unfit != 2 || len(res.Proven) != 1 {
			t.Errorf("found %q, want %q; %+v", found, want, res)
		}
	})
}

func TestAResetThatSeeksClearsOnlyItsTenant(t *testing.T) {
	behindRegions(t, func(t *testing.T, b *testbed.Bed) {
		b.Rollback(tenants.Pending, "acme")
		_, err := backfill.Clear(b.Ctx, b.Config, backfill.Options{Tenants: []string{"acme"}})
		b.Must(err)
		for _, line := range b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange("0")) {
			if !strings.Contains(line, "abc#") {
				t.Fatalf("the target still has %s", line)
			}
		}
		b.Force(tenants.RungVerify, "abc")
		if res := b.Sweep("abc"); res.Matching != 90 || res.Differences() != 0 {
			t.Errorf("the other tenant: %+v", res)
		}
	})
}
