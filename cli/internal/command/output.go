package command

import (
	"cmp"
	"fmt"
	"io"

	"github.com/btmigrate/btmigrate/cli/internal/output"
)

// print writes a command's result to stdout: result itself under --json, and otherwise what render
// writes. Control characters other than newlines are escaped either way; put users' names through
// text.Show, and their sentences through [output.OneLine], so that they cannot break a line.
//
// Once a JSON result is out, an error goes to stderr alone, so stdout never mixes the two.
func (a *app) print(result any, render func(w io.Writer)) error {
	if a.json {
		return a.printJSON(result)
	}
	return output.Rendered(a.env.Stdout, render)
}

// conclude ends a command that has something to show whether or not it failed. Under --json the
// result of one that failed goes inside its error.
func (a *app) conclude(err error, result any, render func(w io.Writer)) error {
	if err != nil && a.json {
		a.partial = result
		return err
	}
	return cmp.Or(err, a.print(result, render))
}

// printJSON writes v to stdout on one line.
func (a *app) printJSON(v any) error {
	a.printed = true
	return output.Line(a.env.Stdout, v)
}

// notef writes a line for the operator to stderr.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, output.Escape(fmt.Sprintf(format, args...)))
}
