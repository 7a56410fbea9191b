package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/metrics"
)

// Alert is news that whoever is on call should look at now. Its texts may hold any bytes.
type Alert struct {
	// Key names the problem, so that alerts with one key can be folded into one incident.
	Key     string
	Summary string
	Details map[string]string
}

// session is what a rollout and a guard share. It is safe for concurrent use.
type session struct {
	cfg     config.Config
	driver  *cutover.Driver
	control *control.Control
	alert   func(context.Context, Alert) error
}

func open(ctx context.Context, cfg config.Config, alert func(context.Context, Alert) error) (*session, error) {
	driver, err := cutover.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	cfg = driver.Config()
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return nil, errors.Join(err, driver.Close())
	}
	return &session{cfg: cfg, driver: driver, control: c, alert: alert}, nil
}

func (s *session) close() {
	_ = errors.Join(s.driver.Close(), s.control.Close()) // hanging up cannot change the result
}

// raise sends an alert, even if ctx has ended. Failing to is only logged.
func (s *session) raise(ctx context.Context, topic, summary string, details map[string]string) {
	title := fmt.Sprintf("btmigrate %s: %s needs attention", s.cfg.Name, topic)
	s.cfg.Metrics.Event(title, summary, metrics.Tag{Key: metrics.TagMigration, Value: s.cfg.Name})
	if s.alert == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	err := s.alert(ctx, Alert{
		Key:     fmt.Sprintf("btmigrate/%s/%s", s.cfg.Name, topic),
		Summary: fmt.Sprintf("btmigrate %s: %s", s.cfg.Name, summary),
		Details: details,
	})
	if err != nil {
		s.cfg.Logger.ErrorContext(ctx, "the alert was not delivered", "error", err)
	}
}

// graceAfterInterrupt is how long work that must not be left half done goes on after an interrupt.
const graceAfterInterrupt = 5 * time.Second

// lastLook reads the log for a final report.
func (s *session) lastLook(ctx context.Context) (*log.State, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), interval.ExitTimeout(s.cfg.LiveTiming()))
	defer cancel()
	return s.control.State(ctx)
}
