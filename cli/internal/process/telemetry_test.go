package process

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/metrics"
)

func TestACollectorGetsMetricsAndSpansByTheEnd(t *testing.T) {
	var received sync.Map
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received.Store(r.URL.Path, string(body))
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
	telemetry := startTelemetry(t)

	var cfg config.Config
	telemetry.Equip(&cfg)
	cfg.Metrics.Count(metrics.Requests, 1)
	_, span := telemetry.Tracing.Tracer("test").Start(t.Context(), "a-span")
	span.End()
	telemetry.Close()

	for path, want := range map[string]string{"/v1/metrics": metrics.Requests, "/v1/traces": "a-span"} {
		if body, ok := received.Load(path); !ok || !strings.Contains(body.(string), want) {
			t.Errorf("%s got %q, which lacks %s", path, body, want)
		}
	}
}

func TestNothingIsSentUnlessTheEnvironmentSaysWhere(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	telemetry := startTelemetry(t)
	defer telemetry.Close()
	var cfg config.Config
	telemetry.Equip(&cfg)
	if cfg.Metrics != nil || telemetry.Tracing != nil {
		t.Errorf("metrics go to %v, and spans to %v", cfg.Metrics, telemetry.Tracing)
	}
}

func startTelemetry(t *testing.T) *Telemetry {
	for _, name := range []string{
		"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "DD_DOGSTATSD_URL", "DD_AGENT_HOST",
	} {
		t.Setenv(name, "")
	}
	telemetry, err := StartTelemetry(t.Context(), slog.New(slog.DiscardHandler), "")
	if err != nil {
		t.Fatal(err)
	}
	return telemetry
}
