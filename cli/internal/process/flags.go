package process

import "github.com/spf13/cobra"

// DefaultFile is the migration's file when -f is not given.
const DefaultFile = "migration.yaml"

// The exit codes that both programs have.
const (
	ExitDone = iota
	ExitFailed
	ExitUsage
)

// AddSharedFlags gives root, and the commands below it, the flags that both programs have.
func AddSharedFlags(root *cobra.Command, files *[]string, asJSON *bool, logFormat *string, verbose *bool) {
	flags := root.PersistentFlags()
	flags.StringArrayVarP(files, "file", "f", nil, "read the migration from `FILE` (default "+DefaultFile+")")
	flags.BoolVar(asJSON, "json", false, "print the result, or the error, as JSON")
	flags.StringVar(logFormat, "log-format", "text", "`FORMAT` of the logs on stderr: text or json")
	flags.BoolVar(verbose, "verbose", false, "log details too")
}
