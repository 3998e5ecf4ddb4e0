package corral_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

// echo gives each key but "absent" itself as its value, and reports each call's keys.
func echo(called func(keys []string)) corral.BatchLoader[string] {
	return func(_ context.Context, items corral.Items) (map[string]string, error) {
		if called != nil {
			called(items.Keys())
		}
		values := map[string]string{}
		for key := range items {
			values[key] = key
		}
		delete(values, "absent")
		return values, nil
	}
}

func TestFetchManyLoadsOnlyWhatIsMissing(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	must(t, cache.Put(t.Context(), "cached", "old"))
	var calls [][]string
	for range 2 {
		got, err := cache.FetchMany(t.Context(), []string{"b", "cached", "absent", "a", "b"}, echo(func(keys []string) { calls = append(calls, keys) }))
		must(t, err)
		equal(t, "values", fmt.Sprint(got), "map[a:a b:b cached:old]")
	}
	equal(t, "loader calls", fmt.Sprint(calls), "[[a absent b]]")
	wantError(t, fetch(t.Context(), cache, "absent", fails).err, corral.ErrNotFound)
}

func TestFetchManyTakesMoreKeysThanOneBatch(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	calls := 0
	for range 2 {
		got, err := cache.FetchMany(t.Context(), numbered(2100), echo(func([]string) { calls++ }))
		must(t, err)
		equal(t, "values", len(got), 2100)
	}
	equal(t, "loader calls", calls, 1)
}

func TestBatchesPastTheByteLimitAreSplit(t *testing.T) {
	client, _ := start(t, corral.Options{Timeout: 30 * time.Second})
	cache, keys, values := stringCache(client, raw), numbered(6), map[string]string{}
	for _, key := range keys {
		values[key] = strings.Repeat("x", 7<<20)
	}
	must(t, cache.PutMany(t.Context(), values))
	got, err := cache.FetchMany(t.Context(), keys, echo(nil))
	must(t, err)
	equal(t, "fetched what was put", maps.Equal(got, values), true)
	read, err := cache.GetMany(t.Context(), keys)
	must(t, err)
	equal(t, "entries read", len(read), 6)
}

func TestFetchManyRefreshesStaleKeysInTheBackground(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "a", "old")
	putStale(t, client, "b", "old")
	g := newGate()
	got, err := cache.FetchManyResults(t.Context(), []string{"a", "b"}, echo(func([]string) { _ = g.pass(t.Context()) }))
	must(t, err)
	answer{Result: got["b"]}.is(t, "old", corral.SourceStale)
	g.open()
	awaitStored(t, cache, "a", "a")
	awaitStored(t, cache, "b", "b")
	equal(t, "loader calls", g.entered.Load(), 1)
}

func TestFetchManyReturnsWhatItHasWithAnError(t *testing.T) {
	t.Parallel()
	_, cache := start(t, corral.Options{LeaseTTL: time.Hour})
	must(t, cache.Put(t.Context(), "cached", "v"))
	putExpired(t, cache, "expired", "old")
	keys := []string{"a", "b", "cached", "expired"}
	got, err := cache.FetchMany(t.Context(), keys, func(context.Context, corral.Items) (map[string]string, error) { return nil, errOrigin })
	wantError(t, err, errOrigin)
	wantMessage(t, err, "2 of 4 keys")
	equal(t, "values", fmt.Sprint(got), "map[cached:v expired:old]")

	g := newGate()
	defer g.open()
	fetching(t.Context(), 1, cache, "a", g.before(returns("v")))
	g.await(t, 1)
	got, err = cache.FetchMany(t.Context(), keys, echo(nil), corral.Wait(50*time.Millisecond))
	equal(t, "busy key", errorAs[*corral.BusyError](t, err).Key, "a")
	equal(t, "values", fmt.Sprint(got), "map[b:b cached:v expired:expired]")
}

