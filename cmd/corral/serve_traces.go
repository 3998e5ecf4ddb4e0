package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/corral-cache/corral/internal/version"
	"github.com/corral-cache/corral/server"
)

// flushTime is how long a stopping server waits for its trace collector.
const flushTime = time.Second

type traceFlags struct {
	OTLPEndpoint secretFlag `env:"CORRAL_OTLP_ENDPOINT,OTEL_EXPORTER_OTLP_ENDPOINT" help:"OpenTelemetry collector to send traces to." placeholder:"URL"`
	OTLPProtocol string     `env:"CORRAL_OTLP_PROTOCOL,OTEL_EXPORTER_OTLP_PROTOCOL" default:"http/protobuf" help:"http/protobuf or grpc."`
	TraceRatio   float64    `default:"0" help:"Share of the calls that come without a trace to start one for, from 0 to 1."`
}

// configure turns tracing on if there is a collector. flush sends the last spans.
func (f *traceFlags) configure(ctx context.Context, options *server.Options) (flush func(context.Context), err error) {
	if err := within("--trace-ratio", f.TraceRatio, 0, 1); err != nil || f.OTLPEndpoint == "" {
		return func(context.Context) {}, err
	}
	exporter, err := f.exporter(ctx)
	if err != nil {
		return nil, err
	}
	// OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES come last, so they win.
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "corral"), attribute.String("service.version", version.String())),
		resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	logger := options.Logger
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("cannot export traces", "error", err) }))
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(exporter),
		sdktrace.WithResource(service),
		sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(f.TraceRatio))),
	)
	options.Traces = provider
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, flushTime)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}

func (f *traceFlags) exporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	endpoint, err := url.Parse(string(f.OTLPEndpoint))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.Host == "" || endpoint.User != nil {
		return nil, errors.New("--otlp-endpoint: want a URL such as http://collector:4318; credentials go in OTEL_EXPORTER_OTLP_HEADERS")
	}
	switch strings.ToLower(f.OTLPProtocol) {
	case "grpc":
		return otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(endpoint.String()))
	case "http/protobuf":
		const path = "/v1/traces"
		endpoint.Path = strings.TrimSuffix(strings.TrimSuffix(endpoint.Path, "/"), path) + path
		return otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(endpoint.String()))
	default:
		return nil, fmt.Errorf("--otlp-protocol: %q is neither http/protobuf nor grpc", f.OTLPProtocol)
	}
}
