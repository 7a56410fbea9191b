package control

import (
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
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

// WarnOfTimings logs a warning if the configuration's timings are not the log's, which must have been read.
func (c *Control) WarnOfTimings(ctx context.Context) {
	state := c.head.Load().state
	if wanted := state.Timings.Wanted(); wanted != c.cfg.Timing && !state.Finished() {
		c.cfg.Logger.WarnContext(ctx, "the configuration's timings differ from the migration's, which are used instead",
			"init_would_change", log.DescribeChange(wanted, c.cfg.Timing))
	}
}

// MayStepUp refuses steps up if the configuration has timings that the log has never had: whoever edited them may
// be counting on them. A file that is merely out of date is no obstacle.
func (c *Control) MayStepUp() error {
	state := c.head.Load().state
	if state.Seq == 0 || state.Timings.EverAsked(c.cfg.Timing) {
		return nil
	}
	return fmt.Errorf("%w: its timings have not been recorded; put them back, or run `%s` to change %s",
		config.ErrInvalid, suggest.Init.Line(c.cfg), log.DescribeChange(state.Timings.Wanted(), c.cfg.Timing))
}

// Wanted returns the timings that init last recorded. The log must have been read.
func (c *Control) Wanted() config.Timing { return c.head.Load().state.Timings.Wanted() }

// stepsUp reports whether e takes the migration further from the source.
func stepsUp(after *log.State, e log.Entry) bool {
	switch e.Kind {
	case log.KindMove:
		return len(e.Tenants) > 0 && e.To > after.Rung(e.Tenants[0])
	case log.KindClose, log.KindFinish, log.KindCloseTenants, log.KindCommitTenants:
		return true
	default:
		return false
	}
}
