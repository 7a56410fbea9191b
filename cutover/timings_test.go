package cutover_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestProxiesFollowChangedTimings(t *testing.T) {
	for name, timing := range map[string]config.Timing{
		"shorter": {
			Poll: 100 * time.Millisecond, Lease: 2 * time.Second, WriteTimeout: time.Second,
			Grace: time.Second, MaxStale: 3 * time.Second,
		},
		"longer": {
			Poll: 20 * time.Second, Lease: 2 * time.Minute, WriteTimeout: time.Minute,
			Grace: time.Minute, MaxStale: 90 * time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				running := b.App("pod")
				b.Force(tenants.RungSwitchRead, "acme")
				time.Sleep(5 * time.Second) // longer than the shorter max_stale, since its last heartbeat
				edited := b.Config
				edited.Timing = timing
				_, err := cutover.Init(b.Ctx, edited)
				b.Must(err)
				b.Must(running.Proxy.Ready())
				if again, err := cutover.Init(b.Ctx, edited); err != nil || len(again) > 0 {
					t.Errorf("a second init did %q (%v)", again, err)
				}
				withOldFile := b.App("pod")
				time.Sleep(timing.Lease)

				b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "pod"}, Hang: true})
				cut := time.Now()
				for _, app := range []*testbed.App{running, withOldFile} {
					rule := bigtable.NewReadModifyWrite() // which the client does not retry
					rule.Increment("d", "n", 1)
					began := time.Now()
					if _, err := app.ApplyReadModifyWrite(b.Ctx, "globex#u#p", rule); time.Since(began) != timing.WriteTimeout {
						t.Errorf("a write that hangs ended after %v: %v", time.Since(began), err)
					}
				}
				for _, check := range []struct {
					after time.Duration
					ready bool
				}{{timing.MaxStale - timing.Lease/2, true}, {timing.MaxStale + time.Millisecond, false}} {
					time.Sleep(time.Until(cut.Add(check.after)))
					if err := errors.Join(running.Proxy.Ready(), withOldFile.Proxy.Ready()); (err == nil) != check.ready {
						t.Errorf("%v after they were cut off: %v", check.after, err)
					}
				}
			})
		})
	}
}

func TestTimingsCountOnceInitHasRecordedThem(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "globex")
		b.App("dead").Crash()
		edited := b.Config
		edited.Timing.Grace = time.Minute
		d, _ := openLogged(b, edited)
		checks, err := cutover.Doctor(b.Ctx, edited)
		b.Must(err)
		if !slices.ContainsFunc(checks, func(c status.Check) bool { return c.Name == "timings" }) {
			t.Errorf("doctor does not mention them: %+v", checks)
		}
		would, err := cutover.InitWith(b.Ctx, edited, cutover.InitOptions{DryRun: true})
		if err != nil || !strings.Contains(strings.Join(would, ""), "timing.grace from 20s to 1m0s") || b.State().Seq != 1 {
			t.Errorf("a dry run gave %q (%v)", would, err)
		}

		began := time.Now()
		_, err = cutover.Init(b.Ctx, edited)
		b.Must(err)
		if took := time.Since(began); took > 3*b.Config.Timing.Lease {
			t.Errorf("beside a dead proxy, init took %v", took)
		}
		_, err = d.Advance(b.Ctx, cutover.Move{Tenants: []string{"acme"}, To: tenants.Replicate})
		b.Must(err)
		b.Advance(tenants.Replicate, "globex") // with the file as it was
		if got := b.Driver().Config().Timing; got != edited.Timing {
			t.Errorf("a driver with the old file goes by %+v", got)
		}
	})
}

func TestTimingsDoNotChangeBesideAnEarlierRelease(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		rec, err := b.Control().Get(b.Ctx, "log/0000000000000001")
		b.Must(err)
		entry, err := log.DecodeEntry(rec.Value)
		b.Must(err)
		entry.Protocol = log.Protocol2
		value, err := entry.Encode()
		b.Must(err)
		_, err = b.Control().Swap(b.Ctx, rec, value)
		b.Must(err)
		plantProxy(b, tenants.Member{ID: "old", Protocol: log.Protocol2}, 0)

		edited := b.Config
		edited.Timing.Lease = time.Minute
		if _, err := cutover.Init(b.Ctx, edited); !isRefusalBy(err, "release") || b.State().Seq != 1 {
			t.Errorf("init gave %v, and the log has %d entries", err, b.State().Seq)
		}
	})
}
