package cutover

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bt"
)

// checkProfiles checks that each table is reached in one cluster only. Across clusters a sync could
// read the source before a write has replicated, and conditional writes would not exclude each other.
func (s *site) checkProfiles(ctx context.Context) Check {
	const name = "app-profiles"
	for _, use := range []struct {
		role         string
		table        config.Table
		transactions bool
	}{{"source", s.cfg.Source, false}, {"target", s.cfg.Target, true}, {"control", s.cfg.Control, true}} {
		var clusters []string
		for _, id := range []string{use.table.AppProfile, use.table.BatchAppProfile} {
			id = cmp.Or(id, "default")
			profile, err := s.appProfile(ctx, use.table, id)
			routing := profile.GetSingleClusterRouting()
			switch {
			case status.Code(err) == codes.Unimplemented:
				return found(name, Skipped, "an emulator has no app profiles")
			case err != nil:
				return found(name, Failed, "cannot read the %s's app profile %q: %v", use.role, id, err)
			case routing == nil:
				return found(name, Failed, "the %s's app profile %q must route to a single cluster", use.role, id)
			case profile.GetDataBoostIsolationReadOnly() != nil:
				return found(name, Failed, "the %s's app profile %q uses Data Boost, which may miss recent writes", use.role, id)
			case use.transactions && !routing.AllowTransactionalWrites:
				return found(name, Failed, "the %s's app profile %q must allow single-row transactions", use.role, id)
			}
			clusters = append(clusters, routing.ClusterId)
		}
		if clusters[0] != clusters[1] {
			return found(name, Failed, "the %s's app_profile and batch_app_profile must route to the same cluster, not to %q and %q", use.role, clusters[0], clusters[1])
		}
	}
	return found(name, OK, "each routes to a single cluster, and the target's and control's allow single-row transactions")
}

func (s *site) appProfile(ctx context.Context, t config.Table, id string) (profile *adminpb.AppProfile, err error) {
	req := &adminpb.GetAppProfileRequest{Name: t.InstanceName() + "/appProfiles/" + id}
	err = s.admin(ctx, t, func(a *bt.TableAdmin) error {
		profile, err = bt.Retry(bt.AdminContext(ctx, "name", req.Name), s.cfg.Timing.WriteTimeout, func(ctx context.Context) (*adminpb.AppProfile, error) {
			return adminpb.NewBigtableInstanceAdminClient(a).GetAppProfile(ctx, req)
		})
		return err
	})
	return profile, err
}

// checkBypasses looks for ways in which the source is read without the proxy. From stop-write on they
// see no more of a tenant's writes.
func (s *site) checkBypasses(ctx context.Context) Check {
	const name = "views"
	source := s.cfg.Source
	if source.Emulator() != "" { // Google's own crashes when asked
		return found(name, Skipped, "an emulator has no views")
	}
	var ways []string
	err := s.admin(ctx, source, func(a *bt.TableAdmin) error {
		table, err := a.Describe(ctx)
		if table.GetChangeStreamConfig() != nil {
			ways = append(ways, "a change stream")
		}
		ctx, cancel := context.WithTimeout(ctx, 3*s.cfg.Timing.WriteTimeout)
		defer cancel()
		authorized, errAuthorized := adminpb.NewBigtableTableAdminClient(a).ListAuthorizedViews(
			bt.AdminContext(ctx, "parent", source.Name()), &adminpb.ListAuthorizedViewsRequest{Parent: source.Name()})
		for _, view := range authorized.GetAuthorizedViews() {
			ways = append(ways, "authorized view "+path.Base(view.Name))
		}
		over := func(kind, view, query string) {
			if bt.Mentions(query, source.Table) {
				ways = append(ways, fmt.Sprintf("%s view %s", kind, path.Base(view)))
			}
		}
		instances, parent := adminpb.NewBigtableInstanceAdminClient(a), source.InstanceName()
		ctx = bt.AdminContext(ctx, "parent", parent)
		logical, errLogical := instances.ListLogicalViews(ctx, &adminpb.ListLogicalViewsRequest{Parent: parent})
		for _, view := range logical.GetLogicalViews() {
			over("logical", view.Name, view.Query)
		}
		materialized, errMaterialized := instances.ListMaterializedViews(ctx, &adminpb.ListMaterializedViewsRequest{Parent: parent})
		for _, view := range materialized.GetMaterializedViews() {
			over("materialized", view.Name, view.Query)
		}
		return cmp.Or(err, errAuthorized, errLogical, errMaterialized)
	})
	switch {
	case len(ways) > 0:
		return found(name, Warning, "the source has %s; the proxy cannot route these, and from stop-write on they miss a tenant's writes", strings.Join(ways, ", "))
	case status.Code(err) == codes.Unimplemented:
		return found(name, Skipped, "an emulator has no views")
	case err != nil:
		return found(name, Warning, "cannot list the views on the source: %v", err)
	}
	return found(name, OK, "the source has no change stream and no views")
}
