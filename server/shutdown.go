package server

import (
	"context"
	"time"
)

const (
	// quietTime is how long after its last call a stopping server keeps connections
	// open. An idle PHP worker never answers the GOAWAY, nor does a subscriber that
	// has stopped reading.
	quietTime = 500 * time.Millisecond
	quietPoll = 10 * time.Millisecond
)

// Shutdown turns the server not ready, ends waits and streams so that clients go
// elsewhere, keeps held leases alive, and lets other calls finish until ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	s.health.Shutdown()
	s.beginStop()
	s.coordinator.Drain()

	drained := make(chan struct{})
	go func() {
		defer close(drained)
		s.grpc.GracefulStop()
	}()
	if !s.awaitQuiet(ctx, drained) {
		s.admission.CloseConnections()
		s.grpc.Stop()
		<-drained
	}
	s.relaying.Wait()
	s.hub.SayGoodbye(ctx)
	s.stopRunning()
	s.running.Wait()
	s.coordinator.Close()
}

// awaitQuiet returns when there is nothing left worth waiting for, and reports
// whether the clients have all gone by themselves.
func (s *Server) awaitQuiet(ctx context.Context, drained <-chan struct{}) bool {
	ticker := time.NewTicker(quietPoll)
	defer ticker.Stop()
	for quiet := time.Duration(0); quiet < quietTime; quiet += quietPoll {
		select {
		case <-drained:
			return true
		case <-ctx.Done():
			return false
		case <-ticker.C:
		}
		if s.admission.Busy() {
			quiet = 0
		}
	}
	return false
}
