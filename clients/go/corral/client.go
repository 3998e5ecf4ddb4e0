package corral

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// closeGrace is how long Close waits for loaders to heed their contexts.
const closeGrace = 5 * time.Second

// Client talks to the Corral servers of one deployment, in one namespace.
type Client struct {
	opts    Options
	fleet   *fleet.Fleet
	breaker *gobreaker.CircuitBreaker[struct{}]
	tracer  trace.Tracer // nil when tracing is off

	reads     batcher
	waits     waitRoom
	fallbacks fallbackQueues

	refreshSlots  slots
	fallbackSlots slots
	resendSlots   slots

	// loading counts the running loaders.
	loading atomic.Int32
	// loggedFallback is when a fallback was last logged, in Unix seconds.
	loggedFallback atomic.Int64
	l1s            atomic.Pointer[[]dropper]

	// life ends when Close is called. mu orders that against additions to running and l1s.
	life      context.Context
	end       context.CancelFunc
	mu        sync.RWMutex
	running   sync.WaitGroup
	closeOnce sync.Once
}

// Connect returns a client for the servers at address: host:port, unix:/path,
// or several with commas between them. A name stands for every IP address that
// it resolves to, and the port defaults to 7420.
//
// It fails only on a bad address or option, so an application starts while
// Corral is away. [Client.Ping] checks that the servers answer.
func Connect(address string, opts Options) (*Client, error) {
	opts.setDefaults()
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("corral: %w", err)
	}
	servers, err := fleet.Open(address, fleet.Options{
		Timeout:     opts.Timeout,
		LookupHost:  opts.LookupHost,
		DialOptions: dialOptions(&opts),
		Logger:      opts.Logger,
	})
	if err != nil {
		return nil, fmt.Errorf("corral: %w", err)
	}
	c := &Client{
		opts:          opts,
		fleet:         servers,
		breaker:       newBreaker(&opts),
		refreshSlots:  make(slots, opts.MaxRefreshes),
		fallbackSlots: make(slots, opts.MaxFallbacks),
		resendSlots:   make(slots, maxResends),
	}
	if opts.TracerProvider != nil {
		c.tracer = opts.TracerProvider.Tracer(tracerName)
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.reads.init(c)
	c.waits = waitRoom{client: c, lines: map[question]*waitLine{}}
	c.fallbacks.byKey = map[string]*fallbackQueue{}
	c.l1s.Store(new([]dropper))
	return c, nil
}

// Ping checks that a server answers, accepts the token and reaches its store.
func (c *Client) Ping(ctx context.Context) error {
	_, err := write(ctx, c, 0, stub.GetStale, &corralv1.GetStaleRequest{Namespace: c.opts.Namespace, Key: "corral:ping"})
	return failed("ping", err)
}

// Conn is for the generated stubs. A call on it carries the client's
// credentials and goes once, to the next server. It must name its namespace.
func (c *Client) Conn() grpc.ClientConnInterface { return c.fleet }

// Close cancels the running loaders, gives their leases up, and stops
// everything that the client started. It fails only if a loader is still
// running 5 s later.
func (c *Client) Close() error {
	var err error
	c.closeOnce.Do(func() {
		c.mu.Lock()
		c.end()
		c.mu.Unlock()
		c.dropCopies(nil, nil, true)

		idle := make(chan struct{})
		go func() {
			c.running.Wait()
			close(idle)
		}()
		select {
		case <-idle:
		case <-time.After(closeGrace):
			if c.loading.Load() > 0 {
				err = errors.New("corral: closed while a loader that ignores its context was still running")
			}
		}
		c.fleet.Close()
	})
	return err
}

// spawn runs f in a goroutine that Close waits for. It reports false, and does
// not run f, once Close has been called.
func (c *Client) spawn(f func()) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.life.Err() != nil {
		return false
	}
	c.running.Go(f)
	return true
}

// untilClosed returns a context that also ends when the client is closed.
func (c *Client) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// slots is a semaphore: send to take a slot.
type slots chan struct{}

func (s slots) tryTake() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) free() { <-s }
