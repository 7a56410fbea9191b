package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// session is what a rollout and a guard share. It is safe for concurrent use.
type session struct {
	cfg       config.Config
	driver    *cutover.Driver
	control   *control.Control
	incidents *incidents
}

func open(ctx context.Context, cfg config.Config, opts GuardOptions) (*session, error) {
	driver, err := cutover.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	cfg = driver.Config()
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return nil, errors.Join(err, driver.Close())
	}
	return &session{cfg: cfg, driver: driver, control: c, incidents: newIncidents(cfg, opts)}, nil
}

func (s *session) close() {
	s.incidents.delivering.Wait()
	_ = errors.Join(s.driver.Close(), s.control.Close()) // hanging up cannot change the result
}

// graceAfterInterrupt is how long work that must not be left half done goes on after an interrupt.
const graceAfterInterrupt = 5 * time.Second

// lastLook reads the log for a final report.
func (s *session) lastLook(ctx context.Context) (*log.State, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), interval.ExitTimeout(s.cfg.LiveTiming()))
	defer cancel()
	return s.control.State(ctx)
}
