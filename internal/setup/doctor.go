package setup

import (
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
)

func passed(name, format string, args ...any) status.Check {
	return status.Check{Name: name, Status: status.CheckOK, Detail: fmt.Sprintf(format, args...)}
}

func warned(name, format string, args ...any) status.Check {
	return status.Check{Name: name, Status: status.CheckWarning, Detail: fmt.Sprintf(format, args...)}
}

func failed(name, format string, args ...any) status.Check {
	return status.Check{Name: name, Status: status.CheckFailed, Detail: fmt.Sprintf(format, args...)}
}

func skipped(name, format string, args ...any) status.Check {
	return status.Check{Name: name, Status: status.CheckSkipped, Detail: fmt.Sprintf(format, args...)}
}

// Examine runs every check that the gate before replicate asks for.
func (mgr *Manager) Examine(ctx context.Context) []status.Check {
	lt, err := mgr.readTables(ctx)
	if err != nil {
		return []status.Check{failed("tables", "%v", err)}
	}
	checks := []status.Check{lt.checkDrift(), lt.checkClaim(ctx), lt.checkRows(ctx), lt.checkRanges(ctx)}
	checks = append(checks, lt.examineProfiles(ctx), lt.checkBypasses(ctx), lt.checkParity(ctx))
	checks = append(checks, lt.checkRename()...)
	if lt.origin != nil {
		checks = append(checks, lt.checkOrigin(ctx))
	}
	if lt.state != nil {
		checks = append(checks, lt.checkClocks(ctx))
	}
	return append(checks, lt.checkTimings()...)
}

func (lt *liveTables) checkDrift() status.Check {
	if drift := lt.drift(); drift != nil {
		return failed("tables", "%s; next: %s", drift.Reason, drift.Next)
	}
	return passed("tables", "the source, target, control and journal tables agree with the configuration")
}

// checkRows takes rows from all over the source through the layout and back.
func (lt *liveTables) checkRows(ctx context.Context) status.Check {
	const name, places, perPlace = "rows", 20, 25
	samples, err := bt.Retry(ctx, 6*lt.cfg.LiveTiming().WriteTimeout, lt.m.Tables.Source.Samples)
	if err != nil {
		return failed(name, "cannot sample the source: %v", err)
	}
	var fit int
	var unfit []string
	var broken, unread error
	rest := row.Range{}
	for _, sample := range append([]bt.Sample{{}}, tables.Spread(samples, places)...) {
		rest.Start = max(rest.Start, sample.Key)
		read := bt.Read{Ranges: []row.Range{rest}, ReadOptions: lt.m.Tables.Patient()}
		n := 0
		read.Page = perPlace
		err := lt.m.Tables.Source.Each(ctx, read, func(r row.Row) error {
			rest = row.After(r.Key, false)
			if meta.IsOnlyMarker(r) {
				return nil
			}
			if _, fits := lt.m.Mapper.Tenants.Of(r.Key); fits && broken == nil {
				fit++
				broken = lt.roundTrip(r)
			} else if !fits && !lt.m.Mapper.Rules.Key(r.Key) {
				unfit = append(unfit, r.Key)
			}
			n++
			if n == perPlace {
				return bt.ErrStop
			}
			return nil
		})
		if err != nil && n < perPlace {
			unread = err
		}
	}
	switch {
	case broken != nil:
		return failed(name, "%v", broken)
	case len(unfit) > 0 && fit == 0:
		return failed(name, "none of %d sampled keys fits the template %q, for instance %q",
			len(unfit), lt.cfg.KeyText(), unfit[0])
	case unread != nil:
		return warned(name, "some rows could not be read: %v", unread)
	case len(unfit) > 0:
		return warned(name, "%d of %d sampled keys do not fit the template and will stay in the source, for instance %q",
			len(unfit), fit+len(unfit), unfit[0])
	}
	return passed(name, "%d sampled rows fit the key template and survive the layout", fit)
}

func (lt *liveTables) roundTrip(r row.Row) error {
	r.Cells = lt.m.Mapper.Rules.Keep(nil, r)
	if len(r.Cells) == 0 {
		return nil
	}
	slot, err := lt.m.Mapper.Layout.Locate(r.Key)
	if err == nil {
		_, err = lt.m.Mapper.Layout.EncodeChecked(nil, slot, r)
	}
	if err != nil {
		return fmt.Errorf("the layout cannot carry row %q: %w", r.Key, err)
	}
	return nil
}

func (lt *liveTables) checkClocks(ctx context.Context) status.Check {
	const name = "clocks"
	var before time.Time
	server, err := bt.Retry(ctx, lt.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) (time.Time, error) {
		before = lt.cfg.Now()
		return lt.control.Clock(ctx)
	})
	if err != nil {
		return failed(name, "a single-row transaction on the control table failed: %v", err)
	}
	members, err := lt.control.Members(ctx)
	if err != nil {
		return failed(name, "%v", err)
	}
	now, grace := lt.cfg.Now(), lt.cfg.LiveTiming().Grace
	if skew := max(server.Sub(now), before.Sub(server)-time.Millisecond); skew > grace {
		return failed(name, "this machine's clock is %v from Bigtable's, and timing.grace is %v",
			skew.Round(time.Millisecond), grace)
	}
	for _, m := range members {
		if ahead := m.Seen.Sub(now); ahead > grace {
			return failed(name, "the clock of member %s is %v ahead, and timing.grace is %v",
				m.ID, ahead.Round(time.Millisecond), grace)
		}
	}
	return passed(name, "this machine's clock is within timing.grace of Bigtable's, and no member's is further ahead")
}
