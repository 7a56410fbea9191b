package rollout_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/pods"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

// guardPods starts a guard, and one light pod that serves names at switch-read.
func guardPods(b *testbed.Bed, names []string, rate float64) (*pods.Fleet, <-chan rollout.Rollback) {
	b.Force(tenants.RungVerify, names...)
	b.Append(log.Entry{Kind: log.KindProven, Tenants: names, Under: b.State().Seq})
	b.Force(tenants.RungSwitchRead, names...)
	rollbacks, _ := startGuard(b, rollout.GuardOptions{})
	return pods.Start(b, pods.Options{Pods: 1, Tenants: names, Rate: rate}), rollbacks
}

func TestGuardJudgesQuietTenantsLatencyTogether(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		names := numbered(60)
		fleet, rollbacks := guardPods(b, names, 10) // five reads of each tenant in a window
		slowUpTo := func(last string) {
			fleet.Break(func(tenant string) (fault pods.Fault) {
				if tenant <= last {
					fault.Slow = 30 * time.Millisecond
				}
				return fault
			})
		}
		time.Sleep(30 * time.Second)
		slowUpTo(names[0])
		wantNoRollback(t, rollbacks, 30*time.Second)
		slowUpTo(names[29])
		r := awaitRollback(t, rollbacks, 30*time.Second)
		if r.Cause != rollout.Latency || slices.Max(r.Tenants) > names[29] {
			t.Errorf("got %+v", r)
		}
	})
}

// The pulse has room for few of these tenants, so that one's requests may go unseen for a whole window.
func TestTheLuckOfTheSampleRollsNobodyBack(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		fleet, rollbacks := guardPods(b, numbered(200), 4000)
		var requests atomic.Int64
		fleet.Break(func(string) pods.Fault { return pods.Fault{Fail: requests.Add(1)%2000 == 0} })
		wantNoRollback(t, rollbacks, 40*time.Second)
	})
}
