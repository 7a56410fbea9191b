package process

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"go.opentelemetry.io/contrib/exporters/autoexport"
	otelapi "go.opentelemetry.io/otel"
	promexporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/metrics/datadog"
	"github.com/btmigrate/btmigrate/metrics/otel"
)

// flushTimeout is how long a collector that is down may hold up the end of the process.
const flushTimeout = time.Second

// Telemetry is where a process sends its metrics and spans.
type Telemetry struct {
	// Address is where Prometheus can scrape, if that was asked for.
	Address string
	// Tracing is nil unless the environment names a collector.
	Tracing trace.TracerProvider

	log     *slog.Logger
	sinks   metrics.Sinks
	closers []func(context.Context) error
}

// AddMetricsFlag gives a command that runs for long the flag --metrics-listen.
func AddMetricsFlag(cmd *cobra.Command, addr *string) {
	cmd.Flags().StringVar(addr, "metrics-listen", "", "serve Prometheus's /metrics, which name tenants, on `ADDR`")
}

// StartTelemetry sends to Datadog and to an OpenTelemetry collector if their usual variables are set, and serves
// Prometheus at scrapeAddr unless that is empty. Only that address can make it fail: monitoring must not stand
// between an operator and a rollback.
func StartTelemetry(ctx context.Context, log *slog.Logger, scrapeAddr string) (*Telemetry, error) {
	t := &Telemetry{log: log}
	var readers []sdkmetric.Option
	if scrapeAddr != "" {
		reader, err := t.serveScrapes(ctx, scrapeAddr)
		if err != nil {
			return nil, fmt.Errorf("--metrics-listen: %w", err)
		}
		readers = append(readers, sdkmetric.WithReader(reader))
	}
	if t.exports("METRICS") {
		if reader, err := autoexport.NewMetricReader(ctx); t.started("OpenTelemetry's metrics", err) {
			readers = append(readers, sdkmetric.WithReader(reader))
		}
	}
	if len(readers) > 0 {
		provider := sdkmetric.NewMeterProvider(readers...)
		t.sinks = append(t.sinks, otel.New(provider))
		t.closers = append(t.closers, provider.Shutdown)
	}
	if t.exports("TRACES") {
		if exporter, err := autoexport.NewSpanExporter(ctx); t.started("spans", err) {
			provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
			t.Tracing = provider
			t.closers = append(t.closers, provider.Shutdown)
		}
	}
	if datadog.Configured() {
		if sink, err := datadog.New(datadog.Options{}); t.started("Datadog's metrics", err) {
			t.sinks = append(t.sinks, sink)
			t.closers = append(t.closers, func(context.Context) error { return sink.Close() })
		}
	}
	return t, nil
}

// exports reports whether the environment says where a signal goes. The library would otherwise try localhost.
func (t *Telemetry) exports(signal string) bool {
	where := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_ENDPOINT"))
	if where == "" {
		return false
	}
	otelapi.SetErrorHandler(otelapi.ErrorHandlerFunc(func(err error) { t.log.Warn("OpenTelemetry", "error", err) }))
	return true
}

func (t *Telemetry) started(what string, err error) bool {
	if err != nil {
		t.log.Warn(what+" are off", "error", err)
	}
	return err == nil
}

func (t *Telemetry) serveScrapes(ctx context.Context, addr string) (sdkmetric.Reader, error) {
	registry := prometheus.NewRegistry()
	reader, err := promexporter.New(promexporter.WithRegisterer(registry), promexporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	at, stop, err := ServeHTTP(ctx, addr, mux, t.log)
	if err != nil {
		return nil, err
	}
	t.Address = at
	t.closers = append(t.closers, func(context.Context) error {
		stop()
		return nil
	})
	t.log.InfoContext(ctx, "serving metrics", "url", "http://"+at+"/metrics")
	return reader, nil
}

// Equip gives cfg the process's logger, metrics and version.
func (t *Telemetry) Equip(cfg *config.Config) {
	cfg.Logger = t.log
	cfg.Version = cmp.Or(cfg.Version, ThisBuild().Version)
	if len(t.sinks) > 0 {
		cfg.Metrics = t.sinks
	}
}

// Close sends what is buffered, as best it can.
func (t *Telemetry) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	for _, closer := range slices.Backward(t.closers) {
		_ = closer(ctx)
	}
}
