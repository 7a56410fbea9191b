package command

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/dualwrite"
)

// healthChecks answers an orchestrator's probes. They come from outside the pod and carry no
// credentials, so the answers are fixed words that name no table, tenant or error.
type healthChecks struct {
	proxy    atomic.Pointer[dualwrite.Proxy] // nil until it serves
	stopping <-chan struct{}
}

func (h *healthChecks) ready() bool {
	select {
	case <-h.stopping:
		return false
	default:
		p := h.proxy.Load()
		return p != nil && p.Ready() == nil
	}
}

func (h *healthChecks) handler() http.Handler {
	mux := http.NewServeMux()
	// Liveness ignores the tables: a restart cannot mend them, and would end a proxy that is still
	// serving without its control table.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !h.ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	return mux
}

// serveHealth serves the checks until the command has ended, and returns their address.
func (a *app) serveHealth(ctx context.Context, addr string, h *healthChecks) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return "", err
	}
	const limit = 10 * time.Second
	server := &http.Server{
		Handler: h.handler(), ReadTimeout: limit, WriteTimeout: limit,
		ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),
	}
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) }) // it ends with Close
	a.onExit(func() {
		_ = server.Close() // a probe that is cut short is repeated
		running.Wait()
	})
	return listener.Addr().String(), nil
}
