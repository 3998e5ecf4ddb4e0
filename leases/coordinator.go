package leases

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
)

// DefaultMaxWaiters is the default of Options.MaxWaiters.
const DefaultMaxWaiters = 50_000

// Publisher tells every server, this one included, about a write.
type Publisher interface {
	Publish(ctx context.Context, event *stored.Event) error
}

// Options configures a Coordinator. Store and Events are required.
type Options struct {
	Store  store.Store
	Events Publisher
	Logger *slog.Logger
	// MaxWaiters bounds the keys being waited for, counted once for each call.
	MaxWaiters int
	// Identify names the caller of a write, for operators.
	Identify func(ctx context.Context) string
	// Observer, if set, feeds metrics.
	Observer Observer
}

// Result is the answer to one request of a batch.
type Result[T any] struct {
	Response T
	Err      error
}

// Coordinator applies the rules to a store on behalf of one server. Its state
// is only who waits here, so any number of them can share a store.
type Coordinator struct {
	store    store.Store
	events   Publisher
	logger   *slog.Logger
	identify func(ctx context.Context) string
	// The simulation replaces random, and has yield put in order the goroutines
	// that wake together, so that a seed decides a whole run.
	random func() uint64
	yield  func(ctx context.Context)

	observer Observer

	lanes   lanes
	watches watches
	queues  poolQueues

	stopping chan struct{}
	stop     sync.Once
	// chores are goroutines that outlive a call. Each makes a few store calls.
	chores sync.WaitGroup
	// orphanRetries counts the chores that wait for the store, to end a lease.
	orphanRetries atomic.Int32
}

// name is a key or a pool with its namespace.
type name struct{ namespace, name string }

// New returns a Coordinator. Pass it every event with Notify.
func New(options Options) *Coordinator {
	c := &Coordinator{
		store:    options.Store,
		events:   options.Events,
		logger:   cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		identify: options.Identify,
		random:   rand.Uint64,
		yield:    func(context.Context) {},
		observer: cmp.Or[Observer](options.Observer, noObserver{}),
		stopping: make(chan struct{}),
	}
	if c.identify == nil {
		c.identify = func(context.Context) string { return "" }
	}
	c.lanes.queued = map[name][]*update{}
	c.watches.init(c, cmp.Or(options.MaxWaiters, DefaultMaxWaiters))
	c.queues.byPool = map[name]map[int]*poolQueue{}
	return c
}

// Notify wakes the waiters that an event concerns. It does not block.
func (c *Coordinator) Notify(event *stored.Event) {
	c.watches.wake(event.Namespace, event.Keys...)
	c.watches.wake(event.Namespace, event.WokenKeys...)
	for _, pool := range event.Pools {
		c.queues.wake(name{event.Namespace, pool})
	}
}

// Resync wakes every waiter, after events may have been lost. It does not block.
func (c *Coordinator) Resync() {
	c.watches.wakeAll()
}

// Drain ends waits and holds, now and from now on, with ErrStopping. Held
// leases are first extended to the end of their holds. Other calls still work.
func (c *Coordinator) Drain() {
	c.stop.Do(func() { close(c.stopping) })
}

// Close waits for background work. Call it once no call is running.
func (c *Coordinator) Close() {
	c.Drain()
	c.chores.Wait()
}

// interrupted is why a wait or a hold must end now, if it must.
func (c *Coordinator) interrupted(ctx context.Context) error {
	select {
	case <-c.stopping:
		return ErrStopping
	default:
		return ctx.Err()
	}
}

func (c *Coordinator) now() int64 { return c.store.Now().UnixMilli() }

func (c *Coordinator) moment(ledger store.Ledger) moment {
	return moment{now: c.now(), ledger: ledger, random: c.random()}
}

// later runs work that the caller must not wait for, typically because the
// store has just failed it.
func (c *Coordinator) later(ctx context.Context, work func(ctx context.Context)) {
	ctx = context.WithoutCancel(ctx)
	c.chores.Go(func() {
		c.yield(ctx)
		work(ctx)
	})
}
