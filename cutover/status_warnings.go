package cutover

import (
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/tenants"
)

// Exclusions is what a migration leaves out, and who still uses it.
type Exclusions struct {
	Families []string  `json:"families,omitempty"`
	Columns  []string  `json:"columns,omitempty"`
	Keys     []string  `json:"keys,omitempty"`
	Before   time.Time `json:"before,omitzero"`
	// Rows, Cells and Bytes are what the backfills on record have left out. Rows counts whole rows.
	Rows  int64 `json:"rows"`
	Cells int64 `json:"cells"`
	Bytes int64 `json:"bytes"`
	// ReadBy and WrittenBy list the tenants whose requests have touched it. [tenants.Everyone] also
	// stands for requests that concern no one tenant.
	ReadBy    []string `json:"read_by"`
	WrittenBy []string `json:"written_by"`
}

func exclusions(f *facts, s *Status) *Exclusions {
	if f.state.Identity.Exclude == "" {
		return nil
	}
	rules, table := f.cfg.Exclude, f.evidence.Table()
	e := &Exclusions{
		Families: rules.Families, Columns: rules.Columns, Keys: rules.Keys, Before: rules.Before,
		ReadBy:    s.where(func(t *TenantStatus) bool { return t.ExcludedReads > 0 }),
		WrittenBy: s.where(func(t *TenantStatus) bool { return t.ExcludedWrites > 0 }),
	}
	if table.ExcludedReads+s.Everyone.ExcludedReads > 0 && !slices.Contains(e.ReadBy, tenants.Everyone) {
		e.ReadBy = append(e.ReadBy, tenants.Everyone)
	}
	if table.ExcludedWrites+s.Everyone.ExcludedWrites > 0 && !slices.Contains(e.WrittenBy, tenants.Everyone) {
		e.WrittenBy = append(e.WrittenBy, tenants.Everyone)
	}
	for _, j := range s.Jobs {
		if j.Kind == string(job.Backfill) && j.State != string(job.Void) {
			e.Rows += j.Counts.Excluded
			e.Cells += j.Counts.ExcludedCells
			e.Bytes += j.Counts.ExcludedBytes
		}
	}
	return e
}

func (s *Status) where(test func(*TenantStatus) bool) []string {
	names := []string{}
	for i := range s.Tenants {
		if test(&s.Tenants[i]) {
			names = append(names, s.Tenants[i].ID)
		}
	}
	return names
}

func (s *Status) membersThatAre(health Health) (ids []string) {
	for _, m := range s.Members {
		if m.Health == health && m.Role == tenants.Proxy {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func (s *Status) stuckKeys() (keys []string) {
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

func warnings(f *facts, s *Status, unchecked error) []string {
	found := []string{}
	warn := func(when bool, format string, args ...any) {
		if when {
			found = append(found, fmt.Sprintf(format, args...))
		}
	}
	about := func(names []string, format string) { warn(len(names) > 0, format, text.Some(names)) }

	if f.drift != nil {
		warn(true, "the tables have drifted from the log: %s; next: %s", f.drift.Reason, f.drift.Next)
	}
	warn(unchecked != nil, "the tables could not be checked for drift: %v", unchecked)
	if f.state.FailoverSeq > 0 {
		unproven := those(f.state, everybody(f.state), func(t log.Standing) bool { return t.SchemaChanged && t.VoidSeq == f.state.FailoverSeq })
		about(unproven, "a table was reached in another cluster, and these tenants have not been proven since: %s")
	}
	about(s.stuckKeys(), "rows that cannot be copied to the target, to be mended or deleted: %s")
	if f.state.Protocol < log.Protocol && !s.Finished {
		old := earlier(f.members)
		about(old, "members of an earlier release, which finish waits for: %s")
		warn(len(old) == 0, "every member runs this release: run migratectl init, so that the control table can be rebuilt if it is lost")
	}
	about(s.membersThatAre(MemberSilent), "proxies that are dead or cut off from the control table: %s")
	about(s.membersThatAre(MemberOutdated), "proxies with another version of the layout, to be replaced: %s")
	warn(s.Journal.Error != "", "the journal cannot be read: %s", s.Journal.Error)
	if e := s.Exclusions; e != nil {
		about(e.ReadBy, "the application still reads data that is left out, for %s")
		about(e.WrittenBy, "the application still writes data that is left out, for %s")
	}
	stray := f.evidence.Table().Stray
	warn(stray.Seq > 0 && !s.Finished, "the application has written keys that fit no tenant and stay in the source, such as %s", text.Show(string(stray.What)))
	warn(f.state.CloseSeq > 0 && !s.Finished, "finish has begun and not ended; if it is not running, run migratectl finish again")
	return found
}
