package dualwrite

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/protocol/observe"
)

// continueTraces gives a request a span if its caller has sampled it. The sidecar begins no trace of its own.
func continueTraces(provider trace.TracerProvider) grpc.StreamServerInterceptor {
	tracer := provider.Tracer(observe.Scope)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		headers := propagation.MapCarrier{}
		for _, name := range (propagation.TraceContext{}).Fields() {
			headers[name] = strings.Join(metadata.ValueFromIncomingContext(stream.Context(), name), ",")
		}
		ctx := propagation.TraceContext{}.Extract(stream.Context(), headers)
		if !trace.SpanContextFromContext(ctx).IsSampled() {
			return handle(server, stream)
		}
		ctx, span := tracer.Start(ctx, strings.TrimPrefix(info.FullMethod, "/"), trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
		err := handle(server, tracedStream{stream, ctx})
		if err != nil {
			span.SetStatus(codes.Error, status.Code(err).String())
		}
		return err
	}
}

type tracedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s tracedStream) Context() context.Context { return s.ctx }
