package corral

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
	"google.golang.org/grpc"

	"github.com/corral-cache/corral/clients/go/corral/internal/acquire"
	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/coalesce"
	"github.com/corral-cache/corral/clients/go/corral/internal/direct"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/lease"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/locate"
)

// closeGrace is how long Close waits for loaders to heed their contexts.
const closeGrace = 5 * time.Second

// Client talks to the Corral servers of one deployment, in one namespace.
type Client struct {
	opts   Options
	home   home
	life   *life.Group
	conn   *calls.Conn
	asker  *acquire.Asker
	direct *direct.Reader // nil without Options.Valkey
	runner *runner
	l1s    l1.Set
	spans  spans
	// warnings has each warning of a codec's loss that was logged. The program's types bound it.
	warnings sync.Map

	closeOnce sync.Once
}

// Connect returns a client for the servers at address: host:port, unix:/path,
// or several with commas between them. A name stands for every IP address that
// it resolves to, and the port defaults to 7420.
//
// It fails only on a bad address or option, so an application starts while
// Corral or Valkey is away. [Client.Ping] checks that the servers answer.
func Connect(address string, opts Options) (*Client, error) {
	ownRoute := opts.LookupHost != nil || len(opts.DialOptions) > 0
	opts.setDefaults()
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("corral: %w", err)
	}
	var target valkey.ClientOption
	if opts.Valkey != "" {
		var err error
		if target, err = locate.ParseURL(opts.Valkey); err != nil {
			return nil, fmt.Errorf("corral: %w", err)
		}
	}
	fallbacks := new(calls.Fallbacks)
	servers, err := fleet.Open(address, fleet.Options{
		Timeout:     opts.Timeout,
		LookupHost:  opts.LookupHost,
		DialOptions: dialOptions(&opts, fallbacks),
		Logger:      opts.Logger,
	})
	if err != nil {
		return nil, fmt.Errorf("corral: %w", err)
	}
	c := &Client{opts: opts, life: life.New(), spans: newSpans(opts.TracerProvider)}
	c.home = home{namespace: cmp.Or(opts.Namespace, "default"), address: fleet.Trim(address)}
	if ownRoute {
		c.home.only = c
	}
	c.conn = calls.New(servers, c.life, opts.Namespace, c.opts.noteBreaker)
	senders := coalesce.NewSenders(c.life)
	leases := lease.NewKeeper(c.conn, senders, lease.Options{
		MaxHold: opts.MaxHold, Timeout: opts.Timeout, Logger: opts.Logger,
		Wrote: func(keys []string) { c.l1s.Drop(keys, nil, false) },
	})
	c.asker = acquire.New(c.conn, senders, leases, acquire.Options{LeaseTTL: opts.LeaseTTL, MaxWaiters: opts.MaxWaiters, Tracing: opts.TracerProvider != nil})
	c.runner = newRunner(c, leases, fallbacks)
	if opts.Valkey != "" {
		c.direct = direct.Start(c.life, target, direct.Options{
			Namespace: opts.Namespace, Timeout: opts.Timeout, Fleet: servers, Logger: opts.Logger,
			DropCopies: func() { c.l1s.Drop(nil, nil, true) },
		})
	}
	return c, nil
}

func dialOptions(o *Options, fallbacks *calls.Fallbacks) []grpc.DialOption {
	options := append(calls.DialOptions(o.TLS, o.Name, o.Token, o.Timeout), fallbacks.Report())
	if o.TracerProvider != nil {
		options = append(options, calls.Trace(o.TracerProvider))
	}
	return append(options, o.DialOptions...)
}

// Ping checks that a server answers, accepts the token and reaches its store.
func (c *Client) Ping(ctx context.Context) error {
	_, err := calls.Write(ctx, c.conn, 0, calls.Stub.GetStale, &corralv1.GetStaleRequest{Namespace: c.opts.Namespace, Key: "corral:ping"})
	return failed("ping", err)
}

// Conn is for the generated stubs. A call on it carries the client's
// credentials and goes once, to the next server. It must name its namespace.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn.Fleet }

// Close cancels the running loaders, gives their leases up, and stops
// everything that the client started. It fails only if a loader is still
// running 5 s later.
func (c *Client) Close() error {
	var err error
	c.closeOnce.Do(func() {
		c.life.End()
		c.l1s.Drop(nil, nil, true)
		if !c.life.Wait(closeGrace) && c.runner.loading.Load() > 0 {
			err = errors.New("corral: closed while a loader that ignores its context was still running")
		}
		c.conn.Fleet.Close()
	})
	return err
}
