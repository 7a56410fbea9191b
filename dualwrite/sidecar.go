package dualwrite

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Sidecar says where and how [RunSidecar] listens.
type Sidecar struct {
	// Listen is host:port, or unix:PATH for a Unix socket.
	Listen string
	// TLS must require and verify client certificates. Without it only loopback and Unix sockets are
	// allowed, as whoever connects uses the sidecar's credentials.
	TLS *tls.Config
	// ShutdownDelay is how long it goes on serving once it has been told to stop, for an application that is told
	// at the same moment.
	ShutdownDelay time.Duration
	// SharePort lets several sidecars that all have it listen on one TCP port. Start the new one before you stop
	// the old, and clients move over without a failed request.
	SharePort bool
	// Tracing, if set, gets the spans of requests whose W3C traceparent header says that they are sampled.
	Tracing trace.TracerProvider
	// OnListen, if set, is called once the sidecar is serving.
	OnListen func(*Proxy, net.Addr)
}

// RunSidecar serves the migrations over gRPC until ctx ends. The port opens only once the proxy can
// serve. Once ctx has ended and the delay has passed, it shuts down as [Proxy.Close] does, in under five seconds.
func RunSidecar(ctx context.Context, s Sidecar, cfg config.Config, more ...config.Config) (err error) {
	if err := s.check(append([]config.Config{cfg}, more...)); err != nil {
		return fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	p, err := Open(ctx, cfg, more...)
	if err != nil {
		return err
	}
	var stopping time.Time
	defer func() {
		err = errors.Join(err, p.close(context.WithoutCancel(ctx), cmp.Or(stopping, time.Now())))
	}()
	listener, err := s.listen(ctx)
	if err != nil {
		return err
	}
	var opts []grpc.ServerOption
	if s.TLS != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(s.TLS)))
	}
	if s.Tracing != nil {
		opts = append(opts, grpc.StreamInterceptor(continueTraces(s.Tracing)))
	}
	server, stopped := p.newServer(opts...), make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	if s.OnListen != nil {
		s.OnListen(p, listener.Addr())
	}
	select {
	case err := <-stopped:
		server.Stop()
		return err
	case <-ctx.Done():
	}
	time.Sleep(s.ShutdownDelay)
	stopping = time.Now()
	defer time.AfterFunc(interval.RequestsEnd, server.Stop).Stop() // clients resume a scan that is cut
	server.GracefulStop()
	if err := <-stopped; !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

func (s Sidecar) socket() (path string, ok bool) {
	path, ok = strings.CutPrefix(s.Listen, "unix:")
	return strings.TrimPrefix(path, "//"), ok
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func (s Sidecar) check(cfgs []config.Config) error {
	if s.TLS != nil && (s.TLS.ClientAuth != tls.RequireAndVerifyClientCert || s.TLS.ClientCAs == nil) {
		return errors.New("the sidecar's TLS must require client certificates, and name their authority")
	}
	_, isSocket := s.socket()
	switch {
	case s.ShutdownDelay < 0:
		return fmt.Errorf("the shutdown delay is negative: %v", s.ShutdownDelay)
	case isSocket && s.SharePort:
		return errors.New("a Unix socket cannot be shared: listen on 127.0.0.1:PORT")
	case isSocket:
		return nil
	}
	host, port, err := net.SplitHostPort(s.Listen)
	if err != nil {
		return fmt.Errorf("listen address %q is neither host:port nor unix:PATH", s.Listen)
	}
	if !isLoopback(host) && s.TLS == nil {
		return fmt.Errorf("listen address %q is not loopback: "+
			"use 127.0.0.1:%s or a Unix socket, or give TLS with client certificates", s.Listen, port)
	}
	for _, cfg := range cfgs {
		for _, t := range []config.Table{cfg.Source, cfg.Target, cfg.Control} {
			if h, p, err := net.SplitHostPort(bt.EmulatorAddr(t)); err == nil &&
				p == port && (h == host || isLoopback(h)) && t.Table != "" {
				return fmt.Errorf("the sidecar would dial itself at %s for table %q: "+
					"set BIGTABLE_EMULATOR_HOST for the application only", s.Listen, t.Table)
			}
		}
	}
	return nil
}

func (s Sidecar) listen(ctx context.Context) (net.Listener, error) {
	var lc net.ListenConfig
	if s.SharePort {
		lc.Control = sharePort
	}
	path, ok := s.socket()
	if !ok {
		return lc.Listen(ctx, "tcp", s.Listen)
	}
	// A sidecar that was killed leaves its socket behind.
	if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			_ = conn.Close() // it is in use, which Listen reports
		} else if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return lc.Listen(ctx, "unix", path)
}
