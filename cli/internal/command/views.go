package command

import "github.com/spf13/cobra"

func viewCommands(a *app) []*cobra.Command { return nil }
