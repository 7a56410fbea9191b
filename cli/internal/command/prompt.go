package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

// isTerminal reports whether one of env's streams is a terminal.
func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// confirm shows a warning, asks for the migration's name, and returns what was typed, for the caller
// to treat like the value of --confirm. With no terminal to ask on, it returns "".
func (a *app) confirm(ctx context.Context, warning string) (string, error) {
	if !a.env.Interactive && !isTerminal(a.env.Stdin) {
		return "", nil
	}
	d, err := a.driver(ctx)
	if err != nil {
		return "", err
	}
	a.notef("%s", warning)
	fmt.Fprintf(a.stderr, "Type the migration's name (%s) to go on: ", text.Show(d.Config().Name))
	// A read of stdin cannot be cancelled. If ctx ends first, the reader ends with the process.
	answer := make(chan string, 1)
	go func() { answer <- readLine(a.env.Stdin) }()
	select {
	case line := <-answer:
		return strings.TrimSpace(line), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// addConfirm gives cmd the flag --confirm.
func addConfirm(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "confirm", "", "the migration's `NAME`, in place of typing it, for a step that cannot be undone")
}

// confirming runs step. If that is refused for want of a confirmation and --confirm gave none, it
// asks for one, puts it in name and runs step again. So nobody is asked about a step already taken.
// With no warning of the caller's, the prompt gives the refusal's reason.
func (a *app) confirming(ctx context.Context, name *string, warning string, step func() error) error {
	err := step()
	refusal, refused := errors.AsType[*tenants.Refusal](err)
	if !refused || refusal.Gate != "confirm" || *name != "" {
		return err
	}
	warning = cmp.Or(warning, fmt.Sprintf("%s: %s.", text.Some(refusal.Tenants), refusal.Reason))
	typed, promptErr := a.confirm(ctx, warning)
	if typed == "" {
		return cmp.Or(promptErr, err)
	}
	*name = typed
	return step()
}

// readLine reads no further than the end of the line, which leaves the rest for a later prompt.
func readLine(r io.Reader) string {
	var line []byte
	for b := make([]byte, 1); ; line = append(line, b[0]) {
		if _, err := io.ReadFull(r, b); err != nil || b[0] == '\n' {
			return string(line)
		}
	}
}
