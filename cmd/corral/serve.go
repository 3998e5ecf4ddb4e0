package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/store/memory"
	"github.com/corral-cache/corral/internal/store/valkey"
	"github.com/corral-cache/corral/internal/version"
	"github.com/corral-cache/corral/server"
)

const (
	// drainTime is how long calls may run after a signal, and exitTime how long
	// anything may: a store or a trace collector can be away just then.
	drainTime  = 3 * time.Second
	exitTime   = 4500 * time.Millisecond
	largestCap = 10_000_000
)

type serveCommand struct {
	Listen      string     `default:"127.0.0.1:7420" help:"Address for gRPC: HOST:PORT or unix:PATH."`
	AdminListen string     `default:"127.0.0.1:7421" help:"Address for probes, metrics and the status page."`
	LogLevel    slog.Level `default:"info" help:"debug (logs every call), info, warn or error."`
	LogFormat   string     `default:"text" help:"text or json."`

	Store  storeFlags  `embed:"" group:"Store"`
	Relay  relayFlags  `embed:"" group:"Outbox"`
	Access accessFlags `embed:"" group:"Access"`
	Caps   capFlags    `embed:"" group:"Caps"`
	Traces traceFlags  `embed:"" group:"Traces"`
}

type storeFlags struct {
	Valkey         secretFlag `help:"Valkey to keep entries in. Without it, they are kept in this process." placeholder:"URL"`
	Embedded       bool       `help:"Allow the embedded store off loopback. Each server then has a cache of its own."`
	MinReplicas    int        `help:"Replicas that must have an Invalidate or a Put before it is acknowledged." placeholder:"N"`
	MaxMemory      byteSize   `default:"256MiB" bare:"1048576" help:"Memory for the embedded store's entries."`
	TrustSnapshots bool       `help:"Keep the cache when Valkey restarts from a snapshot, though invalidated values may then be served again."`
	NoDirectReads  bool       `help:"Have clients ask a server for every read, even if they were given the URL of Valkey."`
	LedgerSize     int        `default:"100000" help:"Marks in each namespace's tag ledger."`
}

type capFlags struct {
	MaxValue         byteSize `default:"8MiB" bare:"1024" help:"Size of the largest value, up to 32MiB."`
	MaxConnections   int      `default:"20000" help:"Open connections."`
	MaxCalls         int      `default:"20000" help:"Calls at work. Fill, ReleaseLease and Invalidate have as many again."`
	MaxWaiters       int      `default:"50000" help:"Keys being waited for, counted once for each call."`
	MaxHolds         int      `default:"20000" help:"HoldLease streams."`
	MaxSubscribers   int      `default:"10000" help:"Subscribe streams."`
	MaxBytesInFlight byteSize `default:"256MiB" bare:"65536" help:"Memory for each of: large requests, those with priority, and large replies."`
}

