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

func found(name string, outcome status.Outcome, format string, args ...any) status.Check {
	return status.Check{Name: name, Status: outcome, Detail: fmt.Sprintf(format, args...)}
}

// Examine runs every check that the gate before replicate asks for.
func (mgr *Manager) Examine(ctx context.Context) []status.Check {
	lt, err := mgr.readTables(ctx)
	if err != nil {
		return []status.Check{found("tables", status.CheckFailed, "%v", err)}
	}
	checks := []status.Check{lt.checkDrift(), lt.checkClaim(ctx), lt.checkRows(ctx), lt.checkRanges()}
	checks = append(checks, lt.examineProfiles(ctx), lt.checkBypasses(ctx), lt.checkParity(ctx))
	if lt.state != nil {
		checks = append(checks, lt.checkClocks(ctx))
	}
	return checks
}

func (lt *liveTables) checkDrift() status.Check {
	if drift := lt.drift(); drift != nil {
		return found("tables", status.CheckFailed, "%s; next: %s", drift.Reason, drift.Next)
	}
	return found("tables", status.CheckOK, "the source, target, control and journal tables agree with the configuration")
}

// checkRows takes rows from all over the source through the layout and back.
func (lt *liveTables) checkRows(ctx context.Context) status.Check {
	const name, places, perPlace = "rows", 20, 25
	samples, err := bt.Retry(ctx, 6*lt.cfg.Timing.WriteTimeout, lt.m.Tables.Source.Samples)
	if err != nil {
		return found(name, status.CheckFailed, "cannot sample the source: %v", err)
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
		return found(name, status.CheckFailed, "%v", broken)
	case len(unfit) > 0 && fit == 0:
		return found(name, status.CheckFailed, "none of %d sampled keys fits the template %q, for instance %q", len(unfit), lt.cfg.Key, unfit[0])
	case unread != nil:
		return found(name, status.CheckWarning, "some rows could not be read: %v", unread)
	case len(unfit) > 0:
		return found(name, status.CheckWarning, "%d of %d sampled keys do not fit the template and will stay in the source, for instance %q", len(unfit), fit+len(unfit), unfit[0])
	}
	return found(name, status.CheckOK, "%d sampled rows fit the key template and survive the layout", fit)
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

func (lt *liveTables) checkRanges() status.Check {
	if _, err := lt.m.Mapper.Layout.Cover(row.Range{}); err != nil {
		return found("ranges", status.CheckWarning, "not every range can be read from the target, and one that the application asks for shuts the gate: %v", err)
	}
	return found("ranges", status.CheckOK, "the layout can serve any range")
}

func (lt *liveTables) checkClocks(ctx context.Context) status.Check {
	const name = "clocks"
	var before time.Time
	server, err := bt.Retry(ctx, lt.cfg.Timing.WriteTimeout, func(ctx context.Context) (time.Time, error) {
		before = lt.cfg.Now()
		return lt.control.Clock(ctx)
	})
	if err != nil {
		return found(name, status.CheckFailed, "a single-row transaction on the control table failed: %v", err)
	}
	members, err := lt.control.Members(ctx)
	if err != nil {
		return found(name, status.CheckFailed, "%v", err)
	}
	now, grace := lt.cfg.Now(), lt.cfg.Timing.Grace
	if skew := max(server.Sub(now), before.Sub(server)-time.Millisecond); skew > grace {
		return found(name, status.CheckFailed, "this machine's clock is %v from Bigtable's, and timing.grace is %v", skew.Round(time.Millisecond), grace)
	}
	for _, m := range members {
		if ahead := m.Seen.Sub(now); ahead > grace {
			return found(name, status.CheckFailed, "the clock of member %s is %v ahead, and timing.grace is %v", m.ID, ahead.Round(time.Millisecond), grace)
		}
	}
	return found(name, status.CheckOK, "this machine's clock is within timing.grace of Bigtable's, and no member's is further ahead")
}
