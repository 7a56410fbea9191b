package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

const logPrefix = "log/"

func logKey(seq int64) string { return fmt.Sprintf("%s%016d", logPrefix, seq) }

func logFrom(seq int64) row.Range {
	return row.Range{Start: logKey(seq), End: row.Prefix(logPrefix).End}
}

// head is the log as far as it has been read.
type head struct {
	state   *log.State
	version string // of the last entry's record, which tells this log from a recreated one
}

// State reads the log to its end, retrying transient errors. It fails with [ErrNoLog] before init,
// with [config.ErrInvalid] if the log belongs to another configuration, and with [ErrOldLog].
func (c *Control) State(ctx context.Context) (*log.State, error) {
	state, err := c.refresh(ctx, true)
	if err != nil {
		return nil, err
	}
	if err := c.admit(state); err != nil {
		return nil, err
	}
	return state, nil
}

// refresh costs one small read when nothing has been appended, however long the log is.
func (c *Control) refresh(ctx context.Context, retry bool) (*log.State, error) {
	h, expected := c.head.Load(), c.expected.Load()
	next, err := c.follow(ctx, h, retry)
	if err == nil && next.state.Seq > 0 {
		err = c.checkCurrent(ctx, next.state, expected)
	}
	if err := c.unreadable(err, err == nil && next.state.Seq == 0); err != nil {
		return nil, err
	}
	if h.state.Seq == 0 {
		logged := next.state.Identity
		if err := logged.Agree(c.identity.With(logged.Definition())); err != nil {
			return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
	}
	return c.advance(next), nil
}

// unreadable explains a read of the log that failed or found it empty. Otherwise it returns nil.
func (c *Control) unreadable(err error, empty bool) error {
	switch {
	case status.Code(err) == codes.NotFound || (err == nil && empty):
		return fmt.Errorf("%w in %s: check the name in the configuration, or run `%s`",
			ErrNoLog, c.table.Name, suggest.Init.Line(c.cfg))
	case err != nil:
		return fmt.Errorf("read the log in %s: %w", c.table.Name, err)
	}
	return nil
}

// advance remembers next unless a later head is known, and returns the later state.
func (c *Control) advance(next *head) *log.State {
	for {
		h := c.head.Load()
		if h.state.Seq >= next.state.Seq {
			return h.state
		}
		if c.head.CompareAndSwap(h, next) {
			return next.state
		}
	}
}

func (c *Control) follow(ctx context.Context, h *head, retry bool) (*head, error) {
	replaced := false
	if h.state.Seq > 0 {
		read := c.read(logFrom(h.state.Seq), versionOnly)
		read.Retry = retry
		var versions []string
		err := c.table.Each(ctx, read, func(r row.Row) error {
			versions = append(versions, recordOf(r).Version)
			return nil
		})
		switch {
		case err != nil:
			return nil, err
		case len(versions) == 0 || versions[0] != h.version:
			replaced = true
		case len(versions) == 1:
			return h, nil
		}
	}
	read := c.read(logFrom(h.state.Seq+1), nil)
	read.Retry = retry
	entries, version, err := c.entries(ctx, read)
	switch {
	case err == nil && replaced && !slices.ContainsFunc(entries, isRebuild):
		return nil, c.oldLog("it no longer holds the log that this process has been following")
	case err != nil || len(entries) == 0:
		return h, err
	}
	state, err := h.state.Apply(entries...)
	if errors.Is(err, log.ErrGap) {
		return nil, c.oldLog(err.Error())
	}
	return &head{state: state, version: version}, err
}

// entries reads entries, and the version of the last one's record.
func (c *Control) entries(ctx context.Context, read bt.Read) (entries []log.Entry, version string, err error) {
	err = c.table.Each(ctx, read, func(r row.Row) error {
		rec := recordOf(r)
		entry, err := log.DecodeEntry(rec.Value)
		if err != nil {
			return fmt.Errorf("%s: %w", rec.Key, err)
		}
		entries = append(entries, entry)
		version = rec.Version
		return nil
	})
	return entries, version, err
}

// History returns the whole log.
func (c *Control) History(ctx context.Context) ([]log.Entry, error) {
	entries, _, err := c.entries(ctx, c.read(logFrom(1), nil))
	if err != nil {
		return nil, fmt.Errorf("read the log in %s: %w", c.table.Name, err)
	}
	return entries, nil
}

// Append adds e as the entry that follows after, and returns the state at e. It fails with
// [ErrConflict] if another entry got there first, so whatever was checked against after holds for e.
func (c *Control) Append(ctx context.Context, after *log.State, e log.Entry) (*log.State, error) {
	if err := c.MayStepUp(); err != nil && stepsUp(after, e) {
		return nil, err
	}
	if err := c.mayAppend(after, e); err != nil {
		return nil, err
	}
	e.Seq = after.Seq + 1
	return c.write(ctx, after, e)
}

// write stores e under its own number, if that is free.
func (c *Control) write(ctx context.Context, after *log.State, e log.Entry) (*log.State, error) {
	e.Time = c.cfg.Now().UTC()
	e.Who = who()
	state, err := after.Apply(e)
	if err != nil {
		return nil, err
	}
	value, err := e.Encode()
	if err != nil {
		return nil, err
	}
	rec, err := c.Swap(ctx, Record{Key: logKey(e.Seq)}, value)
	if err == nil && after.Seq > 0 {
		err = c.confirmFollows(ctx, after)
	}
	if err != nil {
		return nil, err
	}
	c.advance(&head{state: state, version: rec.Version})
	return state, nil
}

// confirmFollows fails with [ErrConflict] if the table no longer holds the last entry of after. The next number
// was then free only because the log has been lost, and what was written there is in no log that anyone follows.
func (c *Control) confirmFollows(ctx context.Context, after *log.State) error {
	at, err := c.timeOf(ctx, after.Seq)
	if err == nil && !at.Equal(after.At) {
		return ErrConflict
	}
	return err
}

// timeOf returns the time of an entry, or zero if the table lacks it.
func (c *Control) timeOf(ctx context.Context, seq int64) (time.Time, error) {
	entries, _, err := c.entries(ctx, c.read(row.Point(logKey(seq)), nil))
	if err != nil || len(entries) == 0 {
		return time.Time{}, err
	}
	return entries[0].Time, nil
}

// Update reads the log, asks decide for the next entry and appends it, starting again after a
// conflict. If decide returns no entry, Update returns the state that it was shown.
func (c *Control) Update(ctx context.Context, decide func(*log.State) (*log.Entry, error)) (*log.State, error) {
	for {
		state, err := c.State(ctx)
		if err != nil {
			return nil, err
		}
		entry, err := decide(state)
		if err != nil || entry == nil {
			return state, err
		}
		state, err = c.Append(ctx, state, *entry)
		if !errors.Is(err, ErrConflict) {
			return state, err
		}
	}
}
