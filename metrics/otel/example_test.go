package otel_test

import (
	"context"
	"fmt"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/metrics/otel"
)

func Example() {
	reader := sdk.NewManualReader() // or the Prometheus exporter, or a periodic reader for a collector
	cfg := config.Default()
	cfg.Metrics = otel.New(sdk.NewMeterProvider(sdk.WithReader(reader)))

	cfg.Metrics.Count(metrics.Requests, 1) // as a proxy opened with cfg would
	var found metricdata.ResourceMetrics
	err := reader.Collect(context.Background(), &found)
	fmt.Println(found.ScopeMetrics[0].Metrics[0].Name, err)
	// Output: btmigrate.requests <nil>
}
