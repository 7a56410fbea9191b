package observe

import (
	"context"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Scope is the name under which spans are reported.
const Scope = "github.com/btmigrate/btmigrate"

// The steps of a write that have a span.
const (
	SpanIntent = "btmigrate.intent"
	SpanSource = "btmigrate.source"
	SpanTarget = "btmigrate.target"
)

// Span is a step of a request that its caller traces. The zero Span is none, and costs nothing.
type Span struct{ span trace.Span }

// StartSpan starts a span under the caller's, with the caller's provider, if that span is being recorded.
func StartSpan(ctx context.Context, name string) (context.Context, Span) {
	parent := trace.SpanFromContext(ctx)
	if !parent.IsRecording() {
		return ctx, Span{}
	}
	ctx, span := parent.TracerProvider().Tracer(Scope).Start(ctx, name)
	return ctx, Span{span}
}

// CallersSpan returns the span of ctx, if that is being recorded.
func CallersSpan(ctx context.Context) Span {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		return Span{span}
	}
	return Span{}
}

// Child starts a span under s, for a step that may outlive the request.
func (s Span) Child(name string) Span {
	if s.span == nil {
		return s
	}
	_, child := StartSpan(trace.ContextWithSpan(context.Background(), s.span), name)
	return child
}

// IsZero reports whether s is none.
func (s Span) IsZero() bool { return s.span == nil }

// End ends the span. Of an error it keeps only the code, as the message may hold a key.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil {
		s.span.SetStatus(codes.Error, status.Code(bt.Status(err)).String())
	}
	s.span.End()
}
