package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/tenants"
)

// selection is the flags that tell a command which tenants it concerns.
type selection struct {
	a         *app
	cmd       *cobra.Command
	stageFlag string

	file    tenantsFile
	all     bool
	stages  []string
	except  []string
	percent float64
}

// selected is the tenants that a command line picks.
type selected struct {
	Names []string
	// Found is where they stood when they were picked.
	Found catalog.Selection
	// ByName means that they were typed on the command line.
	ByName bool
	// Listed means that they were typed or read from a file, and so may be misspelt.
	Listed bool
	// Given means that the command line has names or selectors.
	Given bool
}

// addSelection makes cmd take tenants.
func (a *app) addSelection(cmd *cobra.Command) *selection {
	s, flags := &selection{a: a, cmd: cmd}, cmd.Flags()
	s.file.addFlags(cmd)
	a.addEncoding(cmd)
	flags.BoolVar(&s.all, "all", false,
		"select every known tenant; '*' too on rollback, hold, release, reset and guard")
	s.stageFlag = "stage"
	if cmd.Name() == "wait" { // its own --stage is what it waits for
		s.stageFlag = "at-stage"
	}
	flags.StringSliceVar(&s.stages, s.stageFlag, nil, "select only tenants at `STAGE`")
	flags.Float64Var(&s.percent, "percent", 0,
		"select only a stable `N` percent of the tenants; a larger N includes a smaller")
	flags.StringArrayVar(&s.except, "except", nil, "leave out `TENANT`; repeat it, or use commas")
	var stages []string
	for _, stage := range tenants.Stages() {
		stages = append(stages, string(stage))
	}
	completeWith(cmd, s.stageFlag, stages...)
	_ = cmd.RegisterFlagCompletionFunc("except", a.completeTenants) // fails only for an unknown flag
	cmd.Args = cobra.ArbitraryArgs
	cmd.ValidArgsFunction = a.completeTenants
	return s
}

// addAllowUnknown gives the command the flag --allow-unknown.
func (s *selection) addAllowUnknown(allow *bool) {
	s.cmd.Flags().BoolVar(allow, "allow-unknown", false,
		"take a name that nothing knows as it is, such as a tenant with no rows yet")
}

// pick returns the tenants that args and the selectors pick, sorted and without repeats. A command that
// only looks may be given none.
func (s *selection) pick(
	ctx context.Context, cfg config.Config, args []string, purpose catalog.Purpose,
) (selected, error) {
	sel, err := s.selector(args)
	if err != nil {
		return selected{}, err
	}
	if err := s.a.refuseEncoded(cfg, sel.Names, sel.FromFile, sel.Except); err != nil {
		return selected{}, err
	}
	sel.For = purpose
	fromFile := len(sel.FromFile) > 0
	picked := selected{ByName: len(args) > 0 && !fromFile, Listed: len(args) > 0 || fromFile, Given: true}
	optional := purpose == catalog.ForStatus || purpose == catalog.ForGuard
	switch {
	case picked.Listed || sel.All || len(sel.Stages) > 0 || sel.Percent > 0:
	case len(sel.Except) > 0 && optional:
		sel.All = true
	case len(sel.Except) > 0:
		return selected{}, usagef("--except needs tenants to leave some out of, such as --all")
	case optional:
		return selected{}, nil
	case movesAsAWhole(cfg):
		sel.Names = []string{tenants.Everyone}
		picked = selected{ByName: true}
	default:
		return selected{}, usagef(
			"name at least one tenant, or select some with --all, --stage, --percent or --tenants-file")
	}
	picked.Found, err = catalog.Select(ctx, cfg, sel)
	picked.Names = picked.Found.Names()
	return picked, err
}

// pickAndWarn is pick, for a command that goes ahead with a name that nothing knows.
func (s *selection) pickAndWarn(
	ctx context.Context, d *cutover.Driver, args []string, purpose catalog.Purpose,
) (selected, error) {
	picked, err := s.pick(ctx, d.Config(), args, purpose)
	if err == nil && picked.Listed && len(picked.Names) > 0 {
		err = d.WarnOfUnknown(ctx, picked.Names)
	}
	return picked, err
}

// movesAsAWhole reports whether the table's keys hold no tenant, so that a command needs no name.
func movesAsAWhole(cfg config.Config) bool {
	resolver, err := tenants.ResolverOf(cfg)
	return err == nil && resolver.Whole()
}

// selector parses the flags, and reads the tenants file.
func (s *selection) selector(args []string) (sel catalog.Selector, err error) {
	changed := s.cmd.Flags().Changed
	// An unset shell variable must not widen a selection.
	switch {
	case changed("percent") && !(s.percent > 0 && s.percent <= 100):
		return sel, usagef("--percent is %v, and must be above 0 and at most 100", s.percent)
	case changed(s.stageFlag) && len(s.stages) == 0:
		return sel, usagef("--%s is empty", s.stageFlag)
	case changed("tenants-file") && s.file.path == "":
		return sel, usagef("--tenants-file is empty")
	}
	sel = catalog.Selector{Names: args, All: s.all, Percent: s.percent, Except: s.except}
	if !s.a.encoding.IsPlain() {
		sel.WholeExcept = true
		if sel.Except, err = s.a.decodeLists(s.except); err != nil {
			return sel, err
		}
	}
	sel.OnNote = func(note string) { s.a.notef("%s", note) }
	for _, name := range s.stages {
		stage, err := tenants.ParseStage(name)
		if err != nil {
			return sel, usagef("--%s: %w", s.stageFlag, err)
		}
		sel.Stages = append(sel.Stages, stage)
	}
	if s.all && (len(args) > 0 || s.file.path != "") {
		return sel, usagef("--all does not go with names or --tenants-file")
	}
	sel.FromFile, err = s.file.read(s.a)
	return sel, err
}
