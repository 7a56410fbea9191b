package tables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// Every reply names the cluster that gave it, and the log names the one that each table must be reached
// in, beside an app profile. A member that hears from another cluster stops writing and asks through the
// log's profile. If that has moved, it was failed over, and the member says so in the log. If not, the
// member's own profile is at fault, and it stays stopped. Either way a write may be in one cluster and not
// yet in the other, so the proofs are voided.

// LevelPage is the log level for what somebody should look at now.
const LevelPage = slog.LevelError + 4

var tables = []tenants.Table{tenants.SourceTable, tenants.TargetTable, tenants.ControlTable}

// errRerouted is no definite error, as a write that fails with it has taken effect somewhere.
var errRerouted = status.Error(codes.Unavailable,
	"btmigrate: a table has answered from another cluster than the migration's")

type clusterWatch struct {
	expected atomic.Pointer[log.State] // nil for a process that is no member
	heard    atomic.Bool               // a reply has named its cluster
	doubt    atomic.Pointer[doubt]
	wake     chan struct{}
	stop     func()
}

// doubt lasts from a reply of another cluster until the member's routes are the log's again.
type doubt struct {
	since time.Time
	err   error
}

// Misrouted returns an error while this member must not write, as a table answers from another cluster.
func (t *Tables) Misrouted() error {
	if d := t.clusters.doubt.Load(); d != nil {
		return d.err
	}
	return nil
}

// ExpectClusters takes on the clusters that the log names.
func (t *Tables) ExpectClusters(state *log.State) {
	for {
		old := t.clusters.expected.Load()
		if (old != nil && old.Seq > state.Seq) || t.clusters.expected.CompareAndSwap(old, state) {
			return
		}
	}
}

// expectedRoutes is empty once a copy has finished, when nothing rests on a token any more.
func (t *Tables) expectedRoutes() log.Routes {
	state := t.clusters.expected.Load()
	if state == nil || (t.native && state.Finished()) {
		return nil
	}
	if state.Finished() {
		return log.Routes{tenants.TargetTable: state.Routes[tenants.TargetTable]}
	}
	return state.Routes
}

func (t *Tables) observer(table tenants.Table) bt.ClusterObserver {
	watch := &t.clusters
	return func(cluster string) error {
		if !watch.heard.Load() {
			watch.heard.Store(true)
		}
		state := watch.expected.Load()
		if state == nil || !state.Routes[table].Differs(cluster) || !t.expectedRoutes()[table].Differs(cluster) {
			return nil
		}
		if watch.doubt.CompareAndSwap(nil, &doubt{since: t.Config.Now(), err: errRerouted}) {
			select {
			case watch.wake <- struct{}{}:
			default:
			}
		}
		if table == tenants.ControlTable { // the failover must still be written there
			return nil
		}
		return errRerouted
	}
}

// probe asks a table through an app profile which cluster answers. That is "" if the reply names none.
func probe(ctx context.Context, table *bt.Table, profile string) (log.Route, error) {
	var cluster atomic.Pointer[string]
	cluster.Store(new(""))
	_, err := table.WithProfile(profile).WithObserver(func(id string) error {
		cluster.Store(&id)
		return nil
	}).Row(ctx, meta.MarkerKey, bt.BlockAll)
	if err != nil {
		return log.Route{Profile: profile}, fmt.Errorf("read %s: %w", table.Name, err)
	}
	return log.Route{Profile: profile, Cluster: *cluster.Load()}, nil
}

// Probe makes one attempt to learn where the profiles of routes lead now. A table that does not answer is
// left without a cluster, and its error is returned.
func (t *Tables) Probe(ctx context.Context, routes log.Routes) (log.Routes, error) {
	found := make([]log.Route, len(tables))
	errs := make([]error, len(tables))
	var probes sync.WaitGroup
	for i, table := range tables {
		if route, ok := routes[table]; ok {
			probes.Go(func() { found[i], errs[i] = probe(ctx, t.unchecked[table], route.Profile) })
		}
	}
	probes.Wait()
	now := log.Routes{}
	for i, table := range tables {
		if _, ok := routes[table]; ok {
			now[table] = found[i]
		}
	}
	return now, cmp.Or(errs...)
}

// OwnRoutes returns this process's app profiles, to be probed.
func (t *Tables) OwnRoutes() log.Routes {
	routes := log.Routes{}
	for table, conn := range t.unchecked {
		routes[table] = log.Route{Profile: conn.Profile}
	}
	return routes
}

// PinnedProfiles lists the app profiles that the protocol itself uses.
func (t *Tables) PinnedProfiles() (uses []tenants.ProfileUse) {
	for _, table := range tables {
		uses = append(uses, tenants.ProfileUse{Table: table, Profile: t.unchecked[table].Profile})
	}
	return uses
}

// Detour describes the first table that found reaches in another cluster than want, or is "".
func Detour(want, found log.Routes) string {
	for _, table := range tables {
		if want[table].Differs(found[table].Cluster) {
			return fmt.Sprintf("the %s's app profile %q leads to cluster %s, and the migration uses %s",
				table, cmp.Or(found[table].Profile, "default"), text.Show(found[table].Cluster), text.Show(want[table].Cluster))
		}
	}
	return ""
}

