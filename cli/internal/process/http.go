package process

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// ServeHTTP serves handler at addr until stop is called, and returns the address that it got.
func ServeHTTP(
	ctx context.Context, addr string, handler http.Handler, log *slog.Logger,
) (at string, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return "", nil, ListenError(err)
	}
	const limit = 10 * time.Second
	server := &http.Server{
		Handler: handler, ReadTimeout: limit, WriteTimeout: limit,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) }) // it ends with Close
	stop = func() {
		_ = server.Close() // a probe or scrape that is cut short is repeated
		running.Wait()
	}
	return listener.Addr().String(), stop, nil
}
