// Package sidecar is btmigrate-proxy as a library: `migratectl proxy` and nothing else, with no Beam, BigQuery or
// Docker client linked in. A program with a layout of its own registers that, and calls [Main].
package sidecar

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/cli/internal/proxy"
)

const name = "btmigrate-proxy"

// Main runs the sidecar until SIGINT or SIGTERM, and exits: with 0 once it has drained, 2 for bad usage or
// configuration, and otherwise 1.
func Main() { os.Exit(run(process.UntilSignal(), os.Args[1:], os.Stdout, os.Stderr)) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	var (
		files           []string
		asJSON, verbose bool
		logFormat       string
		log             *slog.Logger // set once the command line has been accepted
	)
	printResult := func(result any, render func(io.Writer)) error {
		if asJSON {
			return output.Line(stdout, result)
		}
		return output.Rendered(stdout, render)
	}
	cmd := proxy.Command(name, name, func() (_ proxy.Program, err error) {
		log, err = process.NewLogger(stderr, logFormat, verbose)
		return proxy.Program{Files: files, Log: log, Print: printResult}, err
	})
	process.AddSharedFlags(cmd, &files, &asJSON, &logFormat, &verbose)
	cmd.Version = process.ThisBuild().String()
	cmd.SilenceErrors = true
	cmd.SilenceUsage = true
	cmd.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)

	err := cmd.ExecuteContext(ctx)
	switch {
	case err == nil:
		return process.ExitDone
	case log == nil:
		fmt.Fprintf(stderr, "%s: %s\nSee `%[1]s --help`.\n", name, output.OneLine(err.Error()))
		return process.ExitUsage
	}
	log.Error(err.Error())
	if process.IsUsage(err) {
		return process.ExitUsage
	}
	return process.ExitFailed
}
