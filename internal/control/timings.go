package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// Until the log's timings are known, a read gets the configuration's write_timeout, kept within these
// bounds so that an edit can neither cut it short nor let it hang.
const (
	minPatience = time.Second
	maxPatience = 10 * time.Second
)

// Timing returns the timings by which this process limits itself, as of its last read of the log.
func (c *Control) Timing() config.Timing {
	if state := c.head.Load().state; state.Seq > 0 {
		return state.Timings.Own()
	}
	timing := c.cfg.Timing
	timing.WriteTimeout = min(max(timing.WriteTimeout, minPatience), maxPatience)
	return timing
}

// Bound returns the timings by which to wait for other processes. It covers all that they do under the
// entries that this one has read.
func (c *Control) Bound() config.Timing {
	if state := c.head.Load().state; state.Seq > 0 {
		return state.Timings.Bound(c.cfg.Now())
	}
	return c.cfg.Timing
}

// Settle waits until no request that any process has begun can still take effect.
func (c *Control) Settle(ctx context.Context) error {
	if _, err := c.State(ctx); err != nil { // a member may have read of a longer timeout
		return err
	}
	return bt.Sleep(ctx, c.Bound().Settle())
}

// WithLogTimings returns cfg, which must be resolved, with the timings that the log fixed, and logs a
// warning if its own differ. It is for a process that only brakes or looks: the members keep the log's
// timings, so those are the ones to wait by. Any other difference from the log is an error.
func WithLogTimings(ctx context.Context, cfg config.Config) (config.Config, error) {
	fixed, err := readIdentity(ctx, cfg)
	if err != nil {
		return config.Config{}, err
	}
	adopted := cfg
	adopted.Timing = config.Timing{
		Poll: fixed.Poll, Lease: fixed.Lease, WriteTimeout: fixed.WriteTimeout,
		Grace: fixed.Grace, MaxStale: fixed.MaxStale,
	}
	if err := agree(fixed, adopted); err != nil {
		return config.Config{}, err
	}
	if adopted.Timing != cfg.Timing {
		cfg.Logger.WarnContext(ctx,
			"the configuration's timings differ from the migration's, which are used instead; "+
				"proxies, jobs and steps up refuse it until they are put back",
			"difference", difference(fixed, cfg))
	}
	return adopted, nil
}

// readIdentity reads the log's first entry.
func readIdentity(ctx context.Context, cfg config.Config) (log.Identity, error) {
	c, err := Open(ctx, cfg)
	if err != nil {
		return log.Identity{}, err
	}
	defer c.Close()
	first := c.read(logFrom(1), nil)
	first.Page = 1
	var entry log.Entry
	err = c.table.Each(ctx, first, func(r row.Row) (err error) {
		entry, err = log.DecodeEntry(recordOf(r).Value)
		return cmp.Or(err, io.EOF)
	})
	if errors.Is(err, io.EOF) {
		err = nil
	}
	switch err := c.unreadable(err, entry.Seq == 0); {
	case err != nil:
		return log.Identity{}, err
	case entry.Identity != nil:
		return *entry.Identity, nil
	case entry.Snapshot != nil:
		return entry.Snapshot.Identity, nil
	}
	// A driver wrote on after the table was replaced. A rebuild may follow.
	state, err := c.follow(ctx, c.head.Load(), true)
	if err != nil {
		return log.Identity{}, c.unreadable(err, false)
	}
	return state.state.Identity, nil
}

// difference names the first setting in which cfg differs from fixed, or is nil.
func difference(fixed log.Identity, cfg config.Config) error {
	mine, _, err := Identify(cfg)
	if err != nil {
		return err
	}
	return fixed.Agree(mine)
}

func agree(fixed log.Identity, cfg config.Config) error {
	if err := difference(fixed, cfg); err != nil {
		return fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	return nil
}

// RestrictTo makes c refuse every step up if asked, the configuration as it was before
// [WithLogTimings], disagrees with the log. Call it after the log was read, and before c is shared.
func (c *Control) RestrictTo(asked config.Config) {
	c.edited = agree(c.head.Load().state.Identity, asked)
}

// MayStepUp returns the error with which c refuses steps up, or nil.
func (c *Control) MayStepUp() error { return c.edited }

// stepsUp reports whether e takes the migration further from the source.
func stepsUp(after *log.State, e log.Entry) bool {
	switch e.Kind {
	case log.KindMove:
		return len(e.Tenants) > 0 && e.To > after.Rung(e.Tenants[0])
	case log.KindClose, log.KindFinish:
		return true
	default:
		return false
	}
}
