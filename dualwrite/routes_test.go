package dualwrite_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// eachLayout runs test on virtual time for each layout that can serve any range.
func eachLayout(t *testing.T, test func(*testing.T, *testbed.Bed)) {
	t.Helper()
	eachLayoutWith(t, nil, test)
}

func eachLayoutWith(t *testing.T, configure func(*config.Config), test func(*testing.T, *testbed.Bed)) {
	t.Helper()
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) { testbed.Run(t, testbed.Options{Layout: layout, Configure: configure}, test) })
	}
}

func increment(b *testbed.Bed, table testbed.Table, key string) int64 {
	b.T.Helper()
	rmw := bigtable.NewReadModifyWrite()
	rmw.Increment("e", "n", 1)
	r, err := table.ApplyReadModifyWrite(b.Ctx, key, rmw)
	b.Must(err)
	if r.Key() != key {
		b.T.Fatalf("the increment of %q answered for %q", key, r.Key())
	}
	return int64(binary.BigEndian.Uint64(r["e"][0].Value))
}

func TestEveryCallWorksAtEveryRung(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		var want []string
		for rung := tenants.RungReplicate; rung <= tenants.RungStopWrite; rung++ {
			b.Force(rung, "acme")
			key, other := fmt.Sprintf("acme#u%d#p1", rung), fmt.Sprintf("acme#u%d#p2", rung)
			errs, err := app.ApplyBulk(b.Ctx, []string{key, other},
				[]*bigtable.Mutation{testbed.SetValue("a"), testbed.SetValue("b")})
			if err != nil || errs != nil {
				t.Fatalf("rung %d: bulk write: %v %v", rung, err, errs)
			}
			var matched bool
			swap := bigtable.NewCondMutation(bigtable.ValueFilter("a"), testbed.SetValue("swapped"), nil)
			b.Must(app.Apply(b.Ctx, key, swap, bigtable.GetCondMutationResult(&matched)))
			b.Delete(app, other)
			if got := b.Get(app, key); !matched || got != "swapped" || b.Get(app, other) != "" {
				t.Fatalf("rung %d: matched %v and read %q", rung, matched, got)
			}
			if got := increment(b, app, "acme#counter#p1"); got != int64(rung) {
				t.Fatalf("rung %d: the counter is %d", rung, got)
			}
			want = append(want, fmt.Sprintf(`%q "d:c"@1000="swapped"`, key))
			for _, wait := range []time.Duration{0, time.Second} { // dirty, then synced
				time.Sleep(wait)
				if got := b.Dump(app, bigtable.PrefixRange("acme#"),
					bigtable.RowFilter(bigtable.FamilyFilter("d"))); !slices.Equal(got, want) {
					t.Fatalf("rung %d: the scan gave %q, want %q", rung, got, want)
				}
			}
			if _, err := app.SampleRowKeys(b.Ctx); err != nil {
				t.Fatalf("rung %d: sample: %v", rung, err)
			}
			b.Must(app.Client.PingAndWarm(b.Ctx))
		}
		if got := b.Get(b.Table(testbed.Source), "acme#u6#p1"); got != "" {
			t.Errorf("a write at stop-write reached the source: %q", got)
		}
	})
}
