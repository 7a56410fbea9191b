package cutover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// These gates rest on what the log and the journal record.

var holdGate = gate{
	name: "hold",
	open: func(_ *facts, s *subject) bool { return !s.Held && !s.Skipped },
	words: func(_ *facts, s *subject) (string, string, string) {
		switch note := text.Show(cmp.Or(s.Note, "unexplained")); {
		case s.Skipped:
			return "skipped (" + note + ")", "a tenant that is not skipped", text.Command("unskip", s.names)
		case s.Held:
			return "held (" + note + ")", "no hold", text.Command("release", s.names)
		}
		return "not held", "no hold", ""
	},
}

var doctorGate = gate{
	name: "doctor",
	open: func(f *facts, _ *subject) bool { return len(f.doctor) == 0 },
	words: func(f *facts, _ *subject) (string, string, string) {
		figure := "all checks pass"
		if !f.checked {
			figure = "checked on advance"
		} else if len(f.doctor) > 0 {
			figure = fmt.Sprintf("check %s fails (%s)", f.doctor[0].Name, f.doctor[0].Detail)
		}
		return figure, "all checks to pass", "migratectl doctor"
	},
}

func either(ok bool, yes, no string) string {
	if ok {
		return yes
	}
	return no
}

var backfillGate = gate{
	name: "backfill",
	open: func(_ *facts, s *subject) bool { return s.Backfilled },
	words: func(_ *facts, s *subject) (string, string, string) {
		return either(s.Backfilled, "complete", "not complete"), "a complete backfill", text.Command("backfill", s.names)
	},
}

var sweepGate = gate{
	name: "sweep",
	open: func(_ *facts, s *subject) bool { return s.Swept },
	words: func(_ *facts, s *subject) (string, string, string) {
		return sweepFigure(s), "a proven sweep", text.Command("verify", s.names)
	},
}

func sweepFigure(s *subject) string {
	switch {
	case s.Swept:
		return "proven"
	case s.SchemaChanged:
		return "not proven since the families or clusters changed"
	}
	return "not proven"
}

// soakBeforeSweep is how much of the final soak must precede the final sweep.
func (f *facts) soakBeforeSweep() time.Duration {
	if slices.Contains(f.overrides, GateSoak) {
		return 0
	}
	return f.cfg.Gates.FinalSoak
}

var finalSweepGate = gate{
	name: "sweep",
	open: func(f *facts, s *subject) bool { return s.SweptAfterSoak(f.soakBeforeSweep(), f.now) },
	words: func(f *facts, s *subject) (string, string, string) {
		figure := "proven after the final soak"
		switch {
		case !s.Swept:
			figure = sweepFigure(s)
		case !s.SweptAtSwitch:
			figure = "not proven since the final soak began"
		case !s.SweptAfterSoak(0, f.now):
			figure = "last proven more than a day ago"
		case !s.SweptAfterSoak(f.soakBeforeSweep(), f.now):
			figure = "proven before the final soak had ended"
		}
		const threshold = "a sweep that began after the final soak, found no difference and ended within a day"
		return figure, threshold, text.Command("verify", s.names)
	},
}

var journalGate = gate{
	name: "journal",
	open: func(_ *facts, s *subject) bool { return s.journal == 0 },
	words: func(_ *facts, s *subject) (string, string, string) {
		return fmt.Sprintf("%d rows await repair", s.journal), "0",
			"once the target is healthy, " + text.Command("advance", s.names, "--to switch-read")
	},
}
