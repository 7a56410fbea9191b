// Package setup creates a migration's tables, checks them, and keeps them in step with the source and the log.
//
// Init, doctor and the tables gate share one reading of the live tables, and one list of the actions that would
// make them agree with the log. Init carries the actions out. For the other two, any that remains is drift.
package setup

import (
	"context"
	"errors"
	"sync"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol"
)

// Manager sets up and checks the tables of one migration. It is safe for concurrent use.
type Manager struct {
	cfg     config.Config
	m       *protocol.Migration
	control *control.Control

	mu     sync.Mutex
	admins map[config.Table]*bt.TableAdmin // dialled on first use
}

// NewManager returns the manager of m's tables. The caller must close it.
func NewManager(cfg config.Config, m *protocol.Migration) *Manager {
	return &Manager{cfg: cfg, m: m, control: m.Tables.Control, admins: map[config.Table]*bt.TableAdmin{}}
}

// Close closes the connections to the admin API. It leaves the migration open.
func (mgr *Manager) Close() error {
	mgr.mu.Lock()
	defer mgr.mu.Unlock()
	var errs []error
	for _, admin := range mgr.admins {
		errs = append(errs, admin.Close())
	}
	clear(mgr.admins)
	return errors.Join(errs...)
}

// admin calls do with the admin API of a table.
func (mgr *Manager) admin(ctx context.Context, t config.Table, do func(*bt.TableAdmin) error) (err error) {
	mgr.mu.Lock()
	admin := mgr.admins[t]
	if admin == nil {
		admin, err = bt.OpenAdmin(ctx, mgr.cfg, t)
	}
	if err == nil {
		mgr.admins[t] = admin
	}
	mgr.mu.Unlock()
	if err != nil {
		return err
	}
	return do(admin)
}

// describe returns nil for a table that does not exist.
func (mgr *Manager) describe(ctx context.Context, t config.Table) (table *adminpb.Table, err error) {
	err = mgr.admin(ctx, t, func(a *bt.TableAdmin) (err error) {
		table, err = describeIfThere(ctx, a)
		return err
	})
	return table, err
}

func describeIfThere(ctx context.Context, a *bt.TableAdmin) (*adminpb.Table, error) {
	table, err := a.Describe(ctx)
	if grpcstatus.Code(err) == codes.NotFound {
		return nil, nil
	}
	return table, err
}
