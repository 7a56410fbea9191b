// Package proxy is the command that runs the sidecar, in migratectl and in the sidecar's own program.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

// heapFloor is small, as every pod pays for it.
const heapFloor = 16 << 20

// Program is what the command takes from the program that it is part of, once the flags have been parsed.
type Program struct {
	Files []string
	Log   *slog.Logger
	// Print writes a result as JSON or as render does, whichever was asked for.
	Print func(result any, render func(io.Writer)) error
	// Configure, if set, adjusts each configuration once it is loaded.
	Configure func(*config.Config)
}

// Serving is what a server prints once it accepts requests.
type Serving struct {
	Address    string   `json:"address"`
	Health     string   `json:"health,omitempty"`
	Metrics    string   `json:"metrics,omitempty"`
	Migrations []string `json:"migrations,omitempty"`
}

// run is one run of the command.
type run struct {
	Program
	listen, healthListen, metricsListen string
	service                             string
	tls                                 dualwrite.TLSFiles
	shutdownDelay                       time.Duration
	sharePort                           bool
}

const help = `Serve Bigtable's API, routing each row by its tenant's stage. Point any Bigtable client at it,
as at an emulator. Other tables of the instance pass through. Give -f more than once to serve
several migrations.

The port opens, and its address is printed, once the proxy can serve. On SIGTERM or SIGINT it
serves on for --shutdown-delay, and then ends in under five seconds.

Whoever connects uses the sidecar's credentials, so it listens on loopback or a Unix socket
unless it is given TLS with client certificates. It follows changes to those files.`

const examples = `  %[1]s --listen 127.0.0.1:8087 --service checkout --health-listen :8088
  %[1]s --listen unix:/run/btmigrate.sock -f users.yaml -f events.yaml
  %[1]s --listen :8087 --tls-cert tls.crt --tls-key tls.key --tls-client-ca ca.crt`

// Command returns the command, which is called name and is run by typing line.
func Command(name, line string, program func() (Program, error)) *cobra.Command {
	var r run
	cmd := &cobra.Command{
		Use:     name + " --listen ADDR",
		Short:   "Run the sidecar that applications use in place of Bigtable",
		Long:    help,
		Example: fmt.Sprintf(examples, line),
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if r.Program, err = program(); err != nil {
				return err
			}
			return r.start(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&r.listen, "listen", "", "`ADDR` to serve on: host:port or unix:PATH (required)")
	flags.StringVar(&r.healthListen, "health-listen", "", "serve HTTP /healthz and /readyz on `ADDR`")
	process.AddMetricsFlag(cmd, &r.metricsListen)
	flags.StringVar(&r.service, "service", "",
		"`NAME` of the service beside it, for members and gates.services (default $DD_SERVICE)")
	flags.DurationVar(&r.shutdownDelay, "shutdown-delay", 0,
		"after SIGTERM, serve on for `DURATION`, while the application shuts down")
	flags.BoolVar(&r.sharePort, "share-port", false,
		"let a sidecar that replaces this one, also with this flag, open the port before this one ends")
	flags.StringVar(&r.tls.Cert, "tls-cert", "", "PEM `FILE` with the sidecar's certificate")
	flags.StringVar(&r.tls.Key, "tls-key", "", "PEM `FILE` with its private key")
	flags.StringVar(&r.tls.ClientCA, "tls-client-ca", "", "PEM `FILE` with the authority that signs clients' certificates")
	_ = cmd.MarkFlagRequired("listen") // fails only for an unknown flag
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key", "tls-client-ca")
	return cmd
}

func (r *run) start(ctx context.Context) (err error) {
	process.PaceCollector(heapFloor)
	sidecar := dualwrite.Sidecar{Listen: r.listen, ShutdownDelay: r.shutdownDelay, SharePort: r.sharePort}
	if r.tls != (dualwrite.TLSFiles{}) {
		if sidecar.TLS, err = r.tls.Load(r.Log); err != nil {
			return process.Usagef("%w", err)
		}
	}
	telemetry, err := process.StartTelemetry(ctx, r.Log, r.metricsListen)
	if err != nil {
		return err
	}
	defer telemetry.Close()
	sidecar.Tracing = telemetry.Tracing
	cfgs, err := r.load(telemetry)
	if err != nil {
		return err
	}
	// The emulators are tried alongside, so that the sidecar's own objections to its address come first.
	group, ctx := errgroup.WithContext(ctx)
	for _, cfg := range cfgs {
		group.Go(func() error {
			if err := process.ReachEmulator(ctx, cfg); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	group.Go(func() error { return r.serve(ctx, sidecar, cfgs, Serving{Metrics: telemetry.Address}) })
	return group.Wait()
}

func (r *run) load(telemetry *process.Telemetry) (cfgs []config.Config, _ error) {
	files := r.Files
	if len(files) == 0 {
		files = []string{process.DefaultFile}
	}
	for _, file := range files {
		cfg, err := config.Load(file)
		if err != nil {
			return nil, err
		}
		telemetry.Equip(&cfg)
		if file != process.DefaultFile {
			cfg.File = file
		}
		if r.Configure != nil {
			r.Configure(&cfg)
		}
		cfg.Service = cmp.Or(r.service, cfg.Service)
		cfgs = append(cfgs, cfg)
	}
	return cfgs, nil
}

func (r *run) serve(ctx context.Context, sidecar dualwrite.Sidecar, cfgs []config.Config, res Serving) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, cfg := range cfgs {
		res.Migrations = append(res.Migrations, cfg.Name)
	}
	health := &healthChecks{stopping: ctx.Done()}
	if r.healthListen != "" {
		at, stopHealth, err := process.ServeHTTP(ctx, r.healthListen, health.handler(), r.Log)
		if err != nil {
			return fmt.Errorf("--health-listen: %w", err)
		}
		defer stopHealth()
		res.Health = at
	}
	var printErr error
	sidecar.OnListen = func(p *dualwrite.Proxy, addr net.Addr) {
		health.proxy.Store(p)
		printErr = r.printServing(res, addr)
		if printErr != nil {
			stop()
		}
	}
	err := dualwrite.RunSidecar(ctx, sidecar, cfgs[0], cfgs[1:]...)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "listen" {
		return process.ListenError(err)
	}
	err = cmp.Or(err, printErr)
	if err == nil {
		r.Log.Info("drained and deregistered")
	}
	return err
}

func (r *run) printServing(res Serving, addr net.Addr) error {
	res.Address = addr.String()
	if addr.Network() == "unix" {
		res.Address = "unix:" + res.Address
	}
	return r.Print(res, func(w io.Writer) {
		fmt.Fprintf(w, "Proxy for %s listening on %s\n", text.Some(res.Migrations), res.Address)
		if res.Health != "" {
			fmt.Fprintf(w, "Health checks on http://%s/healthz and /readyz\n", res.Health)
		}
	})
}
