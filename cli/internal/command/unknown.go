package command

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/tenants"
)

// withoutAbsent drops the names that err says are no tenant's, so that a result says nothing of them.
func withoutAbsent(names []string, err error) []string {
	problem, ok := errors.AsType[*tenants.UnknownError](err)
	if !ok {
		return names
	}
	absent := map[string]bool{}
	for _, u := range problem.Unknown {
		absent[u.Name] = !u.Unchecked
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return absent[name] })
}

// unknownAdvice says what to do about names that nothing knows.
func unknownAdvice(cmd *cobra.Command) string {
	if cmd.Flags().Lookup("allow-unknown") == nil {
		return "Check the spelling."
	}
	return "Any other tenants were dealt with. Correct the name, or give --allow-unknown if it is right."
}
