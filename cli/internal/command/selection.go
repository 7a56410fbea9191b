package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/tenants"
)

// selection is how a command is told which tenants it concerns. Names and a file give a list, or else
// all known tenants are the list; the other selectors narrow it.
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

type selectOptions struct {
	// Optional lets the command run with no tenant given.
	Optional bool
	// IncludeParked makes selectors match tenants that are held, rolled back or skipped.
	IncludeParked bool
	// Everyone, if set, makes --all and --stage pick '*' too, when it stands where Everyone wants it.
	// The tenants that follow '*' go with it, so the log is enough to select them all.
	Everyone func(log.Standing) bool
	// Urgent means that no tenant may be left out in silence, nor anything wait for the source.
	Urgent bool
}

// anywhere is a [selectOptions.Everyone] that always wants '*'.
func anywhere(log.Standing) bool { return true }

// selected is the tenants that a command line picks.
type selected struct {
	Names []string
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
	flags.BoolVar(&s.all, "all", false,
		"select every known tenant; '*' too on rollback, hold, release, reset and guard")
	s.stageFlag = "stage"
	if cmd.Name() == "wait" { // its own --stage is what it waits for
		s.stageFlag = "at-stage"
	}
	flags.StringSliceVar(&s.stages, s.stageFlag, nil, "select only tenants at `STAGE`")
	flags.Float64Var(&s.percent, "percent", 0, "select only a stable `N` percent of the tenants; a larger N includes a smaller")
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

// resolve returns the tenants that args and the selectors pick, sorted and without repeats. Without a
// driver, it opens one only if the selectors need it.
func (s *selection) resolve(ctx context.Context, d *cutover.Driver, args []string, opts selectOptions) (selected, error) {
	resolver, err := s.resolver(d)
	if err != nil {
		return selected{}, err
	}
	filter, err := s.filter()
	if err != nil {
		return selected{}, err
	}
	names, err := s.listed(args, resolver)
	if err != nil {
		return selected{}, err
	}
	picks := s.all || s.file.path != "" || len(filter.Stages) > 0 || filter.Percent > 0
	switch {
	case picks, len(s.except) > 0 && (len(args) > 0 || opts.Optional):
	case len(args) > 0:
		return selected{Names: names, ByName: true, Listed: true, Given: true}, nil
	case len(s.except) > 0:
		return selected{}, usagef("--except needs tenants to leave some out of, such as --all")
	case opts.Optional:
		return selected{}, nil
	case resolver.Whole():
		return selected{Names: []string{tenants.Everyone}, ByName: true}, nil
	default:
		return selected{}, usagef("name at least one tenant, or select some with --all, --stage, --percent or --tenants-file")
	}
	if d == nil {
		if d, err = s.a.driver(ctx); err != nil {
			return selected{}, err
		}
	}
	state, err := d.State(ctx)
	listed := len(names) > 0
	if err == nil && !listed {
		names, err = s.known(ctx, state, filter, opts)
	}
	if err != nil {
		return selected{}, err
	}
	filter.Except = s.exceptions(names, state)
	names = filter.Apply(state, names)
	if !opts.IncludeParked {
		names = s.passParked(state, names, args)
	}
	picked := selected{Names: names, ByName: len(args) > 0 && s.file.path == "", Listed: listed, Given: true}
	return picked, s.checkEveryone(state, names, filter, resolver)
}

func (s *selection) resolver(d *cutover.Driver) (*tenants.Resolver, error) {
	if d != nil {
		return tenants.NewResolver(d.Config().Key)
	}
	cfg, err := s.a.config()
	if err != nil {
		return nil, err
	}
	return tenants.NewResolver(cfg.Key)
}

// resolveAndWarn is resolve, for a command that goes ahead with a name that nothing knows.
func (s *selection) resolveAndWarn(
	ctx context.Context, d *cutover.Driver, args []string, opts selectOptions,
) (selected, error) {
	picked, err := s.resolve(ctx, d, args, opts)
	if err == nil && picked.Listed && len(picked.Names) > 0 {
		err = d.WarnOfUnknown(ctx, picked.Names)
	}
	return picked, err
}

func (s *selection) filter() (f roster.Filter, _ error) {
	changed := s.cmd.Flags().Changed
	// An unset shell variable must not widen a selection.
	switch {
	case changed("percent") && !(s.percent > 0 && s.percent <= 100):
		return f, usagef("--percent is %v, and must be above 0 and at most 100", s.percent)
	case changed(s.stageFlag) && len(s.stages) == 0:
		return f, usagef("--%s is empty", s.stageFlag)
	case changed("tenants-file") && s.file.path == "":
		return f, usagef("--tenants-file is empty")
	}
	for _, name := range s.stages {
		stage, err := tenants.ParseStage(name)
		if err != nil {
			return f, usagef("--%s: %w", s.stageFlag, err)
		}
		f.Stages = append(f.Stages, stage)
	}
	f.Percent = s.percent
	return f, nil
}

// listed returns the tenants that the arguments and the file name.
func (s *selection) listed(args []string, resolver *tenants.Resolver) ([]string, error) {
	if s.all && (len(args) > 0 || s.file.path != "") {
		return nil, usagef("--all does not go with names or --tenants-file")
	}
	names := slices.Clone(args)
	lines, err := s.file.read(s.a)
	if err != nil {
		return nil, err
	}
	names = append(names, lines...)
	for _, name := range names {
		if err := resolver.Check(name); err != nil {
			return nil, usageError{err}
		}
		if name == tenants.Everyone && s.percent > 0 {
			return nil, usagef("'*' moves as one, so --percent cannot take a part of it: leave '*' out")
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// exceptions returns the names that --except gives. A value that is a tenant's name, commas and all,
// means that tenant.
func (s *selection) exceptions(candidates []string, state *log.State) map[string]bool {
	_, everyone := slices.BinarySearch(candidates, tenants.Everyone)
	known := func(name string) bool {
		_, listed := slices.BinarySearch(candidates, name)
		return listed || state.Subject(name) == name
	}
	except := map[string]bool{}
	for _, value := range s.except {
		names := []string{value}
		if !known(value) {
			names = strings.Split(value, ",")
		}
		for _, name := range names {
			except[name] = true
			if !known(name) && !everyone {
				s.a.notef("--except %s leaves nobody out: no such tenant is among those selected.", text.Show(name))
			}
		}
	}
	return except
}

// passParked drops the tenants that are held, rolled back or skipped, unless they were typed.
func (s *selection) passParked(state *log.State, names, typed []string) []string {
	var passed []string
	names = slices.DeleteFunc(names, func(name string) bool {
		parked := state.Of(name).Parked() && !slices.Contains(typed, name)
		if parked {
			passed = append(passed, name)
		}
		return parked
	})
	if len(passed) > 0 {
		s.a.notef("Passing by %s held, rolled back or skipped: %s", counted(len(passed), "tenant"), text.Some(passed))
	}
	return names
}

// checkEveryone refuses to leave out a tenant that would go along with '*' all the same.
func (s *selection) checkEveryone(state *log.State, names []string, filter roster.Filter, resolver *tenants.Resolver) error {
	if resolver.Whole() && len(names) == 0 {
		s.a.notef("The keys hold no tenant, so the table moves as a whole: name '*'.")
	}
	if _, found := slices.BinarySearch(names, tenants.Everyone); !found {
		return nil
	}
	var followers []string
	for name := range filter.Except {
		if state.Subject(name) != name {
			followers = append(followers, name)
		}
	}
	slices.Sort(followers)
	if len(followers) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: "except", Tenants: followers, Reason: "it follows '*', and so cannot be left out of it",
		Next: fmt.Sprintf("%s, which parts it from '*'", text.Command("hold", followers)),
	}
}
