// Package cli is migratectl as a library, so that a program with a layout of its own can be a
// migratectl too:
//
//	func main() {
//		layout.Register(...)
//		cli.Main()
//	}
package cli

import (
	"os"
	_ "time/tzdata" // a rollout's working hours name a zone, and slim images have no zone files

	"github.com/btmigrate/btmigrate/cli/internal/beamrun"
	"github.com/btmigrate/btmigrate/cli/internal/command"
	"github.com/btmigrate/btmigrate/cli/internal/process"
)

// Main runs the command that the process's arguments name, and exits with its code. The first
// SIGINT or SIGTERM asks the command to stop cleanly; a second one ends the process at once.
//
// On Dataflow the same program is the worker, so layouts must be registered before Main is called.
func Main() {
	if beamrun.IsWorker(os.Args[1:]) {
		beamrun.Serve()
		return
	}
	env := command.Env{
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv,
		Runners: beamrun.Runners(),
	}
	os.Exit(command.Run(process.UntilSignal(), os.Args[1:], env))
}
