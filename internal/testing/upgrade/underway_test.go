package upgrade

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// everybody lists the tenants of a migration that is underway, and rungs says where each was left.
var everybody = []string{
	"backfilled", "copying", "handover", "held", "pending", "proven",
	"returned", "skipped", "stopped", "strict", "sweeping", "switched",
}

var rungs = map[string]tenants.Rung{
	"pending": tenants.RungPending, "returned": tenants.RungPending, "skipped": tenants.RungPending,
	"copying": tenants.RungReplicate, "backfilled": tenants.RungReplicate,
	"sweeping": tenants.RungVerify, "proven": tenants.RungVerify, "held": tenants.RungVerify,
	"strict": tenants.RungStrict, "switched": tenants.RungSwitchRead,
	"handover": tenants.RungHandover, "stopped": tenants.RungStopWrite,
}

// migrating is everybody but the tenant that was skipped.
var migrating = job.Without(slices.Clone(everybody), []string{"skipped"})

// strayKey lies among a tenant's rows, and does not fit the key template.
const strayKey = "switched#settings"

func mark(names ...string) cutover.Mark { return cutover.Mark{Tenants: names, Confirm: "users"} }

// resumeJobs completes the backfill and the sweep that were paused halfway.
func (m *migration) resumeJobs() {
	for _, kind := range []jobs.Kind{jobs.Backfill, jobs.Sweep} {
		_, err := job.SetBrakes(m.Ctx, m.Control(), kind, func(b *jobs.Brakes) { b.Paused = false })
		m.Must(err)
	}
	if res := m.Backfill("copying"); !res.Resumed {
		m.T.Errorf("the backfill started afresh: %+v", res)
	}
	if res := m.Sweep("sweeping"); !res.Resumed || len(res.Proven) != 1 || res.Differences() > 0 {
		m.T.Errorf("the sweep did not resume to a clean proof: %+v", res)
	}
}

// stopAll takes every tenant that is not skipped to stop-write, and checks all rows at each stage.
func (m *migration) stopAll(app testbed.Table) {
	m.wantRows(app, everybody...)
	m.resumeJobs()
	_, err := m.Driver().Release(m.Ctx, mark("held", "returned"))
	m.Must(err)
	for _, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead, tenants.StopWrite} {
		for _, name := range append(m.State().Named(), tenants.Everyone) {
			if !m.State().Of(name).Skipped {
				m.Migrate(stage, name)
			}
		}
		m.write(app, string(stage), everybody...)
	}
}

// finishAll ends a migration whose tenants are at stop-write, and checks the rows through a translator.
func (m *migration) finishAll(app testbed.Table, names ...string) {
	if err := m.finish(); !errors.Is(err, verify.ErrDifferences) {
		m.T.Fatalf("with a row that fits no tenant, finish gave %v", err)
	}
	m.Delete(app, strayKey)
	m.Delete(m.Table(expected), strayKey)
	m.Must(m.finish())
	m.write(app, "finished", names...)
	m.Must(m.Admin.DeleteTable(m.Ctx, testbed.Journal))
	m.write(m.translator(), "translated", names...)
}

func TestWhatWasStoredOpensWhole(t *testing.T) {
	eachLayout(t, "underway", func(t *testing.T, m *migration) {
		state := m.State()
		for name, want := range rungs {
			s := state.Of(name)
			marks := [3]bool{name == "held", name == "skipped", name == "returned"}
			if s.Rung != want || marks != [3]bool{s.Held, s.Skipped, s.RolledBack} {
				t.Errorf("%s stands at %+v", name, s)
			}
		}
		list, err := roster.Load(m.Ctx, m.Control())
		m.Must(err)
		if !slices.Equal(list.Names(), everybody) {
			t.Errorf("the stored list is %q", list.Names())
		}
		status, err := m.Driver().Status(m.Ctx, "proven")
		m.Must(err)
		if shadow := status.Tenants[0].Shadow; shadow == nil || shadow.Compared != 5 || status.Journal.Rows != 1 {
			t.Errorf("the shadow reads are %+v, and the journal is %+v", shadow, status.Journal)
		}
		brakes, err := job.GetBrakes(m.Ctx, m.Control())
		m.Must(err)
		listed, err := job.List(m.Ctx, m.Control())
		m.Must(err)
		halfDone := slices.DeleteFunc(listed, func(j job.Status) bool { return j.State.Ended() || j.Rows == 0 })
		if len(halfDone) != 2 || !brakes[jobs.Backfill].Paused || !brakes[jobs.Sweep].Paused {
			t.Errorf("the unfinished jobs are %+v; the brakes are %+v", halfDone, brakes)
		}
	})
}

func TestCarryOnWithoutInit(t *testing.T) {
	eachLayout(t, "underway", func(_ *testing.T, m *migration) {
		app := m.App("api")
		m.wantRows(app, everybody...)
		m.evictOldProxy()
		m.stopAll(app)
		m.wantProtocol(m.began)
		m.finishAll(app, migrating...)
		if _, err := m.translator().ReadRow(m.Ctx, "skipped#u1#p1"); err == nil {
			m.T.Error("the skipped tenant is served after the finish")
		}
	})
}

