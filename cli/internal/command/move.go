package command

import "github.com/spf13/cobra"

func moveCommands(a *app) []*cobra.Command { return nil }
