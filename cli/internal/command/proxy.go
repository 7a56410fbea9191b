package command

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

type proxyFlags struct {
	listen, healthListen, service string
	cert, key, clientCA           string
}

func proxyCommand(a *app) *cobra.Command {
	var f proxyFlags
	cmd := &cobra.Command{
		Use:   "proxy --listen ADDR",
		Short: "Run the sidecar that applications use in place of Bigtable",
		Long: `Serve Bigtable's data API, routing each row by its tenant's stage. Point any Bigtable client
at it, as at an emulator. Other tables of the instance pass through. Give -f more than once to
serve several migrations.

The port opens, and its address is printed, once the proxy can serve. On SIGTERM or SIGINT it
lets running requests finish, drains its background syncs and deregisters.

Whoever connects uses the sidecar's credentials, so it listens on loopback or a Unix socket
unless it is given TLS with client certificates.`,
		Example: `  migratectl proxy --listen 127.0.0.1:8087 --service checkout --health-listen :8088
  migratectl proxy --listen unix:/run/btmigrate.sock -f users.yaml -f events.yaml
  migratectl proxy --listen :8087 --tls-cert tls.crt --tls-key tls.key --tls-client-ca ca.crt`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runProxy(cmd.Context(), f) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "", "`ADDR` to serve on: host:port or unix:PATH (required)")
	flags.StringVar(&f.healthListen, "health-listen", "", "serve HTTP /healthz and /readyz on `ADDR`")
	flags.StringVar(&f.service, "service", "",
		"`NAME` of the service beside it, for members and gates.services (default $DD_SERVICE)")
	flags.StringVar(&f.cert, "tls-cert", "", "PEM `FILE` with the sidecar's certificate")
	flags.StringVar(&f.key, "tls-key", "", "PEM `FILE` with its private key")
	flags.StringVar(&f.clientCA, "tls-client-ca", "", "PEM `FILE` with the authority that signs clients' certificates")
	_ = cmd.MarkFlagRequired("listen") // fails only for an unknown flag
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key", "tls-client-ca")
	return cmd
}

func (a *app) runProxy(ctx context.Context, f proxyFlags) error {
	tlsConfig, err := f.loadTLS()
	if err != nil {
		return usageError{err}
	}
	cfgs, err := a.proxyConfigs(f.service)
	if err != nil {
		return err
	}
	// The emulators are tried alongside, so that the sidecar's own objections to its address come first.
	group, ctx := errgroup.WithContext(ctx)
	for _, cfg := range cfgs {
		group.Go(func() error {
			if err := reachEmulator(ctx, cfg); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	group.Go(func() error { return a.serveProxy(ctx, f, tlsConfig, cfgs) })
	return group.Wait()
}

func (a *app) serveProxy(ctx context.Context, f proxyFlags, tlsConfig *tls.Config, cfgs []config.Config) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var res serving
	for _, cfg := range cfgs {
		res.Migrations = append(res.Migrations, cfg.Name)
	}
	health := &healthChecks{stopping: ctx.Done()}
	if f.healthListen != "" {
		res.Health, err = a.serveHealth(ctx, f.healthListen, health)
		if err != nil {
			return fmt.Errorf("--health-listen: %w", listenError(err))
		}
	}
	var printErr error
	sidecar := dualwrite.Sidecar{Listen: f.listen, TLS: tlsConfig}
	sidecar.OnListen = func(p *dualwrite.Proxy, addr net.Addr) {
		health.proxy.Store(p)
		printErr = a.printServing(res, addr)
		if printErr != nil {
			stop()
		}
	}
	err = dualwrite.RunSidecar(ctx, sidecar, cfgs[0], cfgs[1:]...)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "listen" {
		return listenError(err)
	}
	err = cmp.Or(err, printErr)
	if err == nil {
		a.log.Info("drained and deregistered")
	}
	return err
}

func (a *app) printServing(res serving, addr net.Addr) error {
	res.Address = addr.String()
	if addr.Network() == "unix" {
		res.Address = "unix:" + res.Address
	}
	return a.print(res, func(w io.Writer) {
		fmt.Fprintf(w, "Proxy for %s listening on %s\n", text.Some(res.Migrations), res.Address)
		if res.Health != "" {
			fmt.Fprintf(w, "Health checks on http://%s/healthz and /readyz\n", res.Health)
		}
	})
}

func (a *app) proxyConfigs(service string) (cfgs []config.Config, _ error) {
	files := a.files
	if len(files) == 0 {
		files = []string{defaultFile}
	}
	for _, file := range files {
		cfg, err := a.load(file)
		if err != nil {
			return nil, err
		}
		cfg.Service = cmp.Or(service, cfg.Service)
		cfgs = append(cfgs, cfg)
	}
	return cfgs, nil
}

// loadTLS returns nil if no TLS was asked for.
func (f proxyFlags) loadTLS() (*tls.Config, error) {
	if f.cert == "" && f.key == "" && f.clientCA == "" {
		return nil, nil
	}
	cert, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	pem, err := os.ReadFile(f.clientCA)
	if err != nil {
		return nil, fmt.Errorf("--tls-client-ca: %w", err)
	}
	authority := x509.NewCertPool()
	if !authority.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("--tls-client-ca: %s holds no PEM certificate", f.clientCA)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{cert},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    authority,
		MinVersion:   tls.VersionTLS12,
	}, nil
}
