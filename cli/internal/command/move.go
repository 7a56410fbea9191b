package command

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

func moveCommands(a *app) []*cobra.Command {
	return []*cobra.Command{
		advanceCommand(a), rollbackCommand(a), holdCommand(a), releaseCommand(a),
		skipCommand(a), unskipCommand(a), finishCommand(a),
	}
}

// mover is advance or rollback.
type mover struct {
	*app
	cutover.Move
	up  bool
	sel *selection
}

func advanceCommand(a *app) *cobra.Command {
	m := &mover{app: a, up: true}
	cmd := m.command(&cobra.Command{
		Use:   "advance TENANT... --to STAGE",
		Short: "Move tenants up through the gates",
		Long: `Move tenants up to a stage, and return when the proxies have acknowledged it. Already being
there is success, so the command is safe to repeat, also after an interruption.

  replicate    needs doctor's checks to pass
  verify       needs a complete backfill
  switch-read  needs a live proxy, a proven sweep, an empty journal, and the gates soak,
               match-rate and latency
  stop-write   needs the final soak, then a sweep that finds no difference and is at most a day
               old, and the migration's name, typed or given with --confirm. It cannot be undone.

Each step checks the live tables again. The last two also compare a sample of rows, and need every
row to be one that the target can hold.

'*' stands for every tenant that was never named. A tenant that was rolled back moves again only
when named here, or after a release. In a script, and anything else that may be retried, give
--unattended, which never takes such a tenant up.`,
		Example: `  migratectl advance acme globex --to replicate
  migratectl advance acme --to switch-read --dry-run
  migratectl advance acme --to switch-read --override soak --reason "internal tenant"
  migratectl advance acme --to stop-write --confirm users`,
	}, "replicate", "verify", "switch-read", "stop-write")
	cmd.Flags().StringSliceVar(&m.Overrides, "override", nil,
		"pass `GATE` though it is shut: soak, match-rate or latency; needs --reason")
	completeWith(cmd, "override", string(tenants.GateSoak), string(tenants.GateMatchRate), string(tenants.GateLatency))
	cmd.Flags().BoolVar(&m.Unattended, "unattended", false,
		"refuse tenants that were rolled back, even by name; for scripts")
	cmd.Flags().BoolVar(&m.Wait, "wait", false,
		"wait for gates that may open by themselves, such as the soak; implies --unattended")
	addConfirm(cmd, &m.Confirm)
	return cmd
}

func rollbackCommand(a *app) *cobra.Command {
	m := &mover{app: a}
	return m.command(&cobra.Command{
		Use:   "rollback TENANT... --to STAGE",
		Short: "Move tenants down, at once",
		Long: `Move tenants down to a stage, with no gate and no prompt, and return when the proxies have
seen it. It works while the target is down, and is refused from stop-write.

  verify     reads come from the source again; only the final sweep is void
  replicate  the sweep must be run again
  pending    the target is left alone; the backfill must be run again

--all and --stage include '*'. A name that nothing knows gives exit code 2, after the others have
been rolled back.

Afterwards rollouts and selectors pass the tenants by, until they are released or advanced by name.`,
		Example: `  migratectl rollback acme --to verify --reason "slow reads"
  migratectl rollback --stage switch-read --to verify`,
	}, "verify", "replicate", "pending")
}

func (m *mover) command(cmd *cobra.Command, stages ...string) *cobra.Command {
	cmd.Flags().StringVar((*string)(&m.To), "to", "", "`STAGE` to move to: "+strings.Join(stages, ", ")+" (required)")
	_ = cmd.MarkFlagRequired("to") // fails only for an unknown flag
	completeWith(cmd, "to", stages...)
	addReason(cmd, &m.Reason)
	addDryRun(cmd, &m.DryRun)
	m.addTimeout(cmd)
	m.sel = m.addSelection(cmd)
	m.sel.addAllowUnknown(&m.AllowUnknown)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return m.run(cmd.Context(), args) }
	return cmd
}

func addReason(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "`TEXT` to record in the history")
}

