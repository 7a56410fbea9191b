package bt

import (
	"cmp"
	"context"
	"fmt"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/btmigrate/btmigrate/row"
)

// Delete deletes the table, which must not be protected. It succeeds if there is no such table.
func (a *TableAdmin) Delete(ctx context.Context) error {
	name := a.table.Name()
	err := Do(AdminContext(ctx, "name", name), adminTimeout, func(ctx context.Context) error {
		_, err := a.client.DeleteTable(ctx, &adminpb.DeleteTableRequest{Name: name})
		return err
	})
	if err != nil && status.Code(err) != codes.NotFound {
		return fmt.Errorf("delete %s: %w", name, err)
	}
	return nil
}

// DeleteRows deletes every row of the table at once.
func (a *TableAdmin) DeleteRows(ctx context.Context) error {
	req := &adminpb.DropRowRangeRequest{
		Name: a.table.Name(), Target: &adminpb.DropRowRangeRequest_DeleteAllDataFromTable{DeleteAllDataFromTable: true},
	}
	err := Do(AdminContext(ctx, "name", req.Name), adminTimeout, func(ctx context.Context) error {
		_, err := a.client.DropRowRange(ctx, req)
		return err
	})
	if err != nil {
		return fmt.Errorf("delete the rows of %s: %w", req.Name, err)
	}
	return nil
}

// DropKeySchema removes the table's row key schema.
func (a *TableAdmin) DropKeySchema(ctx context.Context) error {
	name := a.table.Name()
	err := Do(AdminContext(ctx, "table.name", name), adminTimeout, func(ctx context.Context) error {
		op, err := a.client.UpdateTable(ctx, &adminpb.UpdateTableRequest{
			Table:          &adminpb.Table{Name: name},
			UpdateMask:     &fieldmaskpb.FieldMask{Paths: []string{"row_key_schema"}},
			IgnoreWarnings: true,
		})
		return cmp.Or(err, status.ErrorProto(op.GetError()))
	})
	if err != nil {
		return fmt.Errorf("remove the row key schema of %s: %w", name, err)
	}
	return nil
}

// FirstFamily returns the family of the first cell in keys, or "" if they hold no row.
func (t *Table) FirstFamily(ctx context.Context, keys row.Range, opts ReadOptions) (family string, err error) {
	read := Read{Ranges: []row.Range{keys}, Filter: KeysOnly, ReadOptions: opts}
	read.Page = 1
	err = t.Each(ctx, read, func(r row.Row) error {
		family = r.Cells[0].Family
		return ErrStop
	})
	if family != "" {
		return family, nil
	}
	if err != nil {
		return "", fmt.Errorf("read %s: %w", t.Name, err)
	}
	return "", nil
}
