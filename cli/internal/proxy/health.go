package proxy

import (
	"fmt"
	"net/http"
	"sync/atomic"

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
