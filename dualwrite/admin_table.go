package dualwrite

import (
	"context"
	"maps"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/tenants"
)

// appTable is a migration's table as the application knows it, under one of its names.
type appTable struct {
	proxy *Proxy
	e     *engine
	name  string
}

// answer returns nil for a call that is left to [Proxy.forbid].
func (t appTable) answer(ctx context.Context, method string, req proto.Message) (proto.Message, error) {
	switch req := req.(type) {
	case *adminpb.GetTableRequest:
		return t.describe(ctx, req.View)
	case *adminpb.DropRowRangeRequest:
		return &emptypb.Empty{}, t.proxy.dropRowRange(ctx, t.e, req)
	case *adminpb.ModifyColumnFamiliesRequest:
		return t.modifyFamilies(ctx, req)
	case *adminpb.UpdateTableRequest:
		return t.update(ctx, req)
	case *adminpb.GenerateConsistencyTokenRequest:
		return t.generateToken(ctx)
	case *adminpb.CheckConsistencyRequest:
		return t.checkToken(ctx, req)
	case *iampb.SetIamPolicyRequest:
		return t.setPolicy(ctx, req)
	case *iampb.GetIamPolicyRequest:
		policy := &iampb.Policy{}
		return policy, t.ask(func(stored config.Table) error {
			renamed := &iampb.GetIamPolicyRequest{Resource: stored.Name(), Options: req.Options}
			return t.proxy.invokeAdmin(ctx, method, renamed, policy)
		})
	case *iampb.TestIamPermissionsRequest:
		granted := &iampb.TestIamPermissionsResponse{}
		return granted, t.ask(func(stored config.Table) error {
			renamed := &iampb.TestIamPermissionsRequest{Resource: stored.Name(), Permissions: req.Permissions}
			return t.proxy.invokeAdmin(ctx, method, renamed, granted)
		})
	}
	return nil, nil
}

// ask calls the table whose settings stand for the application's: the source until the migration has finished, or
// until it is gone.
func (t appTable) ask(call func(stored config.Table) error) error {
	state := t.e.member.Lease.View().State
	if state.Finished() {
		return call(t.e.cfg.Target)
	}
	err := call(t.e.cfg.Source)
	if status.Code(err) == codes.NotFound && t.e.rungs.At(state).All.Any(tenants.RungStopWrite, tenants.RungFinished) {
		return call(t.e.cfg.Target)
	}
	return err
}

// describe is GetTable.
func (t appTable) describe(ctx context.Context, view adminpb.Table_View) (*adminpb.Table, error) {
	table := &adminpb.Table{}
	var isTarget bool
	err := t.ask(func(stored config.Table) error {
		isTarget = stored == t.e.cfg.Target
		req := &adminpb.GetTableRequest{Name: stored.Name(), View: view}
		return t.proxy.invokeAdmin(ctx, tableAdmin+"GetTable", req, table)
	})
	if err != nil {
		return nil, err
	}
	table.Name = t.name
	if view != adminpb.Table_VIEW_UNSPECIFIED && view != adminpb.Table_SCHEMA_VIEW && view != adminpb.Table_FULL {
		return table, nil
	}
	delete(table.ColumnFamilies, meta.Family)
	switch {
	case isTarget && t.e.mapper.Layout.Native() && t.e.member.Lease.View().Finished():
		bt.ShowFamilies(table, t.e.mapper.Names)
		err = t.addExcluded(table)
	case isTarget || t.e.migration.SourceIsTranslated():
		err = t.useServedFamilies(ctx, table)
	}
	if (isTarget && !t.e.mapper.Layout.Identity()) || t.e.migration.SourceIsTranslated() {
		table.RowKeySchema = nil // it would describe other keys than the application's
	}
	return table, err
}

// useServedFamilies replaces the stored families with those that the proxy goes by.
func (t appTable) useServedFamilies(ctx context.Context, table *adminpb.Table) (err error) {
	follower := t.e.migration.Follower
	if err := follower.AdmitRead(ctx); err != nil {
		return err
	}
	schema := t.e.mapper.Shape().Source
	if writable := follower.Writable(); writable != nil { // a new family exists once it takes writes
		schema = *writable
	}
	table.Granularity = adminpb.Table_MILLIS
	if schema.Micros {
		table.Granularity = adminpb.Table_MICROS
	}
	table.ColumnFamilies, err = bt.FamiliesOf(schema)
	return err
}

// addExcluded completes the families of a finished copy, which are otherwise the table's own. The application still
// names those that were excluded. Their rules are known only if the table has a marker.
func (t appTable) addExcluded(table *adminpb.Table) error {
	known, err := bt.FamiliesOf(t.e.mapper.Shape().Source)
	if err != nil {
		return err
	}
	families := map[string]*adminpb.ColumnFamily{}
	maps.Copy(families, table.ColumnFamilies)
	for _, name := range t.e.cfg.Exclude.Families {
		families[name] = known[name]
		if known[name] == nil {
			families[name] = &adminpb.ColumnFamily{}
		}
	}
	table.ColumnFamilies = families
	return nil
}
