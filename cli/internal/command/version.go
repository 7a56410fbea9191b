package command

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/process"
)

func versionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := process.ThisBuild()
			return a.print(v, func(w io.Writer) { fmt.Fprintln(w, "migratectl", v) })
		},
	}
}
