package command

import "github.com/spf13/cobra"

func viewCommands(a *app) []*cobra.Command {
	return []*cobra.Command{statusCommand(a), inspectCommand(a), membersCommand(a)}
}
