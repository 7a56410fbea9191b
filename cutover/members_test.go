package cutover_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// plantProxy writes the heartbeat of a proxy that was last heard from a while ago.
func plantProxy(b *testbed.Bed, m tenants.Member, silent time.Duration) {
	m.Role = tenants.Proxy
	m.Seen = time.Now().Add(-silent)
	value, err := json.Marshal(struct {
		Format int `json:"format"`
		tenants.Member
	}{1, m})
	b.Must(err)
	b.Must(b.Control().Publish(b.Ctx, control.Report{Key: "member/" + m.ID, Column: "member", Time: m.Seen, Value: value}))
}

func memberIDs(members []tenants.Member) (ids []string) {
	for _, m := range members {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestMembersAreEvictedByHostAndByTimeSilent(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		plantProxy(b, tenants.Member{ID: "a-dead", Host: "a"}, 20*time.Minute)
		plantProxy(b, tenants.Member{ID: "a-successor", Host: "a"}, 0)
		plantProxy(b, tenants.Member{ID: "b-dead", Host: "b"}, 2*time.Minute)
		plantProxy(b, tenants.Member{ID: "c-live", Host: "c"}, 0)
		d := b.Driver()
		for _, c := range []struct {
			eviction cutover.Eviction
			want     []string
		}{
			{cutover.Eviction{Hosts: []string{"a"}}, []string{"a-dead"}},
			{cutover.Eviction{Hosts: []string{"b", "c"}}, []string{"b-dead"}},
			{cutover.Eviction{SilentFor: time.Minute}, []string{"a-dead", "b-dead"}},
			{cutover.Eviction{SilentFor: 10 * time.Minute}, []string{"a-dead"}},
			{cutover.Eviction{Hosts: []string{"b"}, SilentFor: 10 * time.Minute}, nil},
		} {
			if got, err := d.Evictable(b.Ctx, c.eviction); err != nil || !slices.Equal(memberIDs(got), c.want) {
				t.Errorf("%+v selects %q (%v), want %q", c.eviction, memberIDs(got), err, c.want)
			}
		}
		for _, bad := range []cutover.Eviction{
			{}, {Hosts: []string{""}}, {Hosts: []string{"a", "slip"}}, {SilentFor: time.Second}, {SilentFor: -time.Hour},
			{IDs: []string{"a-dead"}, Hosts: []string{"a"}},
		} {
			if _, err := d.Evictable(b.Ctx, bad); !errors.Is(err, config.ErrInvalid) {
				t.Errorf("%+v gave %v", bad, err)
			}
		}
		if _, err := d.Evictable(b.Ctx, cutover.Eviction{Hosts: []string{"c"}}); !isRefusalBy(err, "lease") {
			t.Errorf("a host with only a live member gave %v", err)
		}
		eviction := cutover.Eviction{SilentFor: time.Minute}
		if err := d.EvictMembers(b.Ctx, eviction); !isRefusalBy(err, tenants.GateConfirm) {
			t.Errorf("without confirmation: %v", err)
		}
		eviction.Confirm = b.Config.Name
		b.Must(d.EvictMembers(b.Ctx, eviction))
		if left, err := d.Members(b.Ctx); err != nil || !slices.Equal(memberIDs(left), []string{"a-successor", "c-live"}) {
			t.Errorf("these are left: %q (%v)", memberIDs(left), err)
		}
	})
}

func TestProxiesThatAreOnlyCutOffAreNotEvictedByAccident(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.App("pod")
		b.App("pod")
		down := status.Error(codes.Unavailable, "down")
		reconnect := b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "pod", Table: testbed.Control}, Err: down})
		time.Sleep(2 * time.Minute)
		eviction := cutover.Eviction{SilentFor: time.Minute, Confirm: b.Config.Name}
		if err := b.Driver().EvictMembers(b.Ctx, eviction); !isRefusalBy(err, "lease") {
			t.Errorf("with every proxy silent: %v", err)
		}

		b.App("elsewhere")
		plantProxy(b, tenants.Member{ID: "dead"}, 5*time.Minute)
		time.AfterFunc(20*time.Second, reconnect)
		err := b.Driver().EvictMembers(b.Ctx, eviction)
		if left, _ := b.Driver().Members(b.Ctx); !isRefusalBy(err, "lease") || len(left) != 4 {
			t.Errorf("when some came back: %v, and %d of 4 are left", err, len(left))
		}
	})
}

func TestOnlyAProxyThatMayTakeATenantForPendingHoldsUpVerify(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "globex")
		b.Advance(tenants.Replicate, "acme")
		first := b.State().Seq
		b.Advance(tenants.Replicate, "globex")
		b.Backfill("acme", "globex")
		plantProxy(b, tenants.Member{ID: "dead", Read: first, Ack: first - 1}, 2*time.Minute)
		for name, want := range map[string]time.Duration{"acme": 0, "globex": 58*time.Minute + 30*time.Second} {
			until, err := b.Driver().SilentUntil(b.Ctx, []string{name})
			b.Must(err)
			if got := max(0, time.Until(until)); got != want {
				t.Errorf("%s is held up for %v, want %v", name, got, want)
			}
		}
		b.Advance(tenants.Verify, "acme")
		if err := b.TryAdvance(tenants.Verify, "globex"); !isRefusalBy(err, tenants.GateMembers) {
			t.Errorf("beside a proxy that has it at pending, globex got %v", err)
		}
	})
}

// TestAnEarlierReleaseTakesALeavingMemberForASilentOne reads the heartbeat as such a release does, which drops a member
// that has Left, and otherwise waits a lease and the settling time from Seen.
func TestAnEarlierReleaseTakesALeavingMemberForASilentOne(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("pod")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, Hang: true})
		ctx, cancel := context.WithCancel(b.Ctx)
		time.AfterFunc(time.Millisecond, cancel)
		lands := time.Now().Add(b.Config.Timing.Settle())
		_ = app.Apply(ctx, "acme#u#p", testbed.SetValue("in doubt"))
		b.Must(app.Proxy.Close(b.Ctx))

		rows := 0
		b.Must(b.Control().Reports(b.Ctx, control.ReportQuery{Keys: row.Prefix("member/")}, func(r control.Report) error {
			var earlier struct {
				Format int
				Left   bool
				Seen   time.Time
			}
			b.Must(json.Unmarshal(r.Value, &earlier))
			if earlier.Format != 1 || earlier.Left || earlier.Seen.Add(b.Config.Timing.Settle()).Before(lands) {
				t.Errorf("it would go on before the write has settled: %s", r.Value)
			}
			rows++
			return nil
		}))
		if members, err := b.Driver().Members(b.Ctx); err != nil || rows != 1 || members[0].LeavesAt.Before(lands) {
			t.Errorf("the members are %+v (%v)", members, err)
		}
	})
}
