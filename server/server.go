// Package server serves Corral's gRPC API. Programs run it as "corral serve", and
// tests through package servertest; this package is not API.
package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc/filters"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/events"
	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases"
	"github.com/corral-cache/corral/server/internal/access"
	"github.com/corral-cache/corral/server/internal/admission"
	"github.com/corral-cache/corral/server/internal/overview"
	"github.com/corral-cache/corral/server/internal/telemetry"
)

// The defaults of the caps in Options.
const (
	defaultMaxConnections   = 20_000
	defaultMaxCalls         = 20_000
	defaultMaxHolds         = 20_000
	defaultMaxSubscribers   = 10_000
	defaultMaxBytesInFlight = 256 << 20
)

// Options configures a Server. Only Store is required.
type Options struct {
	// Store stays the caller's to close, after Shutdown.
	Store  store.Store
	Logger *slog.Logger
	// Traces, if set, gets a span for each call, wait and store call.
	Traces trace.TracerProvider

	// TLS, if set, is required of every connection.
	TLS *tls.Config
	// CertificateEnd, if set, says when TLS's certificate expires.
	CertificateEnd func() time.Time
	// Tokens, if set, returns what a bearer token may do, or nil for an unknown one.
	Tokens func(token string) access.Rights

	// NoDirectReads has clients ask a server for every read, even if they know the store's URL.
	NoDirectReads bool

	// Outboxes are the relays to run. Shutdown closes their databases.
	Outboxes []*outbox.Relay

	// MaxValue is the size of the largest value, up to LargestMaxValue.
	MaxValue int
	// MaxWaiters bounds the keys being waited for, counted once for each call.
	MaxWaiters int
	// MaxConnections bounds the connections on which any call is served.
	MaxConnections int
	// MaxCalls bounds the unary calls that are not waiting; those with priority
	// have as many again.
	MaxCalls int
	// MaxHolds and MaxSubscribers bound the two kinds of stream.
	MaxHolds, MaxSubscribers int
	// MaxBytesInFlight bounds each of: large requests, large requests with
	// priority, large replies, and small ones.
	MaxBytesInFlight int64

	// publicDecoder lets tests serve as a grpc-go without admission's two methods would.
	publicDecoder bool
	// transferTime lets tests shorten the time limits on clients.
	transferTime time.Duration
}

func (o *Options) setDefaults() {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.MaxValue = cmp.Or(o.MaxValue, defaultMaxValue)
	o.MaxWaiters = cmp.Or(o.MaxWaiters, leases.DefaultMaxWaiters)
	o.MaxConnections = cmp.Or(o.MaxConnections, defaultMaxConnections)
	o.MaxCalls = cmp.Or(o.MaxCalls, defaultMaxCalls)
	o.MaxHolds = cmp.Or(o.MaxHolds, defaultMaxHolds)
	o.MaxSubscribers = cmp.Or(o.MaxSubscribers, defaultMaxSubscribers)
	o.MaxBytesInFlight = cmp.Or(o.MaxBytesInFlight, defaultMaxBytesInFlight)
}

// Server is one Corral server.
type Server struct {
	options     Options
	id          string
	started     time.Time
	grpc        *grpc.Server
	health      *health.Server
	hub         *events.Hub
	coordinator *leases.Coordinator
	recorder    *telemetry.Recorder
	admission   *admission.Controller
	pulse       pulse
	board       *board
	// storeFailure is the error of the last ping that failed.
	storeFailure atomic.Pointer[error]

	// stopping ends when Shutdown begins, and running when it has drained.
	stopping    context.Context
	beginStop   context.CancelFunc
	stopRunning context.CancelFunc
	running     sync.WaitGroup
	relaying    sync.WaitGroup
}

