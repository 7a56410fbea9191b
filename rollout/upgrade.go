package rollout

import (
	"context"
	"errors"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/setup"
)

// needCanary upgrades a migration whose proxies do not yet count errors at stop-write, or refuses. Their silence
// would pass for health.
func (r *runner) needCanary(ctx context.Context) (err error) {
	if r.state.Protocol >= log.Protocol3 {
		return nil
	}
	m, err := protocol.Open(ctx, r.cfg, tables.Batch)
	if err != nil {
		return err
	}
	manager := setup.NewManager(r.cfg, m)
	defer func() { err = errors.Join(err, manager.Close(), m.Close(ctx)) }()
	if _, err := m.Load(ctx); err != nil {
		return err
	}
	return manager.Upgrade(ctx, log.Protocol3, "a rollout to stop-write")
}
