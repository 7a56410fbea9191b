package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// journalRows writes rows to the source, and leaves an expired intent for each in the journal.
func journalRows(b *testbed.Bed, n int) {
	keys := b.Fill(n, 1, "zed")
	b.Force(tenants.RungVerify, tenants.Everyone)
	journalKeys(b, keys...)
}

func journalKeys(b *testbed.Bed, keys ...string) {
	m, err := protocol.Open(b.Ctx, b.Config, tables.Serving)
	b.Must(err)
	defer m.Close(b.Ctx)
	intents := make([]meta.Intent, len(keys))
	for i, key := range keys {
		intents[i] = meta.NewIntent(key, time.Now().Add(-time.Minute))
	}
	for some := range slices.Chunk(intents, 10000) {
		for _, res := range m.Journal.Add(b.Ctx, some) {
			b.Must(res.Err)
		}
	}
}

func journalDepth(b *testbed.Bed) int {
	return len(b.Dump(b.Table(testbed.Journal), bigtable.InfiniteRange("")))
}

// drainer joins as a member, and returns what a proxy does when its turn at the journal comes.
func drainer(b *testbed.Bed, caller string) func(context.Context) error {
	m, err := protocol.Open(b.Ctx, b.As(caller), tables.Serving)
	b.Must(err)
	b.T.Cleanup(func() { _ = m.Close(b.Ctx) })
	member, err := m.Join(b.Ctx, control.NewMemberID(), tenants.Proxy, control.Hooks{})
	b.Must(err)
	return func(ctx context.Context) error { return member.Syncer.DrainShares(ctx, func(int) {}) }
}

func TestTheJournalsDrainIsSharedOut(t *testing.T) {
	for _, drainers := range size([]int{2}, []int{1, 4, 16}) {
		rows := drainers * size(4000, 12000)
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			journalRows(b, rows)
			var turns []func(context.Context) error
			for i := range drainers {
				turns = append(turns, drainer(b, fmt.Sprint("pod", i)))
			}
			slowCalls(b)
			began, before := time.Now(), b.Server.Stats(testbed.Source).RowsRead
			var draining sync.WaitGroup
			for _, turn := range turns {
				draining.Go(func() {
					if err := turn(b.Ctx); err != nil {
						t.Error(err)
					}
				})
			}
			draining.Wait()
			rate := float64(rows) / time.Since(began).Seconds() / float64(drainers)
			atLeast(t, fmt.Sprintf("Journal rows a second for each of %d drainers", drainers), rate, 5000)
			atMost(t, "Syncs for each row", float64(b.Server.Stats(testbed.Source).RowsRead-before)/float64(rows), 1)
			atMost(t, "Rows left", journalDepth(b), 0)
		})
	}
}

func TestBadRowsAndDeadDrainersHoldUpNoOtherRow(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		journalRows(b, size(500, 20000))
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "new")) // which the target lacks
		const stuck = 100
		for i := range stuck {
			key := fmt.Sprintf("aaa#u%d#p", i)
			mut := bigtable.NewMutation()
			mut.Set("new", "c", 1000, []byte("v"))
			b.Must(b.Table(testbed.Source).Apply(b.Ctx, key, mut))
			journalKeys(b, key)
		}
		garbage := bigtable.NewMutation()
		garbage.Set(journal.Family, "?", 0, nil)
		b.Must(b.Table(testbed.Journal).Apply(b.Ctx, "aaa#garbage#p", garbage))

		turn := drainer(b, "doomed")
		slowCalls(b)
		ctx, kill := context.WithTimeout(b.Ctx, 5*callTime+time.Millisecond) // with its share half synced
		defer kill()
		_ = turn(ctx)
		b.App("pod")
		began := time.Now()
		for journalDepth(b) > stuck+1 && time.Since(began) < 2*time.Minute {
			time.Sleep(5 * time.Second)
		}
		atMost(t, "Good rows are drained behind 101 bad ones and a dead drainer in", time.Since(began), time.Minute)
		if left := journalDepth(b); left != stuck+1 {
			t.Errorf("%d rows are left, want the bad ones", left)
		}
		source := b.Dump(b.Table(testbed.Source), bigtable.PrefixRange("zed#"))
		data := bigtable.RowFilter(bigtable.FamilyFilter("d"))
		copied := b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("zed#"), data)
		if len(copied) != len(source) {
			t.Errorf("the target has %d of %d rows", len(copied), len(source))
		}
	})
}

func TestADrainerGivesUpOnATargetThatIsDown(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		journalRows(b, 1000)
		turn := drainer(b, "pod")
		down := status.Error(codes.Unavailable, "down")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Err: down, Latency: callTime})
		before := calls(b, testbed.Target)
		if err := turn(b.Ctx); err == nil || journalDepth(b) != 1000 {
			t.Errorf("the drain gave %v, and left %d rows", err, journalDepth(b))
		}
		atMost(t, "Calls in one turn to a target that is down", calls(b, testbed.Target)-before, 16)
	})
}

// TestIdleProxiesTakeTurnsAtTheJournal has bare members stand in for all but a few proxies, and scales up.
func TestIdleProxiesTakeTurnsAtTheJournal(t *testing.T) {
	fleet, proxies := size(256, 1000), size(16, 100)
	opts := testbed.Options{Configure: func(c *config.Config) { c.Timing.Poll = 15 * time.Second }} // to spare polls
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Force(tenants.RungVerify, tenants.Everyone)
		joinBare(b, fleet-proxies)
		for i := range proxies {
			b.App(fmt.Sprint("pod", i))
		}
		time.Sleep(time.Minute) // each one's first turn comes before it knows of the others
		span := size(5*time.Minute, 30*time.Minute)
		before := calls(b, testbed.Journal)
		time.Sleep(span)
		rate := float64(calls(b, testbed.Journal)-before) / span.Seconds() * float64(fleet) / float64(proxies)
		atMost(t, fmt.Sprintf("Reads of an empty journal a second, by %d proxies", fleet), rate, 5)
	})
}