func (m *mover) run(ctx context.Context, args []string) error {
	if _, err := tenants.ParseStage(string(m.To)); err != nil {
		return usagef("--to: %w", err)
	}
	open, purpose := m.steppingDriver, catalog.ForAdvance
	if !m.up {
		open = m.driver
		purpose = catalog.ForRollback
	}
	d, err := open(ctx)
	if err != nil {
		return err
	}
	picked, err := m.sel.pick(ctx, d.Config(), args, purpose)
	if err != nil {
		return err
	}
	before := map[string]catalog.Tenant{}
	for _, t := range picked.Found.Tenants {
		before[t.Name] = t
	}
	m.Tenants = picked.Names
	m.Unattended = m.Unattended || !picked.ByName
	m.AllowUnknown = m.AllowUnknown || !picked.Listed
	steps, err := m.move(ctx, d)
	m.Tenants = withoutAbsent(m.Tenants, err)
	res := m.result(before, steps)
	if picked.Listed && !m.up && err == nil {
		m.noteUnstopped(d.Config(), before)
	}
	if err != nil && !slices.ContainsFunc(res.Tenants, func(t movedTenant) bool { return t.From != t.Stage }) {
		return err
	}
	if err == nil && !m.DryRun {
		res.Next = m.next(d.Config(), res)
	}
	return m.conclude(err, res, func(w io.Writer) { m.render(w, res) })
}

// noteUnstopped speaks up for tenants that had no way down to go. Their rollback records nothing, so a
// rollout or a script that is waiting for a gate would still take them up.
func (m *mover) noteUnstopped(cfg config.Config, before map[string]catalog.Tenant) {
	free := slices.DeleteFunc(slices.Clone(m.Tenants), func(name string) bool {
		return before[name].Rung > m.To.Rung() || before[name].Parked
	})
	if len(free) > 0 {
		m.notef("Not above %s, so rollouts and scripts can still advance %s. To stop that: %s",
			m.To, text.Some(free), suggest.Hold.For(cfg, free))
	}
}

func (m *mover) move(ctx context.Context, d *cutover.Driver) (steps []cutover.Moved, err error) {
	switch {
	case len(m.Tenants) == 0:
		return nil, nil
	case !m.up:
		return d.Rollback(ctx, m.Move)
	}
	warning := fmt.Sprintf("At stop-write the source is no longer written for %s. This cannot be rolled back.",
		text.Some(m.Tenants))
	err = m.confirming(ctx, &m.Confirm, warning, func() (err error) {
		steps, err = d.Advance(ctx, m.Move)
		return err
	})
	return steps, err
}

type moveResult struct {
	DryRun  bool          `json:"dry_run"`
	Tenants []movedTenant `json:"tenants"`
	Next    string        `json:"next,omitempty"`
}

type movedTenant struct {
	ID    output.Name   `json:"id"`
	From  tenants.Stage `json:"from"`
	Stage tenants.Stage `json:"stage"`
}

func (m *mover) result(before map[string]catalog.Tenant, steps []cutover.Moved) moveResult {
	reached := map[string]tenants.Rung{}
	for _, step := range steps {
		for _, name := range step.Tenants {
			reached[name] = step.To
		}
	}
	res := moveResult{DryRun: m.DryRun, Tenants: []movedTenant{}}
	for _, name := range m.Tenants {
		from := before[name].Rung
		rung, moved := reached[name]
		if !moved {
			rung = from
		}
		res.Tenants = append(res.Tenants, movedTenant{ID: output.Name(name), From: from.Stage(), Stage: rung.Stage()})
	}
	return res
}

// next returns the job that the gate after this stage will ask for.
func (m *mover) next(cfg config.Config, res moveResult) string {
	var arrived []string
	for _, t := range res.Tenants {
		if m.up && t.Stage == m.To && t.From != m.To {
			arrived = append(arrived, string(t.ID))
		}
	}
	verb := map[tenants.Stage]suggest.Verb{
		tenants.Replicate: suggest.Backfill, tenants.Verify: suggest.Verify, tenants.SwitchRead: suggest.Status,
	}[m.To]
	if len(arrived) == 0 || verb == "" {
		return ""
	}
	return verb.For(cfg, arrived)
}

// render gives a line to each set of tenants that went the same way, so it stays short for thousands.
func (m *mover) render(w io.Writer, res moveResult) {
	if len(res.Tenants) == 0 {
		fmt.Fprintln(w, noneSelected)
	}
	for _, from := range tenants.Stages() {
		for _, to := range tenants.Stages() {
			var names []string
			for _, t := range res.Tenants {
				if t.From == from && t.Stage == to {
					names = append(names, string(t.ID))
				}
			}
			if len(names) > 0 {
				fmt.Fprintf(w, "%s: %s\n", text.Some(names), m.describe(from, to))
			}
		}
	}
	if res.Next != "" {
		fmt.Fprintln(w, "Next:", res.Next)
	}
}

func (m *mover) describe(from, to tenants.Stage) string {
	verb := "moved"
	switch {
	case from == to && to == m.To:
		return fmt.Sprintf("already at %s", to)
	case from == to:
		return fmt.Sprintf("still at %s", to)
	case m.DryRun:
		verb = "would move"
	case !m.up:
		verb = "rolled back"
	}
	return fmt.Sprintf("%s from %s to %s", verb, from, to)
}
