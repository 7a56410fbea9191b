package dualwrite_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// under returns the spans that have ended right under parent, in the order in which they began.
func under(spans *tracetest.SpanRecorder, parent trace.SpanContext) (names []string, last trace.SpanContext) {
	for _, span := range spans.Started() {
		if span.Parent().SpanID() != parent.SpanID() || span.EndTime().IsZero() {
			continue
		}
		name := span.Name()
		if span.Status().Code == codes.Error {
			name += " " + span.Status().Description
		}
		names = append(names, name)
		last = span.SpanContext()
	}
	return names, last
}

var dualWrite = []string{"btmigrate.intent", "btmigrate.source", "btmigrate.target"}

func TestAWritesSpansLieUnderItsCallers(t *testing.T) {
	for rung, want := range map[tenants.Rung][]string{
		tenants.RungPending:    {"btmigrate.source"},
		tenants.RungReplicate:  {"btmigrate.source", "btmigrate.target"},
		tenants.RungSwitchRead: dualWrite,
		tenants.RungStopWrite:  {"btmigrate.target"},
	} {
		t.Run(fmt.Sprint(rung), func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				b.Force(rung, "acme")
				app, spans := b.App("app"), tracetest.NewSpanRecorder()
				provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))
				otel.SetTracerProvider(provider) // Google's client makes its span with that one
				defer otel.SetTracerProvider(noop.NewTracerProvider())
				ctx, caller := provider.Tracer("app").Start(b.Ctx, "checkout")
				b.Must(app.Apply(ctx, "acme#u#p", testbed.SetValue("v")))
				time.Sleep(time.Second)
				_, apply := under(spans, caller.SpanContext())
				if got, _ := under(spans, apply); !slices.Equal(got, want) {
					t.Errorf("the spans under the caller's Apply are %q, want %q", got, want)
				}
			})
		})
	}
}

func TestTheSidecarContinuesItsCallersTrace(t *testing.T) {
	t.Parallel()
	b := testbed.Listen(t, testbed.Options{})
	b.Force(tenants.RungSwitchRead, "acme")
	spans := tracetest.NewSpanRecorder()
	s := dualwrite.Sidecar{Listen: "127.0.0.1:0", Tracing: sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))}
	table := stockClient(b, dial(b, sidecar(b, s, b.Config), insecure.NewCredentials())).Open(testbed.Source)
	b.Set(table, "acme#u#untraced", "v")

	ctx, caller := sdk.NewTracerProvider().Tracer("app").Start(b.Ctx, "checkout")
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	b.Must(table.Apply(metadata.NewOutgoingContext(b.Ctx, metadata.New(headers)), "acme#u#p", testbed.SetValue("v")))
	for limit := time.Now().Add(time.Minute); len(spans.Ended()) < 4 && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
	served, request := under(spans, caller.SpanContext())
	steps, _ := under(spans, request)
	if !slices.Equal(served, []string{"google.bigtable.v2.Bigtable/MutateRow"}) || !slices.Equal(steps, dualWrite) ||
		request.TraceID() != caller.SpanContext().TraceID() || len(spans.Started()) != 4 {
		t.Errorf("of %d spans, %q are under the caller's, and %q under that", len(spans.Started()), served, steps)
	}
}
