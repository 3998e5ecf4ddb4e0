package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/store/memory"
	"github.com/corral-cache/corral/internal/store/valkey"
	"github.com/corral-cache/corral/server"
)

// drainTime leaves the process time to exit within 5 s of a signal.
const drainTime = 3 * time.Second

type serveCommand struct {
	Listen      string     `default:"127.0.0.1:7420" help:"Address for gRPC: HOST:PORT or unix:PATH."`
	AdminListen string     `default:"127.0.0.1:7421" help:"Address for probes."`
	Valkey      string     `help:"Valkey to keep entries in. Without it, they are kept in this process." placeholder:"URL"`
	Embedded    bool       `help:"Allow the embedded store off loopback. Each server then has a cache of its own."`
	MinReplicas int        `help:"Replicas that must have an Invalidate or a Put before it is acknowledged." placeholder:"N"`
	MaxMemory   byteSize   `default:"256MiB" help:"Memory for the embedded store's entries."`
	MaxValue    byteSize   `default:"8MiB" help:"Size of the largest value, up to 32MiB."`
	LogLevel    slog.Level `default:"info" help:"debug (logs every call), info, warn or error."`

	Access accessFlags `embed:"" group:"Access"`
}

func (c *serveCommand) Run(ctx context.Context) error {
	if c.MaxValue > server.LargestMaxValue {
		return errors.New("--max-value: the limit is 32MiB")
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: c.LogLevel}))
	options := server.Options{Logger: logger, MaxValue: int(c.MaxValue)}
	if err := c.Access.configure(ctx, &options); err != nil {
		return err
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
	shared, err := c.openStore(listener.Addr(), logger)
	if err != nil {
		return err
	}
	defer shared.Close()
	if err := cmp.Or(c.Access.check("--listen", listener), c.Access.check("--admin-listen", adminListener)); err != nil {
		return err
	}

	options.Store = shared
	srv := server.New(options)
	admin := &http.Server{Handler: srv.AdminHandler(), ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 2)
	go func() { failed <- srv.Serve(listener) }()
	go func() { failed <- admin.Serve(adminListener) }()
	fmt.Printf("corral: serving on %s, admin on %s\n", addressOf(listener), addressOf(adminListener))

	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	srv.Shutdown(drain)
	return errors.Join(err, admin.Close())
}

func (c *serveCommand) openStore(addr net.Addr, logger *slog.Logger) (store.Store, error) {
	tcp, isTCP := addr.(*net.TCPAddr)
	switch {
	case c.Valkey != "" && c.Embedded:
		return nil, errors.New("--embedded and --valkey exclude each other")
	case c.Valkey != "":
		opened, err := valkey.Open(valkey.Options{URL: c.Valkey, MinReplicas: c.MinReplicas, Logger: logger})
		if err != nil {
			return nil, fmt.Errorf("--valkey: %w", err)
		}
		return opened, nil
	case c.MinReplicas != 0:
		return nil, errors.New("--min-replicas needs --valkey: the embedded store has no replicas")
	case isTCP && !tcp.IP.IsLoopback() && !c.Embedded:
		return nil, errors.New("--listen is not on loopback: pass --valkey, or --embedded if this is the only server")
	default:
		return memory.New(memory.Options{MaxBytes: int64(c.MaxMemory)}), nil
	}
}
