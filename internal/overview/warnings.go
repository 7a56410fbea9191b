package overview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func exclusions(r *Readings, s *status.Migration) *status.Exclusions {
	if r.State.Identity.Exclude == "" {
		return nil
	}
	rules, table := r.Config.Exclude, r.Evidence.Table()
	e := &status.Exclusions{
		Families: rules.Families, Columns: rules.Columns, Keys: rules.Keys, Before: rules.Before,
		ReadBy:    tenantsWhere(s, func(t *status.Tenant) bool { return t.ExcludedReads > 0 }),
		WrittenBy: tenantsWhere(s, func(t *status.Tenant) bool { return t.ExcludedWrites > 0 }),
	}
	if table.ExcludedReads+s.Everyone.ExcludedReads > 0 && !slices.Contains(e.ReadBy, tenants.Everyone) {
		e.ReadBy = append(e.ReadBy, tenants.Everyone)
	}
	if table.ExcludedWrites+s.Everyone.ExcludedWrites > 0 && !slices.Contains(e.WrittenBy, tenants.Everyone) {
		e.WrittenBy = append(e.WrittenBy, tenants.Everyone)
	}
	for _, j := range s.Jobs {
		if j.Kind == jobs.Backfill && j.State != string(job.Void) {
			e.Rows += j.Counts.Excluded
			e.Cells += j.Counts.ExcludedCells
			e.Bytes += j.Counts.ExcludedBytes
		}
	}
	return e
}

func tenantsWhere(s *status.Migration, test func(*status.Tenant) bool) []string {
	names := []string{}
	for i := range s.Tenants {
		// What a follower shows is everyone's, and '*' stands for it.
		if t := &s.Tenants[i]; test(t) && !t.FollowsEveryone {
			names = append(names, s.Tenants[i].ID)
		}
	}
	return names
}

func proxiesThatAre(s *status.Migration, health status.Health) (ids []string) {
	for _, m := range s.Members {
		if m.Health == health && m.Role == tenants.Proxy {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func stuckKeys(s *status.Migration) (keys []string) {
	rows := slices.Clone(s.Everyone.Stuck)
	for i := range s.Tenants {
		rows = append(rows, s.Tenants[i].Stuck...)
	}
	for _, r := range rows {
		keys = append(keys, r.Key)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func hotKeys(s *status.Migration) (keys []string) {
	for _, t := range append([]status.Tenant{s.Everyone}, s.Tenants...) {
		if t.HotRow != "" && !s.Finished {
			keys = append(keys, t.HotRow)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func warnings(r *Readings, s *status.Migration, unchecked error) []string {
	found := []string{}
	warn := func(when bool, format string, args ...any) {
		if when {
			found = append(found, fmt.Sprintf(format, args...))
		}
	}
	about := func(names []string, format string) { warn(len(names) > 0, format, text.Some(names)) }

	if r.State.Stopped() {
		stopped := control.Stopped(r.Config, r.State)
		warn(true, "%s; next: %s", stopped.Reason, stopped.Next)
	} else if r.Drift != nil {
		warn(true, "the tables have drifted from the log: %s; next: %s", r.Drift.Reason, r.Drift.Next)
	}
	warn(unchecked != nil, "the tables could not be checked for drift: %v", unchecked)
	if r.State.FailoverSeq > 0 {
		unproven := pick.Where(r.State, pick.All(r.State), func(t log.Standing) bool {
			return t.SchemaChanged && t.VoidSeq == r.State.FailoverSeq
		})
		about(unproven, "a table was reached in another cluster, and these tenants have not been proven since: %s")
	}
	failing := pick.Where(r.State, pick.All(r.State), func(t log.Standing) bool {
		return t.Rung == tenants.RungStopWrite && t.StoppedByGuard()
	})
	if len(failing) > 0 {
		warn(true, "errors at stop-write have halted the rollout (%s); mend the cause, then %s",
			strings.TrimPrefix(r.State.Of(failing[0]).Note, log.GuardNote), suggest.Release.For(r.Config, failing))
	}
	warn(len(r.Unguarded) > 0, "no guard is watching these tenants at switch-read: %s; run %s",
		text.Some(r.Unguarded), suggest.Guard.Line(r.Config))
	about(stuckKeys(s), "rows that cannot be copied to the target, to be mended or deleted: %s")
	about(hotKeys(s), "rows that take over 100 writes a second, some of which may fail from stop-write on, "+
		"when this layout rewrites a row for each: %s")
	if r.State.Protocol < log.Protocol && !s.Finished {
		old := fleet.OfEarlierRelease(r.Members)
		about(old, "members of an earlier release, which hold up the upgrade: %s")
		warn(len(old) == 0,
			"every member runs this release: run %s, to switch on what it adds",
			suggest.Init.Line(r.Config))
	}
	about(proxiesThatAre(s, status.Silent), "proxies that are dead or cut off from the control table: %s")
	about(proxiesThatAre(s, status.Outdated), "proxies with an earlier file or layout, to be replaced: %s")
	warn(s.Journal.Error != "", "the journal cannot be read: %s", s.Journal.Error)
	if e := s.Exclusions; e != nil {
		about(e.ReadBy, "the application still reads data that is left out, for %s")
		about(e.WrittenBy, "the application still writes data that is left out, for %s")
	}
	stray := r.Evidence.Table().Stray
	warn(stray.Seq > 0 && !s.Finished,
		"the application has written keys that fit no tenant and stay in the source, such as %s",
		text.Show(string(stray.What)))
	closing := pick.Where(r.State, r.State.Named(), log.Standing.Closing)
	warn(len(closing) > 0, "finish has begun and not ended for %s; if it is not running, run %s",
		text.Some(closing), suggest.Finish.For(r.Config, closing))
	warn(r.State.CloseSeq > 0 && !s.Finished,
		"finish has begun and not ended; if it is not running, run %s again", suggest.Finish.Line(r.Config))
	return found
}
