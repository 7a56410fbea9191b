package setup

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/status"
)

// checkBypasses looks for ways in which the source is read without the proxy. From stop-write on they
// see no more of a tenant's writes.
func (lt *liveTables) checkBypasses(ctx context.Context) status.Check {
	const name = "views"
	source := lt.cfg.Source
	if source.Emulator() != "" { // Google's own crashes when asked
		return skipped(name, "an emulator has no views")
	}
	var ways []string
	err := lt.admin(ctx, source, func(a *bt.TableAdmin) error {
		table, err := a.Describe(ctx)
		if table.GetChangeStreamConfig() != nil {
			ways = append(ways, "a change stream")
		}
		ctx, cancel := context.WithTimeout(ctx, 3*lt.cfg.LiveTiming().WriteTimeout)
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
		instances := adminpb.NewBigtableInstanceAdminClient(a)
		parent := source.InstanceName()
		ctx = bt.AdminContext(ctx, "parent", parent)
		logical, errLogical := instances.ListLogicalViews(ctx, &adminpb.ListLogicalViewsRequest{Parent: parent})
		for _, view := range logical.GetLogicalViews() {
			over("logical", view.Name, view.Query)
		}
		request := &adminpb.ListMaterializedViewsRequest{Parent: parent}
		materialized, errMaterialized := instances.ListMaterializedViews(ctx, request)
		for _, view := range materialized.GetMaterializedViews() {
			over("materialized", view.Name, view.Query)
		}
		return cmp.Or(err, errAuthorized, errLogical, errMaterialized)
	})
	switch {
	case len(ways) > 0:
		return warned(name, "the source has %s; the proxy cannot route these, "+
			"and from stop-write on they miss a tenant's writes", strings.Join(ways, ", "))
	case grpcstatus.Code(err) == codes.Unimplemented:
		return skipped(name, "an emulator has no views")
	case err != nil:
		return warned(name, "cannot list the views on the source: %v", err)
	}
	return passed(name, "the source has no change stream and no views")
}
