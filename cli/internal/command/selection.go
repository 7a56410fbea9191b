package command

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/tenants"
)

// selection is how a command is told which tenants it concerns.
type selection struct{ a *app }

type selectOptions struct {
	// Optional lets the command run with no tenant given.
	Optional bool
	// IncludeParked makes selectors match tenants that are held, rolled back or skipped.
	IncludeParked bool
}

// selected is the tenants that a command line picks.
type selected struct {
	Names []string
	// ByName means that they were typed on the command line.
	ByName bool
	// Given means that the command line has names or selectors.
	Given bool
}

// addSelection makes cmd take tenants.
func (a *app) addSelection(cmd *cobra.Command) *selection {
	cmd.Args = cobra.ArbitraryArgs
	return &selection{a: a}
}

// resolve returns the tenants that args pick, sorted and without repeats.
func (s *selection) resolve(_ context.Context, _ *cutover.Driver, args []string, opts selectOptions) (selected, error) {
	cfg, err := s.a.config()
	if err != nil {
		return selected{}, err
	}
	resolver, err := tenants.NewResolver(cfg.Key)
	if err != nil {
		return selected{}, err
	}
	switch {
	case len(args) > 0:
	case opts.Optional:
		return selected{}, nil
	case resolver.Whole():
		return selected{Names: []string{tenants.Everyone}, ByName: true}, nil
	default:
		return selected{}, usagef("name at least one tenant")
	}
	for _, name := range args {
		if err := resolver.Check(name); err != nil {
			return selected{}, usageError{err}
		}
	}
	return selected{Names: slices.Compact(slices.Sorted(slices.Values(args))), ByName: true, Given: true}, nil
}
