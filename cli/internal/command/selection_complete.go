package command

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 500
)

// completeTenants offers the stored tenants and those that the log names. It never scans the table,
// and on any error it offers nothing.
func (a *app) completeTenants(
	cmd *cobra.Command, args []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	names := a.knownTenants(ctx)
	for i, name := range names {
		names[i] = a.encoding.EncodeTenant(name)
		if a.encoding == text.Base64 { // its padding would need quoting
			names[i] = strings.TrimRight(names[i], "=")
		}
	}
	slices.Sort(names)
	names = slices.DeleteFunc(names, func(name string) bool {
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
	instruction := strings.HasPrefix(name, ":") || strings.HasPrefix(name, "_activeHelp_")
	return text.Arg(name) == name && !strings.HasPrefix(name, "-") && !instruction
}

func (a *app) knownTenants(ctx context.Context) []string {
	cfg, err := a.load(a.file()) // cobra parses flags twice while completing, so -f seems to be repeated
	if err != nil {
		return nil
	}
	names, _ := catalog.Known(ctx, cfg) // on any error there is nothing to offer
	return names
}
