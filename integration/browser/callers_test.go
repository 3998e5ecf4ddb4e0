package browser_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

// soundValkey is one in which the doctor finds nothing to warn of.
func soundValkey(t *testing.T) *testbed.Valkey {
	return testbed.Standalone(t, testbed.Config("maxmemory 256mb", "maxmemory-policy allkeys-lru"))
}

// caller is a client in the namespace shop.
type caller struct {
	*corral.Client
	cache *corral.Cache[string]
}

func connect(t *testing.T, server *testbed.Server, options corral.Options) caller {
	// A starved server must not be taken for a frozen one.
	options.Namespace, options.Timeout = "shop", 10*time.Second
	options.Logger = slog.New(slog.DiscardHandler)
	client := succeed(corral.Connect(server.Addr(), options))
	t.Cleanup(func() { _ = client.Close() })
	return caller{client, corral.NewCache[string](client, corral.Policy{TTL: time.Hour, Beta: corral.Off})}
}

// taking is a loader that takes some time.
func taking(d time.Duration, tags ...string) corral.Loader[string] {
	return func(_ context.Context, item *corral.Item) (string, error) {
		item.Tag(tags...)
		time.Sleep(d)
		return "value", nil
	}
}

// lease takes a lease that lasts for the rest of the test.
func (c caller) lease(t *testing.T, key, pool string) {
	request := &corralv1.AcquireLeaseRequest{Namespace: "shop", Key: key, LeaseTtlMs: 600_000}
	if pool != "" {
		request.Pool, request.PoolLimit = pool, 8
	}
	succeed(corralv1.NewCacheServiceClient(c.Conn()).AcquireLease(t.Context(), request))
}

// stampede has 30 clients fetch a key. The first one's rebuild lasts until the server's metric has
// reached a value, and stampede returns how long that was.
func stampede(t *testing.T, server *testbed.Server, key, metric string, least float64) (clients []caller, took time.Duration) {
	for range 30 {
		clients = append(clients, connect(t, server, corral.Options{Wait: time.Minute}))
	}
	var fetches sync.WaitGroup
	defer fetches.Wait()
	started, finish := make(chan time.Time), make(chan struct{})
	defer close(finish)
	fetches.Go(func() {
		succeed(clients[0].cache.Fetch(t.Context(), key, func(context.Context, *corral.Item) (string, error) {
			started <- time.Now()
			<-finish
			return "value", nil
		}))
	})
	began := <-started
	for _, c := range clients[1:] {
		fetches.Go(func() { _, _ = c.cache.Fetch(t.Context(), key, taking(0)) }) // The page shows what became of it.
	}
	testbed.Eventually(t, func() error {
		if got := server.Metric(metric); got < least {
			return fmt.Errorf("%s is %v, want %v", metric, got, least)
		}
		return nil
	})
	return clients, time.Since(began)
}
