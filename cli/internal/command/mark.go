package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

const noneSelected = "No tenant is selected; nothing to do."

// marker is hold, release, skip or unskip.
type marker struct {
	*app
	cutover.Mark
	apply func(*cutover.Driver, context.Context, cutover.Mark) ([]string, error)
	// done describes a tenant that was changed, and needless one that did not have to be.
	done, needless string
	// final means that the mark is a step forward, not a brake.
	final bool
	// keepsSkips means that the operator may expect it to lift a skip, which it does not.
	keepsSkips bool
}

func holdCommand(a *app) *cobra.Command {
	m := &marker{app: a, apply: (*cutover.Driver).Hold, done: "held", needless: "already held"}
	return m.command(&cobra.Command{
		Use:     "hold TENANT...",
		Short:   "Keep tenants where they are",
		Long:    "Keep tenants from moving up, also when '*' moves, until they are released. They can still be\nrolled back.",
		Example: `  migratectl hold acme --reason "their launch week"`,
	})
}

func releaseCommand(a *app) *cobra.Command {
	m := &marker{
		app: a, apply: (*cutover.Driver).Release, keepsSkips: true,
		done: "released", needless: "neither held nor rolled back",
	}
	return m.command(&cobra.Command{
		Use:     "release TENANT...",
		Short:   "Let tenants that were held or rolled back move again",
		Long:    "Lift a hold, and let rollouts and selectors take up tenants that were rolled back. No tenant moves.",
		Example: "  migratectl release acme\n  migratectl release --all --dry-run",
	})
}

func skipCommand(a *app) *cobra.Command {
	m := &marker{
		app: a, apply: (*cutover.Driver).Skip, final: true,
		done: "skipped", needless: "already skipped",
	}
	cmd := m.command(&cobra.Command{
		Use:   "skip TENANT...",
		Short: "Leave pending tenants behind",
		Long: `Leave pending tenants, such as those that have churned, in the source, so that finish does not
wait for them. After finish the proxy refuses their requests; until then, unskip takes it back.

It needs the migration's name, typed or given with --confirm.`,
		Example: `  migratectl skip oldco --reason "churned in May" --confirm users`,
	})
	addConfirm(cmd, &m.Confirm)
	return cmd
}

func unskipCommand(a *app) *cobra.Command {
	m := &marker{app: a, apply: (*cutover.Driver).Unskip, done: "no longer skipped", needless: "not skipped"}
	return m.command(&cobra.Command{
		Use:     "unskip TENANT...",
		Short:   "Take back a skip",
		Long:    "Make skipped tenants pending again, so that they are migrated and finish waits for them.",
		Example: `  migratectl unskip oldco --reason "they came back"`,
	})
}

type markResult struct {
	DryRun    bool          `json:"dry_run"`
	Changed   []output.Name `json:"changed"`
	Unchanged []output.Name `json:"unchanged"`
}

func (m *marker) command(cmd *cobra.Command) *cobra.Command {
	addReason(cmd, &m.Reason)
	addDryRun(cmd, &m.DryRun)
	sel := m.addSelection(cmd)
	sel.addAllowUnknown(&m.AllowUnknown)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		open := m.driver
		purpose := catalog.ForHold
		if m.final {
			open = m.steppingDriver
			purpose = catalog.ForSkip
		}
		d, err := open(cmd.Context())
		if err != nil {
			return err
		}
		picked, err := sel.pick(cmd.Context(), d.Config(), args, purpose)
		if err != nil {
			return err
		}
		m.Tenants = picked.Names
		m.AllowUnknown = m.AllowUnknown || !picked.Listed
		err = m.run(cmd.Context(), d)
		if m.keepsSkips && !picked.Found.Finished {
			m.noteSkipped(d.Config(), picked.Found.Tenants)
		}
		return err
	}
	return cmd
}

// noteSkipped points to unskip, for tenants that still cannot move.
func (m *marker) noteSkipped(cfg config.Config, picked []catalog.Tenant) {
	var skipped []string
	for _, t := range picked {
		if t.Skipped {
			skipped = append(skipped, t.Name)
		}
	}
	if len(skipped) > 0 {
		m.notef("Still skipped: %s. To lift that: %s", text.Some(skipped), suggest.Unskip.For(cfg, skipped))
	}
}

func (m *marker) run(ctx context.Context, d *cutover.Driver) error {
	var changed []string
	var err error
	if len(m.Tenants) > 0 {
		warning := fmt.Sprintf("%s will be left behind in the source when the migration finishes.", text.Some(m.Tenants))
		err = m.confirming(ctx, &m.Confirm, warning, func() (err error) {
			changed, err = m.apply(d, ctx, m.Mark)
			return err
		})
	}
	if _, partly := errors.AsType[*tenants.UnknownError](err); err != nil && (!partly || len(changed) == 0) {
		return err
	}
	m.Tenants = withoutAbsent(m.Tenants, err)
	slices.Sort(changed)
	unchanged := slices.DeleteFunc(slices.Clone(m.Tenants), func(name string) bool {
		_, found := slices.BinarySearch(changed, name)
		return found
	})
	res := markResult{DryRun: m.DryRun, Changed: output.Names(changed), Unchanged: output.Names(unchanged)}
	return m.conclude(err, res, func(w io.Writer) {
		switch {
		case len(m.Tenants) == 0:
			fmt.Fprintln(w, noneSelected)
		case len(changed) > 0 && m.DryRun:
			fmt.Fprintf(w, "%s: would be %s\n", text.Some(changed), m.done)
		case len(changed) > 0:
			fmt.Fprintf(w, "%s: %s\n", text.Some(changed), m.done)
		}
		if len(unchanged) > 0 {
			fmt.Fprintf(w, "%s: %s\n", text.Some(unchanged), m.needless)
		}
	})
}
