package process

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// emulatorPatience is long enough for an emulator that a script has only just started.
const emulatorPatience = 5 * time.Second

// ReachEmulator fails if the control table is on an emulator that is not running. The retries that
// suit the real service would take far longer to say so, and less plainly. The other tables are left
// alone, as a rollback must work while the target is down.
func ReachEmulator(ctx context.Context, cfg config.Config) error {
	addr := bt.EmulatorAddr(cfg.Control)
	if addr == "" || cfg.Dial != nil || cfg.Finished {
		return nil
	}
	dialer := net.Dialer{Deadline: time.Now().Add(emulatorPatience)}
	for {
		conn, err := dialer.DialContext(ctx, "tcp", addr)
		if err == nil {
			return conn.Close()
		}
		const pause = 100 * time.Millisecond
		if time.Until(dialer.Deadline) < 2*pause || bt.Sleep(ctx, pause) != nil {
			return fmt.Errorf("no emulator answers at %s: start one with `migratectl emulator --listen %[1]s`, "+
				"or correct `endpoint` or BIGTABLE_EMULATOR_HOST: %w", addr, err)
		}
	}
}
