package command

import "github.com/spf13/cobra"

func jobCommands(a *app) []*cobra.Command { return nil }
