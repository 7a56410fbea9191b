package command

import "github.com/spf13/cobra"

func viewCommands(a *app) []*cobra.Command {
	return []*cobra.Command{statusCommand(a), reportCommand(a), inspectCommand(a), membersCommand(a)}
}
