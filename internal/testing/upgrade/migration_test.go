package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/bigtable"
	"github.com/google/go-cmp/cmp"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// expected is the table that holds what the application should read.
const expected = "expected"

// migration is a stored migration that has been loaded.
type migration struct {
	*testbed.Bed
	began int // the protocol under which it was stored
}

// wantRows checks a scan of each tenant, and a read of each of its rows, against the expected table.
func (m *migration) wantRows(app testbed.Table, names ...string) {
	m.T.Helper()
	m.Server.Collect()
	kept := bigtable.RowFilter(bigtable.FamilyFilter("d|e"))
	for _, name := range names {
		rows := bigtable.PrefixRange(name + "#")
		want := m.Dump(m.Table(expected), rows)
		if len(want) == 0 {
			m.T.Fatalf("the test data has no rows of %s", name)
		}
		if diff := cmp.Diff(want, m.Dump(app, rows, kept)); diff != "" {
			m.T.Fatalf("a scan of %s (-want +got):\n%s", name, diff)
		}
		// The source still has the keys of rows that were deleted in the target.
		for _, key := range slices.Concat(m.keys(expected, rows), m.keys(testbed.Source, rows)) {
			want, err := m.Table(expected).ReadRow(m.Ctx, key)
			m.Must(err)
			got, err := app.ReadRow(m.Ctx, key, kept)
			m.Must(err)
			if testbed.Format(got) != testbed.Format(want) {
				m.T.Fatalf("row %q is %s, want %s", key, testbed.Format(got), testbed.Format(want))
			}
		}
	}
}

func (m *migration) keys(table string, rows bigtable.RowSet) (keys []string) {
	m.Must(m.Table(table).ReadRows(m.Ctx, rows, func(r bigtable.Row) bool {
		keys = append(keys, r.Key())
		return true
	}))
	return keys
}

// write changes an old row of each tenant and adds a new one, and checks all their rows.
func (m *migration) write(app testbed.Table, value string, names ...string) {
	m.T.Helper()
	for _, name := range names {
		for _, table := range []testbed.Table{app, m.Table(expected)} {
			mut := bigtable.NewMutation()
			mut.Set("e", "later", 1000, []byte(value))
			m.Must(table.Apply(m.Ctx, name+"#u1#p2", mut))
			m.Set(table, name+"#new#"+value, value)
		}
	}
	m.wantRows(app, names...)
}

func (m *migration) init() string {
	m.T.Helper()
	done, err := cutover.Init(m.Ctx, m.Config)
	m.Must(err)
	return strings.Join(done, "\n")
}

func (m *migration) finish() error {
	_, err := m.Driver().Finish(m.Ctx, cutover.FinishOptions{})
	return err
}

func (m *migration) translator() *testbed.App {
	cfg := m.As("translator")
	cfg.Finished = true
	return m.AppWith(cfg)
}

func (m *migration) wantProtocol(want int) {
	m.T.Helper()
	if got := max(1, m.State().Protocol); got != want {
		m.T.Fatalf("the migration is at protocol %d, want %d", got, want)
	}
}

func (m *migration) wantRefusal(err error, gate tenants.Gate, part string) {
	m.T.Helper()
	refusal, refused := errors.AsType[*tenants.Refusal](err)
	if !refused || refusal.Gate != gate || !strings.Contains(refusal.Reason, part) {
		m.T.Fatalf("got %v, want a refusal by gate %s that says %q", err, gate, part)
	}
}

// oldProxy returns the id of the proxy of the earlier release.
func (m *migration) oldProxy() string {
	m.T.Helper()
	members, err := m.Control().Members(m.Ctx)
	m.Must(err)
	i := slices.IndexFunc(members, func(member tenants.Member) bool { return member.Protocol < log.Protocol })
	if i < 0 {
		m.T.Fatal("no member of the earlier release is registered")
	}
	return members[i].ID
}

// evictOldProxy does what an operator does about a proxy that has crashed.
func (m *migration) evictOldProxy() {
	m.T.Helper()
	eviction := cutover.Eviction{IDs: []string{m.oldProxy()}, Confirm: m.Config.Name}
	time.Sleep(m.Config.Timing.Lease + m.Config.Timing.Settle())
	m.Must(m.Driver().EvictMembers(m.Ctx, eviction))
}

// reviveOldProxy renews that proxy's lease and acknowledges the log in its stored form, until stop.
func (m *migration) reviveOldProxy() (stop func()) {
	key, control := "member/"+m.oldProxy(), m.Control()
	stored, err := m.Table(testbed.Control).ReadRow(m.Ctx, key, bigtable.RowFilter(bigtable.LatestNFilter(1)))
	m.Must(err)
	var member map[string]any
	m.Must(json.Unmarshal(stored["e"][0].Value, &member))
	renew := func() error {
		state, err := control.State(m.Ctx)
		if err != nil {
			return err
		}
		member["seen"] = time.Now()
		member["read"] = state.Seq
		member["ack"] = state.Seq
		value, err := json.Marshal(member)
		if err != nil {
			return err
		}
		mut := bigtable.NewMutation()
		mut.DeleteRow()
		mut.Set("e", "member", bigtable.Now(), value)
		return m.Table(testbed.Control).Apply(m.Ctx, key, mut)
	}
	ctx, cancel := context.WithCancel(m.Ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for bt.Sleep(ctx, 2*m.Config.Timing.Poll) == nil {
			if err := renew(); err != nil {
				m.T.Error(err)
				return
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	m.T.Cleanup(stop)
	return stop
}
