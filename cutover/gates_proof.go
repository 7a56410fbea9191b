package cutover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/tenants"
)

// These gates rest on what the log and the journal record.

var holdGate = gate{
	name: tenants.GateHold,
	open: func(_ *gateInputs, t *overview.Tenant) bool { return !t.Held && !t.Skipped },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		switch note := text.Show(cmp.Or(t.Note, "unexplained")); {
		case t.Skipped:
			return "skipped (" + note + ")", "a tenant that is not skipped", suggest.Unskip.For(in.Config, t.Names)
		case t.Held:
			return "held (" + note + ")", "no hold", suggest.Release.For(in.Config, t.Names)
		}
		return "not held", "no hold", ""
	},
}

var doctorGate = gate{
	name: tenants.GateDoctor,
	open: func(in *gateInputs, _ *overview.Tenant) bool { return len(in.doctor) == 0 },
	words: func(in *gateInputs, _ *overview.Tenant) (string, string, string) {
		figure := "all checks pass"
		if !in.checked {
			figure = "checked on advance"
		} else if len(in.doctor) > 0 {
			figure = fmt.Sprintf("check %s fails (%s)", in.doctor[0].Name, in.doctor[0].Detail)
		}
		return figure, "all checks to pass", suggest.Doctor.Line(in.Config)
	},
}

func either(ok bool, yes, no string) string {
	if ok {
		return yes
	}
	return no
}

var backfillGate = gate{
	name: tenants.GateBackfill,
	open: func(_ *gateInputs, t *overview.Tenant) bool { return t.Backfilled },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		return either(t.Backfilled, "complete", "not complete"), "a complete backfill",
			suggest.Backfill.For(in.Config, t.Names)
	},
}

var sweepGate = gate{
	name: tenants.GateSweep,
	open: func(_ *gateInputs, t *overview.Tenant) bool { return t.Swept },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		return sweepFigure(t), "a proven sweep", suggest.Verify.For(in.Config, t.Names)
	},
}

func sweepFigure(t *overview.Tenant) string {
	switch {
	case t.Swept:
		return "proven"
	case t.SchemaChanged:
		return "not proven since the families or clusters changed"
	}
	return "not proven"
}

// soakBeforeSweep is how much of the final soak must precede the final sweep.
func (in *gateInputs) soakBeforeSweep() time.Duration {
	if slices.Contains(in.overrides, GateSoak) {
		return 0
	}
	return in.Config.Gates.FinalSoak
}

var finalSweepGate = gate{
	name: tenants.GateSweep,
	open: func(in *gateInputs, t *overview.Tenant) bool { return t.SweptAfterSoak(in.soakBeforeSweep(), in.Now) },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		figure := "proven after the final soak"
		switch {
		case !t.Swept:
			figure = sweepFigure(t)
		case !t.SweptAtSwitch:
			figure = "not proven since the final soak began"
		case !t.SweptAfterSoak(0, in.Now):
			figure = "last proven more than a day ago"
		case !t.SweptAfterSoak(in.soakBeforeSweep(), in.Now):
			figure = "proven before the final soak had ended"
		}
		const threshold = "a sweep that began after the final soak, found no difference and ended within a day"
		return figure, threshold, suggest.Verify.For(in.Config, t.Names)
	},
}

var journalGate = gate{
	name: tenants.GateJournal,
	open: func(_ *gateInputs, t *overview.Tenant) bool { return t.JournalRows == 0 },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		to := "--to switch-read"
		if t.Rung >= tenants.RungSwitchRead {
			to = "--to stop-write"
		}
		return fmt.Sprintf("%d rows await repair", t.JournalRows), "0",
			"once the target is healthy, " + suggest.Advance.For(in.Config, t.Names, to)
	},
}
