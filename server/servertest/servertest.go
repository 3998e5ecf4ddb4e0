// Package servertest runs a real Corral server inside a test, on a free loopback
// port and the embedded store.
package servertest

import (
	"context"
	"sync"
	"time"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/store/memory"
	"github.com/corral-cache/corral/server"
)

// TB is the part of testing.TB that a Server uses.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Server is a running server. It stops when the test ends.
type Server struct {
	tb    TB
	store store.Store

	mu      sync.Mutex
	addr    string
	running *server.Server
	serving sync.WaitGroup
}

// Start returns a server with an empty store of its own, ready for calls.
func Start(tb TB) *Server {
	tb.Helper()
	embedded := memory.New(memory.Options{})
	tb.Cleanup(embedded.Close)
	return start(tb, embedded)
}

func start(tb TB, shared store.Store) *Server {
	tb.Helper()
	s := &Server{tb: tb, store: shared, addr: "127.0.0.1:0"}
	s.Restart()
	tb.Cleanup(s.Stop)
	return s
}

// Addr is the host and port to connect to.
func (s *Server) Addr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addr
}

// Peer starts another server on the same store.
func (s *Server) Peer() *Server {
	s.tb.Helper()
	return start(s.tb, s.store)
}

// Stop shuts the server down as SIGTERM would, to test an outage. The store keeps its data.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

func (s *Server) stop() {
	if s.running == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.running.Shutdown(ctx)
	s.serving.Wait()
	s.running = nil
}

// Restart stops the server if it is running, and starts it again at the same address.
func (s *Server) Restart() {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
	listener, err := server.Listen(context.Background(), s.addr)
	if err != nil {
		s.tb.Fatalf("starting a Corral server: %v", err)
		return
	}
	running := server.New(server.Options{Store: s.store})
	s.addr, s.running = listener.Addr().String(), running
	// Serve fails only if the listener does, which the test's calls then show.
	s.serving.Go(func() { _ = running.Serve(listener) })
}
