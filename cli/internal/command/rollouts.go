package command

import "github.com/spf13/cobra"

func rolloutCommands(a *app) []*cobra.Command { return nil }
