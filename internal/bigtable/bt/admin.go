package bt

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/row"
)

const adminTimeout = 5 * time.Minute

// TableAdmin manages one table.
type TableAdmin struct {
	Conn
	table  config.Table
	client adminpb.BigtableTableAdminClient
	names  *rename.Families // may be nil
}

// OpenAdmin dials the admin API for t. The caller must close it. For the target of cfg, it takes and returns
// the application's names of families.
func OpenAdmin(ctx context.Context, cfg config.Config, t config.Table) (*TableAdmin, error) {
	conn, err := Dial(ctx, cfg, t, Admin)
	if err != nil {
		return nil, err
	}
	a := &TableAdmin{Conn: conn, table: t, client: adminpb.NewBigtableTableAdminClient(conn)}
	if t.Name() == cfg.Target.Name() {
		a.names = cfg.Rename.Map()
	}
	return a, nil
}

// AdminContext gives ctx the routing metadata of an admin request whose field param names resource.
func AdminContext(ctx context.Context, param, resource string) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.MD{
		"google-cloud-resource-prefix": {resource},
		"x-goog-request-params":        {param + "=" + url.QueryEscape(resource)},
	})
}

// Describe reads the table's settings. It fails with NotFound if there is no such table.
func (a *TableAdmin) Describe(ctx context.Context) (*adminpb.Table, error) {
	return a.describe(ctx, adminpb.Table_SCHEMA_VIEW)
}

func (a *TableAdmin) describe(ctx context.Context, view adminpb.Table_View) (*adminpb.Table, error) {
	name := a.table.Name()
	table, err := Retry(AdminContext(ctx, "name", name),
		30*time.Second, func(ctx context.Context) (*adminpb.Table, error) {
			return a.client.GetTable(ctx, &adminpb.GetTableRequest{Name: name, View: view})
		})
	if err != nil {
		return nil, fmt.Errorf("read the schema of %s: %w", name, err)
	}
	ShowFamilies(table, a.names)
	return table, nil
}

// Schema reads the table's families. It fails with NotFound if there is no such table.
func (a *TableAdmin) Schema(ctx context.Context) (row.Schema, error) {
	table, err := a.Describe(ctx)
	if err != nil {
		return row.Schema{}, err
	}
	return SchemaOf(table)
}

// SchemaOf returns the families of a table that has been described.
func SchemaOf(table *adminpb.Table) (_ row.Schema, err error) {
	schema := row.Schema{Micros: table.Granularity == adminpb.Table_MICROS}
	for name, f := range table.ColumnFamilies {
		family := row.Family{Name: name, GC: gcRule(f.GetGcRule()), Aggregate: f.GetValueType().GetAggregateType() != nil}
		if f.GetValueType().GetKind() != nil {
			if family.ValueType, err = (proto.MarshalOptions{Deterministic: true}).Marshal(f.ValueType); err != nil {
				return row.Schema{}, err
			}
		}
		schema.Families = append(schema.Families, family)
	}
	slices.SortFunc(schema.Families, func(a, b row.Family) int { return strings.Compare(a.Name, b.Name) })
	return schema, nil
}

// Create creates the table, split at the given keys. It succeeds if the table exists.
func (a *TableAdmin) Create(ctx context.Context, schema row.Schema, splits []string) error {
	return a.CreateWith(ctx, schema, splits, &adminpb.Table{})
}

// CreateWith is [TableAdmin.Create] for a table with the given settings, which it takes over.
func (a *TableAdmin) CreateWith(
	ctx context.Context, schema row.Schema, splits []string, settings *adminpb.Table,
) error {
	req := &adminpb.CreateTableRequest{Parent: a.table.InstanceName(), TableId: a.table.Table, Table: settings}
	req.Table.ColumnFamilies = map[string]*adminpb.ColumnFamily{}
	if schema.Micros {
		req.Table.Granularity = adminpb.Table_MICROS
	}
	for _, f := range schema.Families {
		family, err := familyProto(f)
		if err != nil {
			return err
		}
		req.Table.ColumnFamilies[a.names.Stored(f.Name)] = family
	}
	for _, key := range splits {
		req.InitialSplits = append(req.InitialSplits, &adminpb.CreateTableRequest_Split{Key: []byte(key)})
	}
	err := Do(AdminContext(ctx, "parent", req.Parent), adminTimeout, func(ctx context.Context) error {
		_, err := a.client.CreateTable(ctx, req)
		return err
	})
	if err != nil && status.Code(err) != codes.AlreadyExists {
		return fmt.Errorf("create %s: %w", a.table.Name(), err)
	}
	return nil
}

