package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// withFirstRelease runs test on a table that the first release finished, without its source and control tables.
func withFirstRelease(t *testing.T, name string, test func(*testing.T, *migration)) {
	opts := testbed.Options{Layout: testbed.Ordered[name], NoInit: true}
	opts.Configure = func(cfg *config.Config) { cfg.Exclude.Families = []string{"debug"} }
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		load(b, "testdata/finished-"+name+".txt")
		for _, id := range []string{testbed.Control, testbed.Journal} {
			b.DeleteTable(id)
		}
		test(t, &migration{Bed: b})
	})
}

func (m *migration) markerFormat() string {
	r, err := m.Table(testbed.Target).ReadRow(m.Ctx, meta.MarkerKey, bigtable.RowFilter(bigtable.ColumnFilter("m")))
	m.Must(err)
	format, _, _ := strings.Cut(string(r[meta.Family][0].Value), ",")
	return format
}

func TestATableOfTheFirstReleaseIsChangedAndUnpacked(t *testing.T) {
	withFirstRelease(t, "pack", func(_ *testing.T, m *migration) {
		// The twin starts with what that release was expected to serve, and gains a TTL that is then made longer.
		month := 30 * 24 * time.Hour
		m.CreateTable("twin", map[string]bigtable.Family{
			"d": {GCPolicy: bigtable.MaxVersionsPolicy(2)}, "e": {}, "t": {GCPolicy: bigtable.MaxAgePolicy(month)},
		})
		m.Must(m.Table("expected").ReadRows(m.Ctx, bigtable.PrefixRange("acme#"), func(r bigtable.Row) bool {
			mut := bigtable.NewMutation()
			for family, cells := range r {
				for _, c := range cells {
					mut.Set(family, strings.TrimPrefix(c.Column, family+":"), c.Timestamp, c.Value)
				}
			}
			m.Must(m.Table("twin").Apply(m.Ctx, r.Key(), mut))
			return true
		}))
		service := m.StartService(m.FinishedAs("translator"), "twin")
		_, err := m.Finished().AddFamily(m.Ctx, "t", row.GCRule{MaxAge: month}, finished.Options{})
		m.Must(err)
		service.ChangeAndUnpack(m.Bed, "t")
	})
}

// writeAsFirstRelease keeps setting tokens as a translator of that release does.
func (m *migration) writeAsFirstRelease() (stop func()) {
	ctx, stop := context.WithCancel(m.Ctx)
	m.T.Cleanup(stop)
	go func() {
		for n := byte(0); ctx.Err() == nil; n++ {
			mut := bigtable.NewMutation()
			mut.Set(meta.Family, "t", 0, append([]byte("\x01fifteen-randoms"), n))
			_ = m.Table(testbed.Target).Apply(ctx, "acme#u1#", mut) // it fails only once stopped
			_ = bt.Sleep(ctx, 10*time.Second)
		}
	}()
	return stop
}

func TestATranslatorOfTheFirstReleaseHoldsUpWhatItWouldNotFollow(t *testing.T) {
	withFirstRelease(t, "pack", func(t *testing.T, m *migration) {
		stop := m.writeAsFirstRelease()
		relax := func() error {
			_, err := m.Finished().SetGC(m.Ctx, "d", row.GCRule{MaxVersions: 3}, finished.Options{})
			return err
		}
		m.wantRefusal(relax(), "release", "acme#u1#")
		next := m.Successor("users_v3", testbed.Copy).Init()
		next.Advance(tenants.Replicate, "acme")
		next.Backfill("acme")
		m.wantRefusal(next.TryAdvance(tenants.Verify, "acme"), "release", "acme#u1#")
		if got := m.markerFormat(); got != `{"format":1` {
			t.Errorf("after refusals the marker starts %s, so that release's pods would not start", got)
		}
		stop()
		m.Must(relax())
		if got := m.markerFormat(); got != `{"format":3` {
			t.Errorf("after a change the marker starts %s, so that release's pods would start", got)
		}
	})
}

func TestALargeTableOfTheFirstReleaseNeedsTheOperatorsWordOnce(t *testing.T) {
	withFirstRelease(t, "pack", func(_ *testing.T, m *migration) {
		token := bigtable.NewMutation()
		token.Set(meta.Family, "t", 0, []byte("\x01sixteen-at-rando"))
		keys := make([]string, 20_001)
		for i := range keys {
			keys[i] = fmt.Sprintf("acme#many%d#", i)
		}
		_, err := m.Table(testbed.Target).ApplyBulk(m.Ctx, keys, slices.Repeat([]*bigtable.Mutation{token}, len(keys)))
		m.Must(err)
		add := func(family, confirm string) error {
			_, err := m.Finished().AddFamily(m.Ctx, family, row.GCRule{}, finished.Options{Confirm: confirm})
			return err
		}
		m.wantRefusal(add("x", ""), tenants.GateConfirm, "your word")
		m.Must(add("x", "users"))
		m.Must(add("y", ""))
	})
}

func TestACopyOfTheFirstReleaseIsMarkedAndMovesOn(t *testing.T) {
	withFirstRelease(t, "salted", func(t *testing.T, m *migration) {
		done, err := cutover.Init(m.Ctx, m.FinishedAs("init"))
		if err != nil || len(done) != 1 {
			t.Fatalf("init did %q, %v", done, err)
		}
		next := m.Successor("users_v3", testbed.Copy).Init()
		next.Finish()
		m.wantRows(next.Translator("app").AsBefore(), "acme")
	})
}
