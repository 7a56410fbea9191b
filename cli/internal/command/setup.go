package command

import "github.com/spf13/cobra"

func setupCommands(a *app) []*cobra.Command { return nil }
