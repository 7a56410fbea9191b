package upgrade

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// eachReversible runs test on a stored migration under pack, cut back to before any tenant's point of no return.
func eachReversible(t *testing.T, test func(*testing.T, *migration)) {
	opts := testbed.Options{Layout: testbed.Pack, NoInit: true}
	opts.Configure = func(cfg *config.Config) { cfg.Exclude.Families = []string{"debug"} }
	for protocol, folder := range folders {
		t.Run(fmt.Sprint("protocol ", protocol), func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				load(b, filepath.Join(folder, "underway-pack.txt"))
				m := &migration{Bed: b, began: protocol}
				m.cutBack()
				test(t, m)
			})
		})
	}
}

// cutBack removes the log from its first step past switch-read, and has the marker know no more.
func (m *migration) cutBack() {
	entries, err := m.Control().History(m.Ctx)
	m.Must(err)
	cut := false
	for _, e := range entries {
		cut = cut || e.To == tenants.RungHandover
		if cut {
			m.Delete(m.Table(testbed.Control), fmt.Sprintf("log/%016d", e.Seq))
		}
	}
	r, err := m.Table(testbed.Target).ReadRow(m.Ctx, "\x00btmigrate")
	m.Must(err)
	marker, _, stamped := strings.Cut(string(r["_btm"][0].Value), `,"log":`)
	if stamped {
		mut := bigtable.NewMutation()
		mut.Set("_btm", "m", 0, []byte(marker+"}"))
		m.Must(m.Table(testbed.Target).Apply(m.Ctx, "\x00btmigrate", mut))
	}
}

func (m *migration) abort() (cutover.AbortResult, error) {
	return cutover.Abort(m.Ctx, m.Config, cutover.AbortOptions{Confirm: m.Config.Name})
}

func TestAnAbortDeletesNoTableOfAnEarlierRelease(t *testing.T) {
	eachReversible(t, func(t *testing.T, m *migration) {
		_, err := m.abort()
		m.wantRefusal(err, "release", "an abort needs every member")
		m.evictOldProxy()
		var kept []string
		for range 2 {
			res, err := m.abort()
			m.Must(err)
			kept = append(kept, res.Kept...)
		}
		for i, id := range []string{testbed.Target, testbed.Journal, testbed.Control} {
			if len(kept) != 3 || !strings.Contains(kept[i], id+": an earlier release") {
				t.Fatalf("it kept %q", kept)
			}
			if rows := m.keys(id, bigtable.InfiniteRange("")); len(rows) > 0 {
				t.Errorf("%s holds %q", id, rows)
			}
		}
		m.init()
	})
}

func TestAMigrationOfAnEarlierReleaseIsAmended(t *testing.T) {
	eachReversible(t, func(t *testing.T, m *migration) {
		m.evictOldProxy()
		m.Rollback(tenants.Replicate, append(m.State().Named(), tenants.Everyone)...)
		b := m.Edited(func(cfg *config.Config) { cfg.Layout = testbed.Salted })
		_, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{Confirm: b.Config.Name})
		b.Must(err)
		info, err := b.Admin.TableInfo(b.Ctx, testbed.Target)
		b.Must(err)
		if rows := m.keys(testbed.Target, bigtable.InfiniteRange("")); len(rows) != 1 || len(info.FamilyInfos) != 3 {
			t.Errorf("the target has the families %v, and holds %q", info.FamilyInfos, rows)
		}
	})
}