func TestCarryOnAfterInit(t *testing.T) {
	eachLayout(t, "underway", func(_ *testing.T, m *migration) {
		m.evictOldProxy()
		m.init()
		m.wantProtocol(log.Protocol)
		if again := m.init(); again != "" {
			m.T.Errorf("a second init still had to %s", again)
		}
		_, err := m.Driver().Unskip(m.Ctx, mark("skipped"))
		m.Must(err)
		app := m.App("api")
		m.stopAll(app)
		m.finishAll(app, everybody...)
	})
}

func TestOnlyThreeStepsWaitForAnOldMember(t *testing.T) {
	eachLayoutOf(t, 1, "underway", func(_ *testing.T, m *migration) {
		old := m.oldProxy()
		stop := m.reviveOldProxy()
		m.Must(m.Admin.CreateColumnFamily(m.Ctx, testbed.Source, "extra"))
		app := m.App("api")
		m.init()
		_, err := m.Driver().Hold(m.Ctx, mark("backfilled"))
		m.Must(err)
		_, err = m.Driver().Release(m.Ctx, mark("backfilled"))
		m.Must(err)
		m.Rollback(tenants.Replicate, "held")
		m.stopAll(app)

		_, err = m.Driver().Unskip(m.Ctx, mark("skipped"))
		m.wantRefusal(err, "release", old)
		m.wantRefusal(m.finish(), "release", old)
		_, err = m.Driver().Finish(m.Ctx, cutover.FinishOptions{DryRun: true})
		m.wantRefusal(err, "release", old)
		m.Must(m.Admin.DeleteColumnFamily(m.Ctx, testbed.Source, "extra"))
		drop := cutover.InitOptions{Confirm: m.Config.Name}
		_, err = cutover.InitWith(m.Ctx, m.Config, drop)
		m.wantRefusal(err, "release", old)
		m.wantOldReleaseCanReadTheLog()

		stop()
		m.evictOldProxy()
		_, err = cutover.InitWith(m.Ctx, m.Config, drop)
		m.Must(err)
		m.finishAll(app, migrating...)
	})
}

func TestAMemberOfTheSecondProtocolStaysToTheEnd(t *testing.T) {
	eachLayoutOf(t, 2, "underway", func(_ *testing.T, m *migration) {
		m.reviveOldProxy()
		app := m.App("api")
		m.init()
		m.stopAll(app)
		m.wantOldReleaseCanReadTheLog()
		m.finishAll(app, migrating...)
		m.wantProtocol(2)
	})
}

func TestARebuildKeepsTheProtocolWhileOldProxiesMayBeServing(t *testing.T) {
	eachLayoutOf(t, 2, "underway", func(_ *testing.T, m *migration) {
		m.DeleteTable(testbed.Control)
		m.init()
		m.wantProtocol(2)
		m.write(m.App("api"), "rebuilt", everybody...)
		time.Sleep(m.Config.Timing.MaxStale + m.Config.Timing.Settle())
		m.init()
		m.wantProtocol(log.Protocol)
	})
}

// wantOldReleaseCanReadTheLog checks that every entry has a format that release knows.
func (m *migration) wantOldReleaseCanReadTheLog() {
	values := bigtable.RowFilter(bigtable.ColumnFilter("value"))
	m.Must(m.Table(testbed.Control).ReadRows(m.Ctx, bigtable.PrefixRange("log/"), func(r bigtable.Row) bool {
		var entry struct{ Format int }
		m.Must(json.Unmarshal(r["r"][0].Value, &entry))
		if entry.Format > m.began {
			m.T.Errorf("an old member cannot read the entry %s", r["r"][0].Value)
		}
		return true
	}, values))
}

func TestOnlyAnUpgradedMigrationCanBeRebuilt(t *testing.T) {
	eachLayoutOf(t, 1, "underway", func(t *testing.T, m *migration) {
		restore := m.Backup(testbed.Control)
		m.Must(m.Admin.DropAllRows(m.Ctx, testbed.Control))
		_, err := cutover.Init(m.Ctx, m.Config)
		m.wantRefusal(err, "pairing", "never upgraded")

		restore()
		m.evictOldProxy()
		m.init()
		m.DeleteTable(testbed.Control)
		if done := m.init(); !strings.Contains(done, "rebuild") {
			t.Fatalf("init did not rebuild: %s", done)
		}
		state := m.State()
		for name, was := range rungs {
			want := tenants.RungPending
			if was >= tenants.RungHandover {
				want = tenants.RungStopWrite
			}
			if state.Rung(name) != want {
				t.Errorf("%s is at rung %d, want %d", name, state.Rung(name), want)
			}
		}
		app := m.App("api")
		m.write(app, "rebuilt", everybody...)
		time.Sleep(2 * m.Config.Timing.MaxStale) // until any proxy that the new table does not list has given up
		m.Migrate(tenants.StopWrite, tenants.Everyone)
		m.finishAll(app, migrating...)
	})
}
