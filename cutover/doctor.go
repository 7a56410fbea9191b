package cutover

import (
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
)

// CheckStatus is the outcome of a [Check].
type CheckStatus string

// The outcomes. Only Failed keeps tenants from entering replicate.
const (
	OK      CheckStatus = "ok"
	Warning CheckStatus = "warning"
	Failed  CheckStatus = "failed"
	Skipped CheckStatus = "skipped"
)

// Check is one of [Doctor]'s findings.
type Check struct {
	Name   string      `json:"name"`
	Status CheckStatus `json:"status"`
	Detail string      `json:"detail"`
}

func found(name string, status CheckStatus, format string, args ...any) Check {
	return Check{Name: name, Status: status, Detail: fmt.Sprintf(format, args...)}
}

// Doctor checks the configuration, and the assumptions that can be checked, against the real tables.
// It can run before [Init]. It changes nothing but a scratch cell of the control table.
func Doctor(ctx context.Context, cfg config.Config) ([]Check, error) {
	d, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return append(d.examine(ctx), checkSizes(ctx, d.cfg)), ctx.Err()
}

func (d *Driver) examine(ctx context.Context) []Check {
	s, err := d.survey(ctx)
	if err != nil {
		return []Check{found("tables", Failed, "%v", err)}
	}
	checks := []Check{s.checkDrift(), s.checkClaim(ctx), s.checkRows(ctx), s.checkRanges()}
	checks = append(checks, s.examineProfiles(ctx), s.checkBypasses(ctx), s.checkParity(ctx))
	if s.state != nil {
		checks = append(checks, s.checkClocks(ctx))
	}
	return checks
}

func (s *site) checkDrift() Check {
	if drift := s.drift(); drift != nil {
		return found("tables", Failed, "%s; next: %s", drift.Reason, drift.Next)
	}
	return found("tables", OK, "the source, target, control and journal tables agree with the configuration")
}

// checkRows takes rows from all over the source through the layout and back.
func (s *site) checkRows(ctx context.Context) Check {
	const name, places, perPlace = "rows", 20, 25
	samples, err := bt.Retry(ctx, 6*s.cfg.Timing.WriteTimeout, s.m.Tables.Source.Samples)
	if err != nil {
		return found(name, Failed, "cannot sample the source: %v", err)
	}
	var fit int
	var unfit []string
	var broken, unread error
	rest := row.Range{}
	for _, sample := range append([]bt.Sample{{}}, tables.Spread(samples, places)...) {
		rest.Start = max(rest.Start, sample.Key)
		read := bt.Read{Ranges: []row.Range{rest}, ReadOptions: s.m.Tables.Patient()}
		n := 0
		read.Page = perPlace
		err := s.m.Tables.Source.Each(ctx, read, func(r row.Row) error {
			rest = row.After(r.Key, false)
			if meta.IsOnlyMarker(r) {
				return nil
			}
			if _, fits := s.m.Mapper.Tenants.Of(r.Key); fits && broken == nil {
				fit++
				broken = s.roundTrip(r)
			} else if !fits && !s.m.Mapper.Rules.Key(r.Key) {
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
		return found(name, Failed, "%v", broken)
	case len(unfit) > 0 && fit == 0:
		return found(name, Failed, "none of %d sampled keys fits the template %q, for instance %q", len(unfit), s.cfg.Key, unfit[0])
	case unread != nil:
		return found(name, Warning, "some rows could not be read: %v", unread)
	case len(unfit) > 0:
		return found(name, Warning, "%d of %d sampled keys do not fit the template and will stay in the source, for instance %q", len(unfit), fit+len(unfit), unfit[0])
	}
	return found(name, OK, "%d sampled rows fit the key template and survive the layout", fit)
}

func (s *site) roundTrip(r row.Row) error {
	r.Cells = s.m.Mapper.Rules.Keep(nil, r)
	if len(r.Cells) == 0 {
		return nil
	}
	slot, err := s.m.Mapper.Layout.Locate(r.Key)
	if err == nil {
		_, err = s.m.Mapper.Layout.EncodeChecked(nil, slot, r)
	}
	if err != nil {
		return fmt.Errorf("the layout cannot carry row %q: %w", r.Key, err)
	}
	return nil
}

func (s *site) checkRanges() Check {
	if _, err := s.m.Mapper.Layout.Cover(row.Range{}); err != nil {
		return found("ranges", Warning, "not every range can be read from the target, and one that the application asks for shuts the gate: %v", err)
	}
	return found("ranges", OK, "the layout can serve any range")
}

func (s *site) checkClocks(ctx context.Context) Check {
	const name = "clocks"
	var before time.Time
	server, err := bt.Retry(ctx, s.cfg.Timing.WriteTimeout, func(ctx context.Context) (time.Time, error) {
		before = s.cfg.Now()
		return s.control.Clock(ctx)
	})
	if err != nil {
		return found(name, Failed, "a single-row transaction on the control table failed: %v", err)
	}
	members, err := s.control.Members(ctx)
	if err != nil {
		return found(name, Failed, "%v", err)
	}
	now, grace := s.cfg.Now(), s.cfg.Timing.Grace
	if skew := max(server.Sub(now), before.Sub(server)-time.Millisecond); skew > grace {
		return found(name, Failed, "this machine's clock is %v from Bigtable's, and timing.grace is %v", skew.Round(time.Millisecond), grace)
	}
	for _, m := range members {
		if ahead := m.Seen.Sub(now); ahead > grace {
			return found(name, Failed, "the clock of member %s is %v ahead, and timing.grace is %v", m.ID, ahead.Round(time.Millisecond), grace)
		}
	}
	return found(name, OK, "this machine's clock is within timing.grace of Bigtable's, and no member's is further ahead")
}