// ConfirmClusters returns an error if a process that is starting would use the wrong cluster.
func (t *Tables) ConfirmClusters(ctx context.Context, state *log.State) error {
	t.ExpectClusters(state)
	detour, err := t.reconcile(ctx, nil)
	if err == nil && detour != "" {
		return fmt.Errorf("%w: %s; conditional writes in two clusters do not exclude each other", config.ErrInvalid, detour)
	}
	return err
}

// reconcile compares this process's routes with the log's, and records a failover. If d is set, it also
// records that requests have gone astray. It returns the detour that remains.
func (t *Tables) reconcile(ctx context.Context, d *doubt) (detour string, err error) {
	logged := t.expectedRoutes()
	if !slices.ContainsFunc(tables, func(table tenants.Table) bool { return logged[table].Cluster != "" }) {
		return "", nil
	}
	asked := t.OwnRoutes()
	maps.DeleteFunc(asked, func(table tenants.Table, _ log.Route) bool { return logged[table].Cluster == "" })
	prompt, cancel := t.Promptly(ctx)
	own, _ := t.Probe(prompt, asked) // a table that is down is checked by its next reply
	cancel()
	detour = Detour(logged, own)
	if detour == "" && d == nil {
		return "", nil
	}
	prompt, cancel = t.Promptly(ctx)
	moved, failure := t.Probe(prompt, logged)
	cancel()
	current := maps.Clone(logged)
	for table, route := range moved {
		if route.Cluster != "" {
			current[table] = route
		} else if t.clusters.expected.Load().Finished() && !bt.Transient(failure) { // the profile has been removed
			current[table] = own[table]
		}
	}
	if err := t.recordFailover(ctx, current,
		cmp.Or(detour, "a table answered from another cluster for a while"), d); err != nil {
		return detour, err
	}
	return Detour(t.expectedRoutes(), own), nil
}

// recordFailover makes current the expected routes, through the log as long as there is one.
func (t *Tables) recordFailover(ctx context.Context, current log.Routes, what string, d *doubt) error {
	if finished := *t.clusters.expected.Load(); finished.Finished() {
		finished.Routes = current
		t.clusters.expected.Store(&finished)
		return nil
	}
	timing := t.Config.LiveTiming()
	ctx, cancel := context.WithTimeout(ctx, timing.WriteTimeout)
	defer cancel()
	var entry *log.Entry
	state, err := t.Control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		entry = nil
		// While a change of profile spreads, both clusters answer. One entry covers what is in flight.
		recent := t.Config.Now().Sub(state.FailoverAt) < timing.WriteTimeout
		failedOver := Detour(state.Routes, current) != "" && !recent
		strayed := d != nil && d.since.After(state.FailoverAt.Add(timing.Settle()))
		if (failedOver || strayed) && !state.Finished() {
			entry = &log.Entry{Kind: log.KindRoutes, Routes: current, Voids: true, Reason: what}
		}
		return entry, nil
	})
	if err != nil {
		return fmt.Errorf("record that %s: %w", what, err)
	}
	t.ExpectClusters(state)
	if entry != nil {
		t.Config.Logger.Log(ctx, LevelPage, "a table was reached in another cluster, so every sweep is void", "how", what)
		t.Config.Metrics.Event("btmigrate "+t.Config.Name+": failover",
			what, metrics.Tag{Key: metrics.TagMigration, Value: t.Config.Name})
	}
	return nil
}

// WatchClusters resolves doubts until [Tables.StopWatching]. It also asks once a lease, for the sake of a
// failover that no traffic shows.
func (t *Tables) WatchClusters(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	t.clusters.stop = func() {
		cancel()
		running.Wait()
	}
	running.Go(func() {
		for wait := t.Config.LiveTiming().Lease; ; wait = t.checkClusters(ctx) {
			select {
			case <-t.clusters.wake:
			case <-time.After(wait):
			case <-ctx.Done():
				return
			}
		}
	})
}

// StopWatching ends [Tables.WatchClusters].
func (t *Tables) StopWatching() { t.clusters.stop() }

// checkClusters returns how long to wait before the next check.
func (t *Tables) checkClusters(ctx context.Context) time.Duration {
	timing, d := t.Config.LiveTiming(), t.clusters.doubt.Load()
	if d == nil && !t.clusters.heard.Load() {
		return timing.Lease
	}
	detour, err := t.reconcile(ctx, d)
	switch {
	case ctx.Err() != nil:
		return timing.Lease
	case err == nil && detour == "":
		t.clusters.doubt.CompareAndSwap(d, nil)
		return timing.Lease
	case d == nil: // it has sent nothing there yet
		t.clusters.doubt.CompareAndSwap(nil, &doubt{err: errRerouted})
	case err == nil && t.Config.Now().Sub(d.since) > timing.WriteTimeout:
		if d.err == errRerouted { //nolint:errorlint // never wrapped
			t.Config.Logger.Log(ctx, LevelPage, "this process refuses to write for tenants in migration", "why", detour)
		}
		t.clusters.doubt.Store(&doubt{since: d.since, err: bt.Refusal(errors.New(detour))})
		return interval.SlowRetry(timing)
	}
	return timing.Poll
}

// AwaitReplication returns when every cluster of a table has the writes made so far.
func (t *Tables) AwaitReplication(ctx context.Context, table config.Table, boost bool) error {
	admin, err := bt.OpenAdmin(ctx, t.Config, table)
	if err != nil {
		return err
	}
	defer admin.Close()
	return admin.Replicate(ctx, boost, func() {
		t.Config.Logger.InfoContext(ctx, "waiting until every cluster has the latest writes", "table", table.Table)
	})
}
