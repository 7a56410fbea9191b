package command

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/status"
)

func membersCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List the running proxies and job workers",
		Long: `List the proxies and job workers that may be running.

HEALTH is live; silent, if its lease has run out; or outdated, if it has another version of the layout.
LAG counts the log's entries that it has not acknowledged. SYNC LAG is how long its oldest queued
write had waited to be copied.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			driver, err := a.driver(cmd.Context())
			if err != nil {
				return err
			}
			members, err := driver.Fleet(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(map[string]any{"members": members}, func(w io.Writer) {
				renderMembers(w, members, driver.Config().Now())
			})
		},
	}
	cmd.AddCommand(evictCommand(a))
	return cmd
}

func renderMembers(w io.Writer, members []status.Member, now time.Time) {
	if len(members) > 0 {
		t := output.NewTable(w, "ID", "ROLE", "SERVICE", "VERSION", "HOST", "HEALTH", "SEEN", "LAG", "SYNC LAG")
		for _, m := range members {
			t.Row(m.ID, m.Role, phrase.Cell(m.Service), phrase.Cell(m.Version), phrase.Cell(m.Host), m.Health,
				phrase.Age(now, m.Seen)+" ago", m.Lag, m.SyncLag.Round(time.Millisecond))
		}
		t.Flush()
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w, phrase.Fleet(members))
}

func evictCommand(a *app) *cobra.Command {
	var dryRun bool
	var confirm string
	cmd := &cobra.Command{
		Use:   "evict ID...",
		Short: "Remove members that you know to be dead",
		Long: `Remove silent members, so that gates stop waiting for them.

Evict only a process that you know to be dead. One that is merely cut off from the control table goes
on serving, and its writes can then be lost. This takes write_timeout + grace, so that a member's last
requests can no longer land, and is refused for a member whose lease still holds.

It needs the migration's name, typed or given with --confirm.`,
		Example: `  migratectl members evict 3f9a1c --confirm users`,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ids := slices.Compact(slices.Sorted(slices.Values(args)))
			eviction := cutover.Eviction{IDs: ids, Confirm: confirm, DryRun: dryRun}
			if err := a.evict(cmd.Context(), eviction); err != nil {
				return err
			}
			return a.print(map[string]any{"evicted": ids, "dry_run": dryRun}, func(w io.Writer) {
				verb := "evicted"
				if dryRun {
					verb = "would evict"
				}
				for _, id := range ids {
					fmt.Fprintln(w, verb, text.Show(id))
				}
			})
		},
	}
	addDryRun(cmd, &dryRun)
	addConfirm(cmd, &confirm)
	return cmd
}

func (a *app) evict(ctx context.Context, eviction cutover.Eviction) error {
	driver, err := a.driver(ctx)
	if err != nil {
		return err
	}
	warning := fmt.Sprintf("If %s is still serving, evicting it can lose writes.", text.Some(eviction.IDs))
	return a.confirming(ctx, &eviction.Confirm, warning, func() error { return driver.EvictMembers(ctx, eviction) })
}
