package setup

import (
	"context"
	"maps"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/tenants"
)

func (mgr *Manager) probe(ctx context.Context, routes log.Routes) (log.Routes, error) {
	return bt.Retry(ctx, mgr.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) (log.Routes, error) {
		return mgr.m.Tables.Probe(ctx, routes)
	})
}

// readRoutes asks which clusters answer, if the log names any.
func (lt *liveTables) readRoutes(ctx context.Context) (err error) {
	if lt.state == nil || lt.state.Finished() || len(lt.state.Routes) == 0 || lt.target == nil {
		return nil
	}
	lt.routes, err = lt.probe(ctx, lt.m.Tables.OwnRoutes())
	if err != nil || maps.Equal(lt.routes, lt.state.Routes) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lt.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	lt.logged, _ = lt.m.Tables.Probe(ctx, lt.state.Routes) // a profile may have been removed, or its cluster lost
	return nil
}

// routeActions records a failover that no member has, and app profiles that have replaced the log's.
func (lt *liveTables) routeActions() ([]action, error) {
	if lt.logged == nil {
		return nil, nil
	}
	if detour := tables.Detour(lt.logged, lt.routes); detour != "" {
		return nil, &tenants.Refusal{
			Gate: "cluster", Reason: detour,
			Next: "correct the configuration; to fail over, route the app profiles that the proxies use to the other cluster",
		}
	}
	entry := log.Entry{Kind: log.KindRoutes, Routes: lt.routes, Reason: tables.Detour(lt.state.Routes, lt.routes)}
	entry.Voids = entry.Reason != ""
	gone := slices.ContainsFunc(slices.Collect(maps.Keys(lt.logged)), func(t tenants.Table) bool {
		return lt.logged[t].Cluster == "" && lt.routes[t].Cluster != ""
	})
	sameProfile := func(a, b log.Route) bool { return a.Profile == b.Profile }
	if !entry.Voids && !gone && maps.EqualFunc(lt.routes, lt.state.Routes, sameProfile) {
		return nil, nil
	}
	what := "record the configuration's app profiles, by which members tell a failover"
	if gone {
		what = "record the configuration's app profiles, as the log's do not answer"
	}
	if entry.Voids {
		what = "record a failover, which voids every sweep (" + entry.Reason + ")"
	}
	record := func(ctx context.Context) error {
		_, err := lt.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			if maps.Equal(state.Routes, lt.routes) {
				return nil, nil
			}
			return &entry, nil
		})
		if err != nil {
			return err
		}
		return lt.m.Pairing.Record(ctx)
	}
	return []action{{what: what, do: record, optional: !entry.Voids}}, nil
}
