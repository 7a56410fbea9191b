// Package scratch creates and removes selftest's tables. It refuses any table whose id lacks
// [Prefix], so no mistake elsewhere can make it remove a user's.
package scratch

import (
	"context"
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// Prefix starts the id of every scratch table.
const Prefix = "btmigrate_selftest_"

const adminTimeout = time.Minute

// Table is a scratch table, which need not exist.
type Table struct {
	Place config.Table
	Admin *bt.TableAdmin
	// Client is for the requests that Admin does not make.
	Client adminpb.BigtableTableAdminClient
}

// Open dials the admin API for a table. The caller must close it.
func Open(ctx context.Context, cfg config.Config, place config.Table) (*Table, error) {
	if !strings.HasPrefix(place.Table, Prefix) {
		return nil, fmt.Errorf("%s is not a scratch table", place.Name())
	}
	admin, err := bt.OpenAdmin(ctx, cfg, place)
	if err != nil {
		return nil, err
	}
	return &Table{Place: place, Admin: admin, Client: adminpb.NewBigtableTableAdminClient(admin)}, nil
}

// Close hangs up.
func (t *Table) Close() error { return t.Admin.Close() }

// Routed gives ctx the metadata of an admin request about the table.
func (t *Table) Routed(ctx context.Context) context.Context {
	return bt.AdminContext(ctx, "name", t.Place.Name())
}

// Create creates the table, and then its families in the order given.
func (t *Table) Create(ctx context.Context, families []Family, splits ...string) error {
	if err := t.Admin.Create(ctx, row.Schema{}, splits); err != nil {
		return err
	}
	req := &adminpb.ModifyColumnFamiliesRequest{Name: t.Place.Name()}
	for _, f := range families {
		req.Modifications = append(req.Modifications, f.creation())
	}
	err := bt.Do(t.Routed(ctx), adminTimeout, func(ctx context.Context) error {
		_, err := t.Client.ModifyColumnFamilies(ctx, req)
		return err
	})
	if err != nil && status.Code(err) != codes.AlreadyExists {
		return fmt.Errorf("add families to %s: %w", t.Place.Name(), err)
	}
	return nil
}

// Delete asks for the table to be deleted, as it is.
func (t *Table) Delete(ctx context.Context) error {
	return bt.Do(t.Routed(ctx), adminTimeout, func(ctx context.Context) error {
		_, err := t.Client.DeleteTable(ctx, &adminpb.DeleteTableRequest{Name: t.Place.Name()})
		return err
	})
}

// Remove deletes the table even if it is protected, and reports whether it existed.
func (t *Table) Remove(ctx context.Context) (existed bool, err error) {
	table, err := t.Admin.Describe(ctx)
	if status.Code(err) == codes.NotFound {
		return false, nil
	}
	if err == nil && table.DeletionProtection {
		err = t.Admin.Protect(ctx, false)
	}
	if err != nil {
		return false, err
	}
	err = t.Delete(ctx)
	if err != nil && status.Code(err) != codes.NotFound {
		return true, fmt.Errorf("delete %s: %w", t.Place.Name(), err)
	}
	return true, nil
}
