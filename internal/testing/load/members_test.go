package load

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// joinBare registers members that follow the log as proxies do, but serve nothing. Their polls are spread out.
func joinBare(b *testbed.Bed, n int) (members []*control.Member) {
	c, err := control.Open(b.Ctx, b.As("fleet"))
	b.Must(err)
	b.T.Cleanup(func() { _ = c.Close() })
	for range n {
		m, err := c.Join(b.Ctx, control.NewMemberID(), tenants.Proxy, control.Hooks{})
		b.Must(err)
		b.T.Cleanup(m.Stop)
		members = append(members, m)
		time.Sleep(b.Config.Timing.Poll / time.Duration(n))
	}
	return members
}

// memberRowsScanned returns how many rows a listing of the members makes Bigtable look at.
func memberRowsScanned(b *testbed.Bed) int {
	before := b.Server.Stats(testbed.Control).RowsScanned
	_, err := b.Control().Members(b.Ctx)
	b.Must(err)
	return b.Server.Stats(testbed.Control).RowsScanned - before
}

func TestMembersThatAreGoneArePruned(t *testing.T) {
	n := size(100, 2000)
	short := testbed.Options{Configure: func(c *config.Config) { c.Timing.MaxStale = 2 * time.Minute }}
	for _, pruner := range []string{"a move", "ten proxies"} {
		testbed.Run(t, short, func(t *testing.T, b *testbed.Bed) {
			for i, m := range joinBare(b, n) {
				if i%10 == 0 {
					m.Stop() // killed
				} else {
					b.Must(m.Leave(b.Ctx))
				}
			}
			time.Sleep(4 * time.Minute)
			live := 0
			if pruner == "a move" {
				b.Fill(1, 1, "acme")
				b.Advance(tenants.Replicate, "acme")
			} else {
				live = 10
				for i := range live {
					b.App(fmt.Sprint("pod", i))
				}
			}
			began := time.Now()
			left := memberRowsScanned(b) - live
			for left > 1 && time.Since(began) < time.Hour {
				time.Sleep(15 * time.Second)
				left = memberRowsScanned(b) - live
			}
			atMost(t, fmt.Sprintf("Rows left of %d departed members, pruned by %s", n, pruner), left, 1)
			measured(t, "They took", time.Since(began))
		})
	}
}

func TestAMoveBesideManyMembers(t *testing.T) {
	n := size(200, 1000)
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.Migrate(tenants.Replicate, "acme")
		b.Backfill("acme")
		joinBare(b, n)
		// Members' own polls return a row each, which is not the move's doing.
		cost := func(do func()) (rows int, bytes int64, took time.Duration) {
			began, before := time.Now(), b.Server.Stats(testbed.Control)
			do()
			after := b.Server.Stats(testbed.Control)
			took = time.Since(began)
			polls := int(float64(n) * took.Seconds() / b.Config.Timing.Poll.Seconds())
			return after.RowsRead - before.RowsRead - polls, after.ResponseBytes - before.ResponseBytes, took
		}
		rows, bytes, took := cost(func() { b.Advance(tenants.Verify, "acme") })
		atMost(t, fmt.Sprintf("Rows that a step up reads for each of %d members", n), float64(rows)/float64(n), 6)
		measured(t, "Kilobytes from the control table meanwhile, polls included", bytes/1000)
		atMost(t, "The step takes", took, 2*b.Config.Timing.Poll)
	})
}

// TestPodsThatDieAreWaitedOutOnce kills a pod every few minutes while a wave is backfilled and moved in slices.
func TestPodsThatDieAreWaitedOutOnce(t *testing.T) {
	maxStale := size(10*time.Minute, time.Hour)
	opts := testbed.Options{Configure: func(c *config.Config) { c.Timing.MaxStale = maxStale }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		wave := []string{"a", "b", "c", "d", "e"}
		b.Fill(1, 1, wave...)
		kill := func() { joinBare(b, 1)[0].Stop() }
		kill()
		began := time.Now()
		b.Advance(tenants.Replicate, wave...)
		kill()
		b.Backfill(wave...)
		until, err := b.Driver().SilentUntil(context.Background(), wave)
		b.Must(err)
		time.Sleep(time.Until(until) - time.Second)
		if b.TryAdvance(tenants.Verify, wave[0]) == nil {
			t.Error("the gate opened before the time given")
		}
		time.Sleep(2 * time.Second)
		for _, slice := range wave {
			kill()
			b.Advance(tenants.Verify, slice)
		}
		perSlice := b.Config.Timing.Lease + b.Config.Timing.Settle() + time.Second
		atMost(t, "Five slices reach verify, with a pod killed before each", time.Since(began), maxStale+6*perSlice)
	})
}
