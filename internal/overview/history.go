package overview

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// History returns the events that concerned any of names, or all events if there are no names.
func (o *Observer) History(ctx context.Context, names []string) ([]tenants.Event, error) {
	entries, err := o.entries(ctx, names)
	if err != nil {
		return nil, err
	}
	events := make([]tenants.Event, len(entries))
	for i, e := range entries {
		events[i] = tenants.Event{
			Seq: e.Seq, Time: e.Time, Who: e.Who, Kind: string(e.Kind), What: inWords(e),
			Tenants: e.Tenants, Rollback: e.Rollback, Overrides: e.Overrides, Reason: e.Reason,
		}
		if e.Kind == log.KindMove {
			events[i].To = &entries[i].To
		}
	}
	return events, nil
}

// entries returns the entries that concerned any of names, or all of them if there are no names.
func (o *Observer) entries(ctx context.Context, names []string) ([]log.Entry, error) {
	entries, err := o.control.History(ctx)
	if err != nil || len(names) == 0 {
		return entries, err
	}
	state, err := o.control.State(ctx)
	if err != nil {
		return nil, err
	}
	wanted := map[string]bool{}
	var followedUntil int64 // the last entry at which one of them still followed everyone
	for _, name := range names {
		wanted[name] = true
		if named := state.Of(name).NamedSeq; named == 0 {
			followedUntil = state.Seq + 1
		} else {
			followedUntil = max(followedUntil, named)
		}
	}
	return slices.DeleteFunc(entries, func(e log.Entry) bool {
		return len(e.Tenants) > 0 && !slices.ContainsFunc(e.Tenants, func(t string) bool {
			return wanted[t] || (t == tenants.Everyone && e.Seq < followedUntil)
		})
	}), nil
}

var kindInWords = map[log.Kind]string{
	log.KindInit:       "started the migration",
	log.KindSchema:     "recorded the source's families",
	log.KindJob:        "began a job",
	log.KindBackfilled: "backfilled",
	log.KindProven:     "sweep proved",
	log.KindDiffers:    "found a difference",
	log.KindHold:       "held",
	log.KindRelease:    "released",
	log.KindSkip:       "skipped",
	log.KindUnskip:     "no longer skipped",
	log.KindRequire:    "closed to earlier releases",
	log.KindUpgrade:    "upgraded",
	log.KindRoutes:     "recorded the clusters",
	log.KindOrder:      "recorded the order of families",
	log.KindLost:       "found out of date",
	log.KindRebuild:    "rebuilt from the target",
	log.KindAmend:      "began an amendment",
	log.KindAbort:      "aborted the migration",
	log.KindCleared:    "cleared the target",
	log.KindAmended:    "ended the amendment",
	log.KindDismantle:  "began to remove the control table",
	log.KindOutdated:   "registered an outdated proxy",
	log.KindReset:      "cleared from the target",
	log.KindClose:      "began to finish",
	log.KindReopen:     "gave up finishing",
	log.KindFinish:     "finished the migration",

	log.KindCloseTenants:  "began to finish",
	log.KindReopenTenants: "gave up finishing",
	log.KindCommitTenants: "passed the last check",
	log.KindFinishTenants: "finished",
}

// inWords says what an entry records.
func inWords(e log.Entry) string {
	what, known := kindInWords[e.Kind]
	switch {
	case e.Kind == log.KindSchema && e.Changing:
		what = "began to change the families"
	case known:
	case e.Kind == log.KindLayout:
		what = fmt.Sprintf("took on version %d of the layout", e.LayoutVersion)
	case e.Kind != log.KindMove:
		what = string(e.Kind)
	case e.Rollback && e.To.Transient():
		what = fmt.Sprintf("began to roll back to %s", e.To.Stage())
	case e.Rollback:
		what = fmt.Sprintf("rolled back to %s", e.To.Stage())
	case e.To.Transient():
		what = fmt.Sprintf("began to move to %s", (e.To + 1).Stage())
	default:
		what = fmt.Sprintf("moved to %s", e.To.Stage())
	}
	if e.Voids {
		what += ", voiding every sweep"
	}
	if len(e.Overrides) > 0 {
		what += ", overriding " + strings.Join(e.Overrides, " and ")
	}
	return what
}
