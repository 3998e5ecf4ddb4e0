package telemetry

import (
	"context"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Calls has the interceptors that count finished calls, and time the unary ones. It maps
// full method names to their series; a method that it does not have is not counted.
type Calls map[string]*method

// method has one method's series, so that a call which succeeds looks up no label.
type method struct {
	name    string
	history *history
	byCode  *prometheus.CounterVec
	ok      prometheus.Counter
	took    prometheus.Observer
}

// Calls creates the series of the services' methods.
func (r *Recorder) Calls(services ...grpc.ServiceDesc) Calls {
	calls := Calls{}
	add := func(service, name string, took prometheus.Observer) {
		byCode := r.vectors.requests
		// Alerts on these codes need the series to exist before the first failure.
		for _, code := range []codes.Code{codes.Unavailable, codes.ResourceExhausted, codes.Internal} {
			byCode.WithLabelValues(name, code.String())
		}
		calls["/"+service+"/"+name] = &method{name, &r.history, byCode, byCode.WithLabelValues(name, codes.OK.String()), took}
	}
	for _, service := range services {
		for _, unary := range service.Methods {
			add(service.ServiceName, unary.MethodName, r.vectors.requestTime.WithLabelValues(unary.MethodName))
		}
		for _, stream := range service.Streams {
			add(service.ServiceName, stream.StreamName, nil)
		}
	}
	return calls
}

// Unary is a grpc.UnaryServerInterceptor.
func (c Calls) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	began := time.Now()
	reply, err := handler(ctx, request)
	if m := c[info.FullMethod]; m != nil {
		m.count(err)
		m.took.Observe(time.Since(began).Seconds())
		if err == nil {
			m.countFallbacks(ctx)
		} else if m.name == "Invalidate" {
			m.history.failedInvalidations.Add(1)
		}
	}
	return reply, err
}

// Stream is a grpc.StreamServerInterceptor.
func (c Calls) Stream(impl any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	err := handler(impl, stream)
	if m := c[info.FullMethod]; m != nil {
		m.count(err)
	}
	return err
}

func (m *method) count(err error) {
	if err == nil {
		m.ok.Inc()
	} else {
		m.byCode.WithLabelValues(m.name, status.Code(err).String()).Inc()
	}
}

// countFallbacks takes the report that a call may carry. A client repeats a report until a call with it succeeds.
func (m *method) countFallbacks(ctx context.Context) {
	if report := metadata.ValueFromIncomingContext(ctx, "corral-fallbacks"); len(report) > 0 {
		if loads, err := strconv.ParseUint(report[0], 10, 32); err == nil {
			m.history.fallbacks.Add(int64(loads))
		}
	}
}
