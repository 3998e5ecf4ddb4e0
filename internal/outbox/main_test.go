package outbox_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/outbox/connect"
	"github.com/corral-cache/corral/internal/testbed"
)

// engines gains MySQL in the slow tier.
var engines = []testbed.Engine{testbed.Postgres, testbed.MariaDB}

// app is an application's database, with an outbox in it.
type app struct {
	*testbed.Database
	t      *testing.T
	outbox *outbox.Database
	// url is the one that relays use.
	url string
}

func onEach(t *testing.T, test func(t *testing.T, a *app)) {
	t.Parallel()
	for _, engine := range engines {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			test(t, newApp(t, testbed.SharedDatabase(t, engine)))
		})
	}
}

func newApp(t *testing.T, db *testbed.Database) *app {
	a := &app{db, t, open(t, db.URL()), db.URL()}
	must(t, a.outbox.Run(t.Context(), a.outbox.Install()))
	return a
}

func open(t *testing.T, url string) *outbox.Database {
	t.Helper()
	d, err := connect.Open(url)
	must(t, err)
	t.Cleanup(d.Close)
	return d
}

// either picks PostgreSQL's text or MySQL's.
func (a *app) either(postgres, mysql string) string {
	if a.Engine == testbed.Postgres {
		return postgres
	}
	return mysql
}

func (a *app) add(kind, name string) {
	a.t.Helper()
	a.Must("INSERT INTO corral_outbox (kind, name) VALUES "+a.either("($1, $2)", "(?, ?)"), kind, name)
}

// relay runs a relay until the test ends, or stop is called.
func (a *app) relay(c *cache, namespaces ...string) (relay *outbox.Relay, stop func()) {
	relay = outbox.NewRelay(open(a.t, a.url), namespaces, slog.New(slog.NewTextHandler(a.t.Output(), nil)))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { relay.Run(ctx, c) })
	stop = func() {
		cancel()
		running.Wait()
	}
	a.t.Cleanup(stop)
	return relay, stop
}

// expect relays what the outbox has, and checks the set of invalidations.
func (a *app) expect(want ...string) {
	a.t.Helper()
	var c cache
	_, stop := a.relay(&c)
	a.AwaitOutbox(0)
	stop()
	c.expect(a.t, want...)
}

// cache records what it is asked to invalidate.
type cache struct {
	// before, if set, may hold up or fail the invalidation of a name.
	before func(ctx context.Context, name string) error

	mu      sync.Mutex
	applied []string
}

func (*cache) Ready(context.Context) bool { return true }

func (c *cache) Invalidate(ctx context.Context, request *corralv1.InvalidateRequest) []error {
	var errs []error
	apply := func(kind, name string) {
		var err error
		if c.before != nil {
			err = c.before(ctx, name)
		}
		if errs = append(errs, err); err != nil {
			return
		}
		text := kind + name
		if request.Namespace != "default" {
			text = request.Namespace + "/" + text
		}
		if request.Soft {
			text += " soft"
		}
		if request.SettleMs > 0 {
			text += fmt.Sprint(" settle ", request.SettleMs)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.applied = append(c.applied, text)
	}
	for _, key := range request.Keys {
		apply("", key)
	}
	for _, tag := range request.Tags {
		apply("#", tag)
	}
	if request.All {
		apply("", "*")
	}
	if len(request.Keys) == 0 {
		return []error{cmp.Or(errs...)}
	}
	return errs
}

func (c *cache) expect(t *testing.T, want ...string) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if got := slices.Compact(slices.Sorted(slices.Values(c.applied))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("invalidated %.200q, want %.200q", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s: %v, want %v", what, got, want)
		}
		return nil
	})
}
