package command

import "github.com/spf13/cobra"

func historyCommand(a *app) *cobra.Command { return &cobra.Command{Use: "history"} }