func TestOverlappingBatchesInOppositeOrdersRebuildEachKeyOnce(t *testing.T) {
	t.Parallel()
	srv := servertest.Start(t)
	caches := []*corral.Cache[string]{stringCache(connect(t, srv.Addr())), stringCache(connect(t, srv.Peer().Addr()))}
	var mu sync.Mutex
	var loaded []string
	load := echo(func(keys []string) {
		time.Sleep(30 * time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		loaded = append(loaded, keys...)
	})
	var batches sync.WaitGroup
	for i := range 12 {
		keys := numbered(310)[i*10:][:200]
		if i%2 == 0 {
			slices.Reverse(keys)
		}
		batches.Go(func() {
			if got, err := caches[i%2].FetchMany(t.Context(), keys, load); err != nil || len(got) != 200 || got[keys[0]] != keys[0] {
				t.Errorf("got %d values, %v", len(got), err)
			}
		})
	}
	batches.Wait()
	slices.Sort(loaded)
	equal(t, "each key loaded once", slices.Equal(loaded, numbered(310)), true)
}

func TestConcurrentFetchesShareCalls(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	_, cache := start(t, corral.Options{DialOptions: intercept(func(rpc string, _, _ any, call func() error) error {
		if strings.HasSuffix(rpc, "AcquireLease") {
			calls.Add(1)
		}
		return call()
	})})
	keys := numbered(64)
	_, err := cache.FetchMany(t.Context(), keys, echo(nil))
	must(t, err)
	var callers sync.WaitGroup
	for _, key := range keys {
		callers.Go(func() {
			for range 50 {
				if got := fetch(t.Context(), cache, key, fails); got.Value != key {
					t.Errorf("got %+v for %s", got, key)
				}
			}
		})
	}
	callers.Wait()
	if n := calls.Load(); n > 64*50/3 {
		t.Fatalf("3,200 fetches made %d calls", n)
	}
}

func TestFetchesOfLargeValuesShareCallsWithFewOthers(t *testing.T) {
	t.Parallel()
	_, cache := start(t, corral.Options{Timeout: 10 * time.Second, DialOptions: intercept(func(_ string, req, _ any, call func() error) error {
		if batch, _ := req.(*corralv1.BatchAcquireLeaseRequest); len(batch.GetRequests()) > 3 {
			t.Errorf("%d values of 100 KiB were asked for in one call", len(batch.GetRequests()))
		}
		return call()
	})})
	keys, value := numbered(32), strings.Repeat("x", 100<<10)
	for _, key := range keys {
		fetch(t.Context(), cache, key, returns(value)).is(t, value)
		fetch(t.Context(), cache, key, fails).is(t, value)
	}
	for range 16 {
		fetch(t.Context(), cache, keys[0], fails).is(t, value)
	}
	var callers sync.WaitGroup
	for _, key := range keys {
		callers.Go(func() {
			if got := fetch(t.Context(), cache, key, fails); got.Value != value {
				t.Errorf("%s: %v", key, got.err)
			}
		})
	}
	callers.Wait()
}

func TestCallersOfALargeHotKeyShareItsReplies(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	_, cache := start(t, corral.Options{Timeout: 10 * time.Second, DialOptions: intercept(func(_ string, _, _ any, call func() error) error {
		calls.Add(1)
		return call()
	})})
	value := strings.Repeat("x", 300<<10)
	for range 16 {
		fetch(t.Context(), cache, "k", returns(value)).is(t, value)
	}
	calls.Store(0)
	answers := fetching(t.Context(), 100, cache, "k", fails)
	for range 100 {
		receive(t, answers).is(t, value)
	}
	if n := calls.Load(); n > 50 {
		t.Fatalf("100 fetches made %d calls", n)
	}
}

func TestSlowRepliesDoNotHoldUpOtherKeys(t *testing.T) {
	t.Parallel()
	slow := newGate()
	defer slow.open()
	_, cache := start(t, corral.Options{DialOptions: intercept(func(_ string, req, _ any, call func() error) error {
		if acquire, ok := req.(*corralv1.AcquireLeaseRequest); ok && acquire.GetKey() == "slow" {
			_ = slow.pass(t.Context())
		}
		return call()
	})})
	for n := range int32(5) {
		fetching(t.Context(), 1, cache, "slow", returns("v"))
		slow.await(t, n+1)
	}
	receive(t, fetching(t.Context(), 1, cache, "quick", returns("v"))).is(t, "v")
}

func TestPoolCapsRebuildsOverSeveralClients(t *testing.T) {
	t.Parallel()
	srv, opts := servertest.Start(t), corral.Options{Pool: corral.Pool{Name: "db", Limit: 4}}
	caches := []*corral.Cache[string]{stringCache(connect(t, srv.Addr(), opts)), stringCache(connect(t, srv.Peer().Addr(), opts))}
	var rebuilds peak
	g := newGate()
	load := func(ctx context.Context, item *corral.Item) (string, error) {
		defer rebuilds.enter()()
		time.Sleep(2 * time.Millisecond)
		return item.Key(), g.pass(ctx)
	}
	answers := map[string]<-chan answer{}
	for i, key := range numbered(100) {
		answers[key] = fetching(t.Context(), 1, caches[i%2], key, load)
	}
	g.await(t, 4)
	g.open()
	for key, each := range answers {
		receive(t, each).is(t, key)
	}
	equal(t, "rebuilds at once", rebuilds.highest(), 4)
}

func TestNestedLoadTakesNoPoolSlot(t *testing.T) {
	t.Parallel()
	_, cache := start(t, corral.Options{Pool: corral.Pool{Name: "db", Limit: 1}, Wait: time.Millisecond})
	fetch(t.Context(), cache, "outer", func(ctx context.Context, _ *corral.Item) (string, error) {
		if _, err := cache.FetchMany(ctx, []string{"a", "b"}, echo(nil)); err != nil {
			return "", err
		}
		return cache.Fetch(ctx, "inner", returns("v"))
	}).is(t, "v")
}

func TestNarrowestPoolSettingWins(t *testing.T) {
	t.Parallel()
	pool := func(name string) corral.Pool { return corral.Pool{Name: name, Limit: 1} }
	var sent atomic.Value
	client, cache := start(t, corral.Options{
		Pool:          pool("default"),
		PoolsByPrefix: map[string]corral.Pool{"a:": pool("short"), "a:b:": pool("long"), "free:": {}},
		DialOptions: intercept(func(_ string, req, _ any, call func() error) error {
			if acquire, ok := req.(*corralv1.AcquireLeaseRequest); ok {
				sent.Store(acquire.GetPool())
			}
			return call()
		}),
	})
	check := func(cache *corral.Cache[string], key, want string, opts ...corral.FetchOption) {
		t.Helper()
		fetch(t.Context(), cache, key, returns("v"), opts...).is(t, "v")
		equal(t, "pool of "+key, sent.Load(), any(want))
	}
	check(cache, "x", "default")
	check(cache, "a:x", "short")
	check(cache, "a:b:x", "long")
	check(cache, "free:x", "")
	own := stringCache(client, corral.WithPool(pool("cache")))
	check(own, "a:y", "cache")
	check(own, "a:z", "fetch", corral.InPool(pool("fetch")))
}

func TestReplicasKeepAKeyWarmWithOneRebuildAPeriod(t *testing.T) {
	t.Parallel()
	type rebuild struct {
		replica int
		at      time.Time
	}
	const ttl = time.Second
	srv, rebuilds := servertest.Start(t), make(chan rebuild, 1000)
	var clients []*corral.Client
	for i := range 3 {
		clients = append(clients, connect(t, srv.Peer().Addr()))
		cache := corral.NewCache[string](clients[i], corral.Policy{TTL: ttl, Jitter: corral.Off})
		must(t, cache.KeepWarm(t.Context(), "k", func(context.Context, *corral.Item) (string, error) {
			rebuilds <- rebuild{i, time.Now()}
			return "v", nil
		}))
	}
	last, early := receive(t, rebuilds), false
	for period := range 5 {
		if period >= 3 {
			time.Sleep(ttl / 4)
			must(t, clients[last.replica].Close())
		}
		next := receive(t, rebuilds)
		gap := next.at.Sub(last.at)
		if gap < ttl/2-50*time.Millisecond {
			t.Fatalf("two rebuilds %v apart", gap)
		}
		last, early = next, early || gap < ttl
	}
	equal(t, "rebuilt before it expired", early, true)
}

func TestKeepWarmEndsWithItsContext(t *testing.T) {
	t.Parallel()
	client, _ := start(t)
	cache := corral.NewCache[string](client, corral.Policy{TTL: 50 * time.Millisecond})
	ctx, cancel := context.WithCancel(t.Context())
	var loads atomic.Int32
	must(t, cache.KeepWarm(ctx, "k", counted(&loads, returns("v"))))
	eventually(t, "it is rebuilt again", func() bool { return loads.Load() > 1 })
	cancel()
	atCancel := loads.Load()
	time.Sleep(400 * time.Millisecond)
	if after := loads.Load() - atCancel; after > 1 {
		t.Fatalf("%d rebuilds after the context ended", after)
	}
}