type modification = adminpb.ModifyColumnFamiliesRequest_Modification

// AddFamily creates a family. It succeeds if the family exists.
func (a *TableAdmin) AddFamily(ctx context.Context, f row.Family) error {
	family, err := familyProto(f)
	if err != nil {
		return err
	}
	create := &adminpb.ModifyColumnFamiliesRequest_Modification_Create{Create: family}
	return a.modify(ctx, &modification{Id: f.Name, Mod: create}, codes.AlreadyExists)
}

// SetGC replaces a family's garbage-collection rule.
func (a *TableAdmin) SetGC(ctx context.Context, f row.Family) error {
	update := &adminpb.ModifyColumnFamiliesRequest_Modification_Update{
		Update: &adminpb.ColumnFamily{GcRule: gcProto(f.GC)},
	}
	return a.modify(ctx,
		&modification{Id: f.Name, Mod: update, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"gc_rule"}}}, codes.OK)
}

// DropFamily deletes a family and its cells. It succeeds if there is no such family.
func (a *TableAdmin) DropFamily(ctx context.Context, name string) error {
	drop := &adminpb.ModifyColumnFamiliesRequest_Modification_Drop{Drop: true}
	return a.modify(ctx, &modification{Id: name, Mod: drop}, codes.NotFound)
}

func (a *TableAdmin) modify(ctx context.Context, mod *modification, alreadyDone codes.Code) error {
	mod.Id = a.names.Stored(mod.Id)
	name := a.table.Name()
	err := Do(AdminContext(ctx, "name", name), adminTimeout, func(ctx context.Context) error {
		_, err := a.client.ModifyColumnFamilies(ctx,
			&adminpb.ModifyColumnFamiliesRequest{Name: name, Modifications: []*modification{mod}})
		return err
	})
	if err != nil && status.Code(err) != alreadyDone {
		return fmt.Errorf("change family %q of %s: %w", mod.Id, name, err)
	}
	return nil
}

func familyProto(f row.Family) (*adminpb.ColumnFamily, error) {
	family := &adminpb.ColumnFamily{GcRule: gcProto(f.GC)}
	if len(f.ValueType) > 0 {
		family.ValueType = &adminpb.Type{}
		if err := proto.Unmarshal(f.ValueType, family.ValueType); err != nil {
			return nil, fmt.Errorf("value type of family %q: %w", f.Name, err)
		}
	}
	return family, nil
}

func gcRule(r *adminpb.GcRule) row.GCRule {
	rule := row.GCRule{MaxVersions: int(r.GetMaxNumVersions()), MaxAge: r.GetMaxAge().AsDuration()}
	for _, sub := range r.GetUnion().GetRules() {
		rule.Union = append(rule.Union, gcRule(sub))
	}
	for _, sub := range r.GetIntersection().GetRules() {
		rule.Intersection = append(rule.Intersection, gcRule(sub))
	}
	return rule
}

func gcProto(r row.GCRule) *adminpb.GcRule {
	list := func(rules []row.GCRule) (out []*adminpb.GcRule) {
		for _, sub := range rules {
			out = append(out, gcProto(sub))
		}
		return out
	}
	switch {
	case r.MaxVersions > 0:
		return &adminpb.GcRule{Rule: &adminpb.GcRule_MaxNumVersions{MaxNumVersions: int32(r.MaxVersions)}}
	case r.MaxAge > 0:
		return &adminpb.GcRule{Rule: &adminpb.GcRule_MaxAge{MaxAge: durationpb.New(r.MaxAge)}}
	case len(r.Union) > 0:
		return &adminpb.GcRule{Rule: &adminpb.GcRule_Union_{Union: &adminpb.GcRule_Union{Rules: list(r.Union)}}}
	case len(r.Intersection) > 0:
		return &adminpb.GcRule{
			Rule: &adminpb.GcRule_Intersection_{Intersection: &adminpb.GcRule_Intersection{Rules: list(r.Intersection)}},
		}
	}
	return &adminpb.GcRule{}
}
