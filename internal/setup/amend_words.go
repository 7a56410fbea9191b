package setup

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/tenants"
)

// differences lists what is changes of was.
func differences(was, is log.Definition) (changes []string) {
	for _, setting := range []struct{ name, was, is string }{
		{"target", was.Target, is.Target},
		{"key", was.Key, is.Key},
		{"layout", layoutInWords(was), layoutInWords(is)},
		{"exclusions", was.Exclude, is.Exclude},
	} {
		if setting.was != setting.is {
			changes = append(changes, fmt.Sprintf("the %s from %s to %s",
				setting.name, cmp.Or(setting.was, "none"), cmp.Or(setting.is, "none")))
		}
	}
	return changes
}

// layoutInWords leaves the source's key out of a layout's fingerprint, so that a change of key is told only once.
func layoutInWords(d log.Definition) string {
	key := fmt.Sprintf(" %q", d.Key)
	return strings.Replace(strings.Replace(d.Layout, key+" ->"+key, "", 1), key+" ->", "", 1)
}

// changes says what the amendment records.
func (a *amendment) changes() string {
	changes := differences(a.state.Identity.Definition(), a.identity.Definition())
	if a.identity.Layout == a.state.Identity.Layout && a.version != a.state.LayoutVersion {
		changes = append(changes, fmt.Sprintf("the layout's version from %d to %d", a.state.LayoutVersion, a.version))
	}
	what := "change " + strings.Join(changes, ", and ")
	switch {
	case a.state.Aborted && len(changes) == 0:
		return "begin the aborted migration again"
	case a.state.Aborted:
		return "begin the aborted migration again, and " + what
	}
	return what
}

func (a *amendment) backfilled() []string {
	return pick.Where(a.state, pick.All(a.state), func(s log.Standing) bool { return s.Backfilled })
}

// losses says what a person must agree to lose, or is "".
func (a *amendment) losses() string {
	var losses []string
	if names := a.backfilled(); len(names) > 0 {
		losses = append(losses, "void the backfill of "+text.Some(names))
	}
	if a.old != nil && a.old.hasRows && !a.old.foreign && a.state.Leftover == nil {
		losses = append(losses, "remove the rows that were copied to "+a.old.Table)
	}
	if _, lost := a.parked(a.state); a.renames && len(lost) > 0 {
		losses = append(losses, "forget the holds and skips of "+text.Some(lost))
	}
	return strings.Join(losses, ", and ")
}

// consequences says what else the amendment's first entry does.
func (a *amendment) consequences() (lines []string) {
	say := func(format string, names []string) {
		if len(names) > 0 {
			lines = append(lines, fmt.Sprintf(format, text.Some(names)))
		}
	}
	say("void the backfill of %s", a.backfilled())
	if a.renames {
		kept, lost := a.parked(a.state)
		say("return %s to pending, as the new key reads other tenants from the rows",
			pick.Between(a.state, tenants.RungReplicate, tenants.RungReplicate))
		say("hold %s, once held or skipped, as the names now stand for other rows", kept)
		say("forget the holds and skips of %s, which the new key cannot name", lost)
	}
	if a.control.Redefines(a.state) {
		lines = append(lines, "have proxies with the old file serve from the source: "+
			"no tenant reaches verify until they are replaced")
	}
	return lines
}

// ending says what the amendment's last step does.
func (a *amendment) ending() string {
	what := "set up " + a.cfg.Target.Name() + " as the target, and forget the jobs' checkpoints"
	if a.renames || a.state.Renamed {
		what += " and the list of tenants"
	}
	return what
}

// amendmentDrift says why the tables cannot agree with the log. There must be an amendment to make.
func (lt *liveTables) amendmentDrift() *tenants.Refusal {
	if lt.state.Stopped() {
		return control.Stopped(lt.cfg, lt.state)
	}
	a := &amendment{liveTables: lt}
	a.identity, a.version, _ = control.Identify(lt.cfg) // the control table could not have been opened otherwise
	return &tenants.Refusal{
		Reason: "init has yet to " + a.changes(),
		Next:   "put the file back as it was, or see what that voids with " + suggest.Init.Line(lt.cfg, "--dry-run"),
	}
}