func (c *serveCommand) Run(ctx context.Context) error {
	options, err := c.options(ctx)
	if err != nil {
		return exitError{err, statusUsage}
	}
	flushTraces, err := c.Traces.configure(ctx, &options)
	if err != nil {
		return exitError{err, statusUsage}
	}
	listener, err := c.Access.listen(ctx, c.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	adminListener, err := c.Access.listen(ctx, c.AdminListen)
	if err != nil {
		return fmt.Errorf("--admin-listen: %w", err)
	}
	defer adminListener.Close()
	exposed := cmp.Or(c.Access.check("--listen", listener), c.Access.check("--admin-listen", adminListener))
	if err := errors.Join(c.Store.check(listener), exposed); err != nil {
		return exitError{err, statusUsage}
	}
	if options.Outboxes, err = c.Relay.open(c.Store, options.Logger); err != nil {
		return exitError{err, statusUsage}
	}
	if options.Store, err = c.Store.open(options.Logger); err != nil {
		return usagef("--valkey: %w", err)
	}

	defer padHeap()()
	if c.Store.Valkey == "" {
		go limitMemory(ctx, int64(c.Store.MaxMemory))
	}
	srv := server.New(options)
	failed := make(chan error, 2)
	go func() { failed <- srv.Serve(listener) }()
	admin := c.serveAdmin(srv, adminListener, options.Logger, failed)
	defer admin.Close()
	fmt.Printf("corral: serving on %s, admin on %s\n", addressOf(listener), addressOf(adminListener))
	if options.Tokens != nil && options.TLS == nil && !local(listener) {
		options.Logger.Warn("tokens cross the network in the clear; pass --tls-cert and --tls-key")
	}
	options.Logger.Debug("started", "version", version.String())

	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	shutDown(context.WithoutCancel(ctx), srv, options, flushTraces)
	return err
}

func (c *serveCommand) options(ctx context.Context) (options server.Options, err error) {
	caps := c.Caps
	options = server.Options{
		NoDirectReads:    c.Store.NoDirectReads,
		MaxValue:         int(caps.MaxValue),
		MaxConnections:   caps.MaxConnections,
		MaxCalls:         caps.MaxCalls,
		MaxWaiters:       caps.MaxWaiters,
		MaxHolds:         caps.MaxHolds,
		MaxSubscribers:   caps.MaxSubscribers,
		MaxBytesInFlight: int64(caps.MaxBytesInFlight),
	}
	if caps.MaxValue > server.LargestMaxValue {
		return options, errors.New("--max-value: the limit is 32MiB")
	}
	switch logging := (&slog.HandlerOptions{Level: c.LogLevel}); strings.ToLower(c.LogFormat) {
	case "text":
		options.Logger = slog.New(slog.NewTextHandler(os.Stderr, logging))
	case "json":
		options.Logger = slog.New(slog.NewJSONHandler(os.Stderr, logging))
	default:
		return options, fmt.Errorf("--log-format: %q is neither text nor json", c.LogFormat)
	}
	err = cmp.Or(
		within("--max-connections", caps.MaxConnections, 1, largestCap),
		within("--max-calls", caps.MaxCalls, 1, largestCap),
		within("--max-waiters", caps.MaxWaiters, 1, largestCap),
		within("--max-holds", caps.MaxHolds, 1, largestCap),
		within("--max-subscribers", caps.MaxSubscribers, 1, largestCap),
		within("--ledger-size", c.Store.LedgerSize, 1, largestCap),
		within("--min-replicas", c.Store.MinReplicas, 0, 100),
	)
	if err == nil {
		err = c.Access.configure(ctx, &options)
	}
	return options, err
}

func (c *serveCommand) serveAdmin(srv *server.Server, listener net.Listener, logger *slog.Logger, failed chan<- error) *http.Server {
	admin := &http.Server{
		Handler:        srv.AdminHandler(c.Access.audience(listener)),
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	listener = server.CapAdmin(listener)
	if c.Access.adminConfig != nil {
		listener = tls.NewListener(listener, c.Access.adminConfig)
	}
	go func() { failed <- admin.Serve(listener) }()
	return admin
}

func shutDown(ctx context.Context, srv *server.Server, options server.Options, flushTraces func(context.Context)) {
	options.Logger.Info("shutting down")
	ctx, cancel := context.WithTimeout(ctx, exitTime)
	defer cancel()
	go func() {
		defer cancel()
		drain, endDrain := context.WithTimeout(ctx, drainTime)
		defer endDrain()
		srv.Shutdown(drain)
		options.Store.Close()
		flushTraces(ctx)
	}()
	if <-ctx.Done(); errors.Is(ctx.Err(), context.DeadlineExceeded) {
		options.Logger.Warn("exiting before the store or the trace collector has answered")
	}
}

func (f *storeFlags) check(listener net.Listener) error {
	switch {
	case f.Valkey != "" && f.Embedded:
		return errors.New("--embedded and --valkey exclude each other")
	case f.Valkey != "":
		return nil
	case f.MinReplicas != 0:
		return errors.New("--min-replicas needs --valkey: the embedded store has no replicas")
	case !local(listener) && !f.Embedded:
		return errors.New("--listen is not on loopback: pass --valkey, or --embedded if this is the only server")
	default:
		return nil
	}
}

func (f *storeFlags) open(logger *slog.Logger) (store.Store, error) {
	if f.Valkey == "" {
		return memory.New(memory.Options{MaxBytes: int64(f.MaxMemory), LedgerSize: f.LedgerSize}), nil
	}
	return valkey.Open(valkey.Options{URL: string(f.Valkey), MinReplicas: f.MinReplicas, LedgerSize: f.LedgerSize, TrustSnapshots: f.TrustSnapshots, Logger: logger})
}
