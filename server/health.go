package server

import (
	"context"
	"time"

	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	pingWhileUp   = 500 * time.Millisecond
	pingWhileDown = 50 * time.Millisecond
)

// Ready reports whether the store answers and the server is not shutting down.
func (s *Server) Ready(ctx context.Context) bool {
	response, err := s.health.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err == nil && response.Status == grpc_health_v1.HealthCheckResponse_SERVING
}

func (s *Server) setReady(ready bool) {
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if ready {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(corralv1.CacheService_ServiceDesc.ServiceName, status)
}

// watchStore keeps readiness in step with the store, and logs each change once.
func (s *Server) watchStore(ctx context.Context) {
	for wasUp := true; ; {
		err := s.options.Store.Ping(ctx)
		if ctx.Err() != nil {
			return
		}
		up, pause := err == nil, pingWhileUp
		switch {
		case up && !wasUp:
			s.options.Logger.Info("the store answers; ready")
		case !up && wasUp:
			s.options.Logger.Warn("the store does not answer; not ready", "error", err)
		}
		if s.setReady(up); !up {
			pause = pingWhileDown
		}
		wasUp = up
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// healthService ends its Watch streams at shutdown, which would otherwise wait for them.
type healthService struct {
	*health.Server
	stopping context.Context
}

func (h *healthService) Watch(request *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.stopping, cancel)()
	return h.Server.Watch(request, healthStream{stream, ctx})
}

type healthStream struct {
	grpc_health_v1.Health_WatchServer
	ctx context.Context
}

func (s healthStream) Context() context.Context { return s.ctx }
