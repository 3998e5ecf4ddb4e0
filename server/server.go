// Package server serves Corral's gRPC API. Programs run it as "corral serve", and
// tests through package servertest; this package is not API.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/access"
	"github.com/corral-cache/corral/internal/events"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases"
)

// Options configures a Server. Only Store is required.
type Options struct {
	// Store stays the caller's to close, after Shutdown.
	Store  store.Store
	Logger *slog.Logger
	// MaxValue is the size of the largest value, up to LargestMaxValue.
	MaxValue int
	// MaxWaiters bounds the keys being waited for, counted once for each call.
	MaxWaiters int
	// TLS, if set, is required of every connection.
	TLS *tls.Config
	// Tokens, if set, returns what a bearer token may do, or nil for an unknown one.
	Tokens func(token string) access.Grant
}

// Server is one Corral server.
type Server struct {
	options     Options
	grpc        *grpc.Server
	health      *health.Server
	hub         *events.Hub
	coordinator *leases.Coordinator

	// stopping ends when Shutdown begins, and running when it has drained.
	stopping    context.Context
	beginStop   context.CancelFunc
	stopRunning context.CancelFunc
	running     sync.WaitGroup
}

// New starts a server's background work. It does not wait for the store.
func New(options Options) *Server {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.MaxValue = cmp.Or(options.MaxValue, DefaultMaxValue)
	s := &Server{options: options, health: health.NewServer(), hub: events.NewHub(options.Store, options.Logger)}
	s.stopping, s.beginStop = context.WithCancel(context.Background())
	s.coordinator = leases.New(leases.Options{
		Store:      options.Store,
		Events:     s.hub,
		Logger:     options.Logger,
		MaxWaiters: options.MaxWaiters,
		Identify:   callerName,
	})

	transport := insecure.NewCredentials()
	if options.TLS != nil {
		transport = credentials.NewTLS(options.TLS)
	}
	s.grpc = grpc.NewServer(append(s.interceptors(),
		grpc.Creds(transport),
		grpc.MaxRecvMsgSize(maxRequest),
		// The server sends no pings: PHP cannot answer one in mid-query, and would
		// lose its lease. TCP keepalive, set by Listen, finds vanished hosts.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Duration(1<<63 - 1)}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 4 * time.Second, PermitWithoutStream: true}),
		// Fixed windows also turn off the pings that measure bandwidth.
		grpc.StaticStreamWindowSize(1<<20),
		grpc.StaticConnWindowSize(4<<20),
		// Workers keep their grown stacks from one call to the next.
		grpc.NumStreamWorkers(64),
		grpc.WaitForHandlers(true),
	)...)
	corralv1.RegisterCacheServiceServer(s.grpc, &cacheService{
		coordinator: s.coordinator,
		hub:         s.hub,
		limits:      limits{maxValue: options.MaxValue},
		stopping:    s.stopping.Done(),
	})
	grpc_health_v1.RegisterHealthServer(s.grpc, &healthService{s.health, s.stopping})
	reflection.Register(s.grpc)

	var ctx context.Context
	ctx, s.stopRunning = context.WithCancel(context.Background())
	s.setReady(options.Store.Ping(ctx) == nil)
	s.running.Go(func() { s.hub.Run(ctx, s.coordinator) })
	s.running.Go(func() { s.watchStore(ctx) })
	return s
}

// Serve accepts connections until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	if err := s.grpc.Serve(listener); err != nil && s.stopping.Err() == nil {
		return fmt.Errorf("serving on %s: %w", listener.Addr(), err)
	}
	return nil
}

// Shutdown turns the server not ready, ends waits and streams so that clients go
// elsewhere, keeps held leases alive, and lets other calls finish until ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	s.health.Shutdown()
	s.beginStop()
	s.coordinator.Drain()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.grpc.GracefulStop()
	s.stopRunning()
	s.running.Wait()
	s.coordinator.Close()
}
