package otel_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/metrics/otel"
)

// collect returns a line for each series.
func collect(t *testing.T, reader sdk.Reader) (lines []string) {
	var found metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &found); err != nil {
		t.Fatal(err)
	}
	for _, m := range found.ScopeMetrics[0].Metrics {
		add := func(kind string, tags attribute.Set, value float64) {
			lines = append(lines, fmt.Sprintf("%s %s{%s} %v", kind, m.Name, tags.Encoded(attribute.DefaultEncoder()), value))
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[float64]:
			for _, p := range data.DataPoints {
				add("counter", p.Attributes, p.Value)
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				add("gauge", p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add("histogram", p.Attributes, p.Sum)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func tenant(name string) metrics.Tag { return metrics.Tag{Key: metrics.TagTenant, Value: name} }

func TestWhatHasStoppedIsNoLongerReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := sdk.NewManualReader()
		sink := otel.New(sdk.NewMeterProvider(sdk.WithReader(reader)))
		sink.Count(metrics.Errors, 2, tenant("acme"))
		sink.Count(metrics.Errors, 3, tenant("acme"))
		sink.Count(metrics.DirtyReads, 1)
		sink.Gauge(metrics.JobHeartbeat, 1)
		sink.Timing(metrics.ShadowLatency, 250*time.Millisecond)
		sink.Event("moved", "", tenant("acme"))
		lasting := []string{
			"counter btmigrate.dirty_reads{} 1", "counter btmigrate.events{} 1", "histogram btmigrate.shadow.latency{} 0.25",
		}
		all := append([]string{"counter btmigrate.errors{tenant=acme} 5", "gauge btmigrate.job.heartbeat{} 1"}, lasting...)
		slices.Sort(all)
		if diff := cmp.Diff(all, collect(t, reader)); diff != "" {
			t.Error(diff)
		}
		time.Sleep(metrics.TenantTagLife + time.Second)
		if diff := cmp.Diff(lasting, collect(t, reader)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestTenantsOfAnyNameStayApart(t *testing.T) {
	reader := sdk.NewManualReader()
	sink := otel.New(sdk.NewMeterProvider(sdk.WithReader(reader)))
	long := strings.Repeat("é", 2000)
	names := []string{"\xff", "\xfe", `"\xff"`, "a\nb", "", long + "1", long + "2"}
	for _, name := range names {
		sink.Count(metrics.Errors, 1, tenant(name))
	}
	lines := collect(t, reader)
	if len(lines) != len(names) {
		t.Errorf("%d tenants gave %q", len(names), lines)
	}
	for _, line := range lines {
		if len(line) > 300 || strings.ToValidUTF8(line, "") != line {
			t.Errorf("a series is %q", line)
		}
	}
}
