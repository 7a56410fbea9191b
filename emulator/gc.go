package emulator

import (
	"maps"
	"slices"
	"time"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
)

// Collect applies the garbage-collection rules of every table now. Nothing is
// collected otherwise: the service may take a week, so code must cope with
// cells that have expired.
func (s *Server) Collect() {
	s.db.mu.RLock()
	tables := slices.Collect(maps.Values(s.db.tables))
	s.db.mu.RUnlock()
	now := time.Now().UnixMicro()
	for _, t := range tables {
		// It fails only for a table that was deleted meanwhile.
		_ = t.update(func() error {
			return t.eachCopy(func(stored *table) error { return stored.collect(now) })
		})
	}
}

func (t *table) collect(now int64) error {
	live := keepCells(func(c cell, version int) bool {
		return !expired(t.schema.ColumnFamilies[c.family].GetGcRule(), version, now-c.timestamp)
	})
	for _, key := range t.keysWithPrefix(nil, -1) {
		r, err := t.load(key)
		if err != nil {
			return err
		}
		if kept := live.apply(r); len(kept) < len(r.cells) {
			if err := t.replace(row{key: key, cells: kept}); err != nil {
				return err
			}
		}
	}
	return nil
}

// expired reports whether rule removes a cell, given its place in its column
// and its age in microseconds.
func expired(rule *adminpb.GcRule, version int, age int64) bool {
	switch rule := rule.GetRule().(type) {
	case *adminpb.GcRule_MaxNumVersions:
		return version >= int(rule.MaxNumVersions)
	case *adminpb.GcRule_MaxAge:
		return age > rule.MaxAge.AsDuration().Microseconds()
	case *adminpb.GcRule_Union_:
		return slices.ContainsFunc(rule.Union.GetRules(), func(r *adminpb.GcRule) bool { return expired(r, version, age) })
	case *adminpb.GcRule_Intersection_:
		rules := rule.Intersection.GetRules()
		return len(rules) > 0 && !slices.ContainsFunc(rules, func(r *adminpb.GcRule) bool {
			return !expired(r, version, age)
		})
	}
	return false
}

func checkGCRule(rule *adminpb.GcRule) error {
	switch kind := rule.GetRule().(type) {
	case *adminpb.GcRule_MaxNumVersions:
		if kind.MaxNumVersions <= 0 {
			return invalid("a GC rule's max_num_versions must be positive")
		}
	case *adminpb.GcRule_MaxAge:
		if kind.MaxAge.AsDuration() < time.Millisecond {
			return invalid("a GC rule's max_age must be at least one millisecond")
		}
	}
	for _, part := range slices.Concat(rule.GetUnion().GetRules(), rule.GetIntersection().GetRules()) {
		if err := checkGCRule(part); err != nil {
			return err
		}
	}
	return nil
}
