package cutover

import (
	"context"
	"maps"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/tenants"
)

func (d *Driver) probe(ctx context.Context, routes log.Routes) (log.Routes, error) {
	return bt.Retry(ctx, d.cfg.Timing.WriteTimeout, func(ctx context.Context) (log.Routes, error) {
		return d.m.Tables.Probe(ctx, routes)
	})
}

// readRoutes asks which clusters answer, if the log names any.
func (s *site) readRoutes(ctx context.Context) (err error) {
	if s.state == nil || s.state.Finished() || len(s.state.Routes) == 0 || s.target == nil {
		return nil
	}
	s.routes, err = s.probe(ctx, s.m.Tables.OwnRoutes())
	if err != nil || maps.Equal(s.routes, s.state.Routes) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timing.WriteTimeout)
	defer cancel()
	s.logged, _ = s.m.Tables.Probe(ctx, s.state.Routes) // a profile may have been removed, or its cluster lost
	return nil
}

// planRoutes records a failover that no member has, and app profiles that have replaced the log's.
func (s *site) planRoutes() ([]action, error) {
	if s.logged == nil {
		return nil, nil
	}
	if detour := tables.Detour(s.logged, s.routes); detour != "" {
		return nil, &tenants.Refusal{Gate: "cluster", Reason: detour,
			Next: "correct the configuration; to fail over, route the app profiles that the proxies use to the other cluster"}
	}
	entry := log.Entry{Kind: log.KindRoutes, Routes: s.routes, Reason: tables.Detour(s.state.Routes, s.routes)}
	entry.Voids = entry.Reason != ""
	gone := slices.ContainsFunc(slices.Collect(maps.Keys(s.logged)), func(t tenants.Table) bool {
		return s.logged[t].Cluster == "" && s.routes[t].Cluster != ""
	})
	if !entry.Voids && !gone {
		return nil, nil
	}
	what := "record the configuration's app profiles, as the log's do not answer"
	if entry.Voids {
		what = "record a failover, which voids every sweep (" + entry.Reason + ")"
	}
	record := func(ctx context.Context) error {
		_, err := s.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			if maps.Equal(state.Routes, s.routes) {
				return nil, nil
			}
			return &entry, nil
		})
		if err != nil {
			return err
		}
		return s.m.Pairing.Record(ctx)
	}
	return []action{{what: what, do: record, optional: !entry.Voids}}, nil
}