// New starts a server's background work. It does not wait for the store.
func New(options Options) *Server {
	options.setDefaults()
	s := &Server{options: options, id: rand.Text(), started: time.Now(), health: health.NewServer()}
	s.stopping, s.beginStop = context.WithCancel(context.Background())
	s.admission = newAdmission(options)
	s.recorder = telemetry.New(options.Store, options.Traces)
	observed := s.recorder.Store()
	s.hub = events.NewHub(observed, options.Logger)
	s.coordinator = leases.New(leases.Options{
		Store:      observed,
		Events:     s.hub,
		Logger:     options.Logger,
		MaxWaiters: options.MaxWaiters,
		Connection: admission.ConnectionID,
		Identify:   callerName,
		Observer:   observer{s.recorder, s.admission},
	})
	s.hub.Roster.Join(processName())
	s.board = &board{server: s, collector: overview.Collector{Roster: s.hub.Roster, Store: options.Store}}
	s.pulse.returned = s.started
	s.addMetrics()

	var check admission.Check
	if options.Tokens != nil {
		check = authorize
	}
	s.grpc = grpc.NewServer(slices.Concat(s.interceptors(), s.transport(), s.admission.ServerOptions())...)
	s.admission.Register(s.grpc, corralv1.CacheService_ServiceDesc, &cacheService{
		coordinator: s.coordinator,
		hub:         s.hub,
		recorder:    s.recorder,
		limits:      limits{maxValue: options.MaxValue},
		stopping:    s.stopping.Done(),
	}, check)
	s.admission.Register(s.grpc, corralv1.DirectReadService_ServiceDesc, &directService{
		store: options.Store, recorder: s.recorder, refuses: options.NoDirectReads,
	}, check)
	s.admission.Register(s.grpc, corralv1.AdminService_ServiceDesc, &adminService{server: s}, check)
	grpc_health_v1.RegisterHealthServer(s.admission.Standard(s.grpc), &healthService{s.health, s.stopping})
	reflection.Register(s.admission.Standard(s.grpc))

	var ctx context.Context
	ctx, s.stopRunning = context.WithCancel(context.Background())
	s.setReady(options.Store.Ping(ctx) == nil)
	s.running.Go(func() { s.hub.Run(ctx, listeners{s.coordinator, s.recorder.HotKeys}) })
	s.running.Go(func() { s.answerRollCalls(ctx) })
	s.running.Go(func() { s.watchStore(ctx) })
	s.running.Go(func() { s.pulse.follow(ctx, s.hub) })
	s.running.Go(func() { s.recorder.Run(ctx) })
	s.startRelays()
	return s
}

func newAdmission(o Options) *admission.Controller {
	public := o.publicDecoder || !admission.CanReadLengths()
	if public {
		o.Logger.Warn("this build's grpc-go cannot refuse a request before it is in memory, so --max-bytes-in-flight does not bound requests that are arriving")
	}
	return admission.New(admission.Options{
		MaxConnections: o.MaxConnections, MaxCalls: o.MaxCalls, MaxHolds: o.MaxHolds, MaxSubscribers: o.MaxSubscribers,
		MaxBytesInFlight: o.MaxBytesInFlight, PublicDecoder: public, TransferTime: o.transferTime, Logger: o.Logger,
	})
}

// observer is the coordinator's leases.Observer. A wait matters to admission as well as to telemetry.
type observer struct {
	*telemetry.Recorder
	admission *admission.Controller
}

func (o observer) Waiting(ctx context.Context, namespace string) (done func()) {
	o.admission.BeginWait(ctx)
	wait := o.TimeWait(ctx, namespace)
	return func() {
		o.admission.EndWait(ctx)
		wait.End()
	}
}

func (s *Server) transport() []grpc.ServerOption {
	o := s.options
	// A client that runs out of HTTP/2 streams queues its Fill behind its own waiters. So
	// it gets more streams than admission's caps allow calls, and meets those caps first.
	streams := 2 * (int64(o.MaxWaiters) + 2*int64(o.MaxCalls) + int64(o.MaxHolds) + int64(o.MaxSubscribers))
	options := []grpc.ServerOption{
		grpc.MaxConcurrentStreams(uint32(min(streams, math.MaxInt32))),
		grpc.ConnectionTimeout(10 * time.Second),
		grpc.MaxHeaderListSize(64 << 10),
		// The server sends no pings: PHP cannot answer one in mid-query, and would
		// lose its lease. TCP's own timers, set by Listen, find vanished hosts.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: math.MaxInt64}),
		// Clients may ping every 5 s. By default grpc-go hangs up on more than one ping in 5 minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 4 * time.Second, PermitWithoutStream: true}),
		// Workers keep their grown stacks from one call to the next.
		grpc.NumStreamWorkers(256),
		// A batch of hits leaves in one system call. Connections share these buffers.
		grpc.WriteBufferSize(128 << 10),
		grpc.WaitForHandlers(true),
	}
	if o.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(o.TLS)))
	}
	if o.Traces != nil {
		options = append(options, grpc.StatsHandler(otelgrpc.NewServerHandler(
			otelgrpc.WithTracerProvider(o.Traces),
			otelgrpc.WithPropagators(propagation.TraceContext{}),
			otelgrpc.WithFilter(filters.All(filters.ServiceName(corralv1.CacheService_ServiceDesc.ServiceName), filters.Not(filters.MethodName("Subscribe")))),
		)))
	}
	return options
}

// Serve accepts connections until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	if err := s.grpc.Serve(s.admission.Listener(listener)); err != nil && s.stopping.Err() == nil {
		return fmt.Errorf("serving on %s: %w", listener.Addr(), err)
	}
	return nil
}
