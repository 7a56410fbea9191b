package eval

import (
	"bytes"
	"time"

	"github.com/btmigrate/btmigrate/row"
)

// Collect returns the cells that the garbage-collection rules of s keep at the time now. If that
// is all of them it returns cells itself; otherwise it appends them to dst, which may be cells[:0].
// A family that s does not know keeps everything.
func Collect(dst, cells []row.Cell, s row.Schema, now time.Time) []row.Cell {
	var (
		micros    = now.UnixMicro()
		family    string
		qualifier []byte
		rule      *row.GCRule // of family; nil if it keeps everything
		newer     int         // cells of the same column before this one
		dropped   bool
	)
	for i := range cells {
		c := &cells[i]
		switch {
		case i == 0 || c.Family != family:
			family = c.Family
			qualifier = c.Qualifier
			newer = 0
			rule = nil
			if f := s.Family(family); f != nil && !f.GC.IsZero() {
				rule = &f.GC
			}
		case rule == nil:
		case bytes.Equal(c.Qualifier, qualifier):
			newer++
		default:
			qualifier = c.Qualifier
			newer = 0
		}
		switch drop := rule != nil && collects(rule, newer, c.Timestamp, micros); {
		case drop && !dropped:
			dst = append(dst, cells[:i]...)
			dropped = true
		case !drop && dropped:
			dst = append(dst, *c)
		}
	}
	if !dropped {
		return cells
	}
	return dst
}

func collects(rule *row.GCRule, newer int, timestamp, now int64) bool {
	switch {
	case rule.MaxVersions > 0:
		return newer >= rule.MaxVersions
	case rule.MaxAge > 0:
		return timestamp < now-rule.MaxAge.Microseconds()
	}
	for i := range rule.Union {
		if collects(&rule.Union[i], newer, timestamp, now) {
			return true
		}
	}
	for i := range rule.Intersection {
		if !collects(&rule.Intersection[i], newer, timestamp, now) {
			return false
		}
	}
	return len(rule.Intersection) > 0
}
