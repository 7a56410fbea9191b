package command

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func membersCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List the running proxies and job workers",
		Long: `List the proxies and job workers that may be running.

HEALTH is live; silent, if its lease has run out; leaving, if it has stopped and its last writes may still
land; or outdated, if it has an earlier file or another version of the layout.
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
	var eviction cutover.Eviction
	cmd := &cobra.Command{
		Use:   "evict [ID...]",
		Short: "Remove members that you know to be dead",
		Long: `Remove silent members, so that gates stop waiting for them. Name them by id, or select them with
--host, --silent-for or both.

Evict only a process that you know to be dead. One that is merely cut off from the control table goes
on serving, and its writes can then be lost. A member whose lease still holds is never evicted. This
takes write_timeout + grace, or a lease if that is longer, and evicts none if any is heard from meanwhile.

It needs the migration's name, typed or given with --confirm.`,
		Example: `  migratectl members evict 3f9a1c --confirm users
  migratectl members evict --host api-7d9f-x2k4
  migratectl members evict --silent-for 10m --dry-run`,
		RunE: func(cmd *cobra.Command, args []string) error {
			eviction.IDs = args
			members, err := a.evict(cmd.Context(), eviction)
			if err != nil {
				return err
			}
			return a.print(map[string]any{"evicted": memberIDs(members), "dry_run": eviction.DryRun}, func(w io.Writer) {
				renderEvicted(w, members, eviction.DryRun)
			})
		},
	}
	cmd.Flags().StringSliceVar(&eviction.Hosts, "host", nil, "evict the silent members that ran on `HOST`")
	cmd.Flags().DurationVar(&eviction.SilentFor, "silent-for", 0,
		"evict the members that have not been heard from for this `DURATION`")
	addDryRun(cmd, &eviction.DryRun)
	addConfirm(cmd, &eviction.Confirm)
	return cmd
}

// evict selects the members once, so that it evicts exactly those that the prompt has named.
func (a *app) evict(ctx context.Context, eviction cutover.Eviction) ([]tenants.Member, error) {
	driver, err := a.driver(ctx)
	if err != nil {
		return nil, err
	}
	members, err := driver.Evictable(ctx, eviction)
	if err != nil || eviction.DryRun || len(members) == 0 {
		return members, err
	}
	named := cutover.Eviction{IDs: memberIDs(members), Confirm: eviction.Confirm}
	warning := fmt.Sprintf("If %s is still serving, evicting it can lose writes.", text.Some(named.IDs))
	return members, a.confirming(ctx, &named.Confirm, warning, func() error { return driver.EvictMembers(ctx, named) })
}

func memberIDs(members []tenants.Member) []string {
	ids := make([]string, len(members))
	for i, m := range members {
		ids[i] = m.ID
	}
	return ids
}

func renderEvicted(w io.Writer, members []tenants.Member, dryRun bool) {
	verb := "evicted"
	if dryRun {
		verb = "would evict"
	}
	for _, m := range members {
		fmt.Fprintf(w, "%s %s (%s on %s)\n", verb, text.Show(m.ID), phrase.Cell(m.Service), phrase.Cell(m.Host))
	}
	if len(members) == 0 {
		fmt.Fprintln(w, "no member to evict")
	}
}
