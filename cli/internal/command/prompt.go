package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/terminal"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

// canAsk reports whether somebody is there to answer a prompt.
func (a *app) canAsk() bool { return a.env.Interactive || terminal.Is(a.env.Stdin) }

// confirm shows a warning, asks for the migration's name, and returns what was typed, for the caller
// to treat like the value of --confirm. With no terminal to ask on, it returns "".
func (a *app) confirm(ctx context.Context, warning string) (string, error) {
	if !a.canAsk() {
		return "", nil
	}
	cfg, err := a.brakeConfig()
	if err != nil {
		return "", err
	}
	a.notef("%s", warning)
	question := fmt.Sprintf("Type the migration's name (%s) to go on: ", text.Show(cfg.Name))
	return terminal.Ask(ctx, a.env.Stdin, a.stderr, question)
}

// addConfirm gives cmd the flag --confirm.
func addConfirm(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "confirm", "",
		"the migration's `NAME`, in place of typing it, for a step that cannot be undone")
}

// confirming runs step. If that is refused for want of a confirmation and --confirm gave none, it
// asks for one, puts it in name and runs step again. So nobody is asked about a step already taken.
// With no warning of the caller's, the prompt gives the refusal's reason.
func (a *app) confirming(ctx context.Context, name *string, warning string, step func() error) error {
	err := step()
	refusal, refused := errors.AsType[*tenants.Refusal](err)
	if !refused || refusal.Gate != tenants.GateConfirm || *name != "" {
		return err
	}
	reason := refusal.Reason + "."
	if len(refusal.Tenants) > 0 {
		reason = text.Some(refusal.Tenants) + ": " + reason
	}
	warning = cmp.Or(warning, reason)
	typed, promptErr := a.confirm(ctx, warning)
	if typed == "" {
		return cmp.Or(promptErr, err)
	}
	*name = typed
	return step()
}
