package command

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/roster"
)

const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 500
)

// completeTenants offers the stored tenants and those that the log names. It never scans the table,
// and on any error it offers nothing.
func (a *app) completeTenants(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	names := slices.DeleteFunc(a.storedTenants(ctx), func(name string) bool {
		return !strings.HasPrefix(name, typed) || !safeToComplete(name) || slices.Contains(args, name)
	})
	if len(names) > maxCompletions {
		// With the last one kept, the prefix that the shell fills in is still common to all.
		names = append(names[:maxCompletions-1], names[len(names)-1])
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// safeToComplete admits only names that need no quoting. Completion scripts pass what they are given
// through the shell's expansions, and take some lines as instructions.
func safeToComplete(name string) bool {
	return text.Arg(name) == name && !strings.HasPrefix(name, "-") && !strings.HasPrefix(name, ":") && !strings.HasPrefix(name, "_activeHelp_")
}

func (a *app) storedTenants(ctx context.Context) []string {
	cfg, err := a.load(a.file()) // cobra parses flags twice while completing, so -f seems to be repeated
	if err != nil {
		return nil
	}
	cfg, err = control.WithLogTimings(ctx, cfg)
	if err != nil {
		return nil
	}
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return nil
	}
	defer c.Close()
	state, err := c.State(ctx)
	if err != nil {
		return nil
	}
	list, err := roster.Load(ctx, c)
	if err != nil {
		return nil
	}
	return list.Known(state)
}
