package command

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/cli/internal/alert"
	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
)

// slaFlag is a duration from a job's first start, or a time.
type slaFlag struct {
	within time.Duration
	by     time.Time
}

func (s *slaFlag) Type() string   { return "when" }
func (s *slaFlag) String() string { return "" }

func (s *slaFlag) Set(value string) error {
	within, _ := time.ParseDuration(value)
	by, _ := time.Parse(time.RFC3339, value)
	if within <= 0 && by.IsZero() {
		return errors.New("want a duration above zero such as 36h, or a time with its zone such as 2030-01-31T06:00:00Z")
	}
	*s = slaFlag{within, by}
	return nil
}

// deadline is zero if no SLA was given.
func (s *slaFlag) deadline(started time.Time) time.Time {
	if s.within > 0 {
		return started.Add(s.within)
	}
	return s.by
}

// What an alarm can be about. Each is an incident of its own.
const (
	aboutLate     = "late"
	aboutOverdue  = "overdue"
	aboutFailure  = "failed"
	aboutBypassed = "bypassed"
)

// alarm tells people about a job. An alert that cannot be delivered is logged, and never stops the job.
type alarm struct {
	notifier *alert.Notifier
	log      *slog.Logger
	cfg      config.Config
	etas     chan time.Duration
}

func newAlarm(a *app, cfg config.Config, dryRun bool) (*alarm, error) {
	notifier, err := alert.FromEnv(a.env.Getenv)
	if err != nil {
		return nil, usagef("%w", err)
	}
	al := &alarm{notifier: notifier, log: a.log, cfg: cfg, etas: make(chan time.Duration, 1)}
	if dryRun {
		al.notifier = nil
		al.log = slog.New(slog.DiscardHandler)
	}
	return al, nil
}

// expect gives the time that the job still needs, or zero if that is unknown. It never blocks.
func (al *alarm) expect(eta time.Duration) {
	select {
	case al.etas <- eta:
	default:
	}
}

// watch warns once the job's ETA has lain past its deadline for a lease, and pages at the deadline,
// whether or not the job is making progress. The function that it returns ends the watch.
func (al *alarm) watch(ctx context.Context, t task.Task, deadline time.Time) (stop func()) {
	if deadline.IsZero() {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		due, etas := time.NewTimer(deadline.Sub(al.cfg.Now())), al.etas
		defer due.Stop()
		onTime := al.cfg.Now()
		for sla := deadline.UTC().Format(time.RFC3339); ; {
			select {
			case eta := <-etas:
				now := al.cfg.Now()
				if end := now.Add(eta); eta == 0 || !end.After(deadline) {
					onTime = now
				} else if now.Sub(onTime) >= al.cfg.LiveTiming().Lease { // the first estimates can be far out
					al.raise(ctx, t, aboutLate, alert.Warning,
						fmt.Sprintf("is expected to end at %s, after its SLA of %s", end.UTC().Format(time.RFC3339), sla))
					etas = nil
				}
			case <-due.C:
				al.raise(ctx, t, aboutOverdue, alert.Critical, "has missed its SLA of "+sla)
				return
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// conclude alerts about a job that ended badly, and resolves the alerts of one that ended well,
// whichever process raised them. An interruption, a refusal and bad usage are the operator's own doing.
func (al *alarm) conclude(ctx context.Context, t task.Task, o jobs.Result, err error) {
	if len(o.Bypassed) > 0 {
		al.raise(ctx, t, aboutBypassed, alert.Critical,
			fmt.Sprintf("found rows of %s changed behind the proxy", text.Show(o.Bypassed[0].Tenant)))
	}
	switch code := exitCode(err); {
	case err == nil:
		for _, about := range []string{aboutLate, aboutOverdue, aboutFailure} {
			al.delivered(al.notifier.Resolve(context.WithoutCancel(ctx), al.key(t, about)))
		}
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		al.raise(ctx, t, aboutFailure, alert.Warning, "was stopped by --timeout; the same command resumes it")
	case ctx.Err() != nil, code == exitRefused, code == exitUsage:
	case code == exitDifferences && t.NoRepair:
		al.raise(ctx, t, aboutFailure, alert.Warning, "has ended: "+err.Error())
	default:
		al.raise(ctx, t, aboutFailure, alert.Critical, "has failed: "+err.Error())
	}
}

func (al *alarm) raise(ctx context.Context, t task.Task, about string, severity alert.Severity, news string) {
	summary := fmt.Sprintf("migration %s: the %s of %s %s", al.cfg.Name, t.Kind, text.Some(t.Tenants), news)
	level := slog.LevelWarn
	if severity == alert.Critical {
		level = process.LevelPage
	}
	al.log.Log(ctx, level, "alert", "about", about, "summary", summary)
	al.delivered(al.notifier.Send(context.WithoutCancel(ctx), alert.Alert{
		Key: al.key(t, about), Summary: summary, Severity: severity,
		Details: map[string]string{"source": al.cfg.Source.Name(), "target": al.cfg.Target.Name()},
	}))
}

// key is the same in every process and run of one command. A quick check that goes well must not
// resolve what a full sweep raised.
func (al *alarm) key(t task.Task, about string) string {
	command := xxhash.Sum64String(fmt.Sprintf("%s %q %t %t", al.cfg.Control.Name(), t.Tenants, t.Quick(), t.NoRepair))
	return fmt.Sprintf("btmigrate/%s/%s-%016x/%s", al.cfg.Name, t.Kind, command, about)
}

func (al *alarm) delivered(err error) {
	if err != nil {
		al.log.Error("an alert was not delivered", "error", err)
	}
}
