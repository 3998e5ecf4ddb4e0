package corral_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

func TestOnlyTheCancelledCallerFails(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	g := newGate()
	ctx, cancel := context.WithCancel(t.Context())
	a := fetching(ctx, 1, cache, "k", g.before(returns("v")))
	g.await(t, 1)
	b := fetching(t.Context(), 1, cache, "k", fails)
	awaitWaiters(t, client, 1)
	cancel()
	wantError(t, receive(t, a).err, context.Canceled)
	g.open()
	receive(t, b).is(t, "v")
}

func TestGrantThatComesAfterItsCallerLeftIsReleased(t *testing.T) {
	t.Parallel()
	reply := newGate()
	_, cache := start(t, corral.Options{LeaseTTL: time.Hour, DialOptions: intercept(func(rpc string, _, _ any, call func() error) error {
		err := call()
		if strings.HasSuffix(rpc, "AcquireLease") {
			_ = reply.pass(t.Context())
		}
		return err
	})})
	ctx, cancel := context.WithCancel(t.Context())
	single, many := fetching(ctx, 1, cache, "k", fails), make(chan error)
	go func() {
		_, err := cache.FetchMany(ctx, []string{"a", "b"}, echo(nil))
		many <- err
	}()
	reply.await(t, 2)
	cancel()
	wantError(t, receive(t, single).err, context.Canceled)
	wantError(t, receive(t, many), context.Canceled)
	reply.open()
	for _, key := range []string{"k", "a", "b"} {
		fetch(t.Context(), cache, key, returns("v")).is(t, "v", corral.SourceRebuilt)
	}
}

func explode(context.Context, *corral.Item) (string, error) { panic("boom") }

func TestLoaderPanicReachesOnlyItsCaller(t *testing.T) {
	t.Parallel()
	client, cache := start(t, corral.Options{LeaseTTL: time.Hour})
	g := newGate()
	first := fetching(t.Context(), 1, cache, "k", g.before(explode))
	g.await(t, 1)
	waiters := fetching(t.Context(), 3, cache, "k", returns("v"))
	awaitWaiters(t, client, 3)
	g.open()
	panicked := errorAs[*corral.PanicError](t, receive(t, first).err)
	equal(t, "panic value", panicked.Value, any("boom"))
	wantMessage(t, panicked, "corral_test.explode")
	for range 3 {
		receive(t, waiters).is(t, "v")
	}
}

func TestLoaderThatExitsItsGoroutineFreesTheLease(t *testing.T) {
	t.Parallel()
	_, cache := start(t, corral.Options{LeaseTTL: time.Hour})
	wantMessage(t, fetch(t.Context(), cache, "k", func(context.Context, *corral.Item) (string, error) {
		runtime.Goexit()
		return "", nil
	}).err, "Goexit")
	fetch(t.Context(), cache, "k", returns("v")).is(t, "v")
}

func TestAbandonedLoaderIsCancelledAtMaxHold(t *testing.T) {
	t.Parallel()
	ended := make(chan corral.LoadStats, 1)
	_, cache := start(t, corral.Options{MaxHold: 100 * time.Millisecond, Hooks: corral.Hooks{Load: func(s corral.LoadStats) { ended <- s }}})
	g := newGate()
	ctx, cancel := context.WithCancel(t.Context())
	fetching(ctx, 1, cache, "k", g.before(returns("v")))
	g.await(t, 1)
	time.Sleep(300 * time.Millisecond)
	equal(t, "loaders ended while the caller waited", len(ended), 0)
	cancel()
	wantError(t, receive(t, ended).Err, context.Canceled)
}

func TestFetchAfterAnInvalidationDoesNotShareAnOlderRebuild(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	g := newGate()
	a := fetching(t.Context(), 1, cache, "k", g.before(returns("v1")))
	g.await(t, 1)
	must(t, cache.Invalidate(t.Context(), "k"))
	b := fetching(t.Context(), 1, cache, "k", returns("v2"))
	awaitWaiters(t, client, 1)
	g.open()
	receive(t, a).is(t, "v1")
	receive(t, b).is(t, "v2")
	fetch(t.Context(), cache, "k", fails).is(t, "v2")
}

// delayFirstHit keeps the first reply that carries a value from its caller.
func delayFirstHit(t *testing.T, g *gate) corral.Options {
	var delayed atomic.Bool
	return corral.Options{DialOptions: intercept(func(_ string, _, reply any, call func() error) error {
		err := call()
		if resp, ok := reply.(*corralv1.AcquireLeaseResponse); ok && resp.GetEntry() != nil && delayed.CompareAndSwap(false, true) {
			_ = g.pass(t.Context())
		}
		return err
	})}
}

func TestFetchAfterAWriteDoesNotShareAnOlderRead(t *testing.T) {
	t.Parallel()
	reply := newGate()
	_, cache := start(t, delayFirstHit(t, reply))
	must(t, cache.Put(t.Context(), "k", "v1"))
	early := fetching(t.Context(), 1, cache, "k", fails)
	reply.await(t, 1)
	must(t, cache.Put(t.Context(), "k", "v2"))
	receive(t, fetching(t.Context(), 1, cache, "k", fails)).is(t, "v2")
	reply.open()
	receive(t, early).is(t, "v1")
}

func TestWaiterAfterAnInvalidationDoesNotShareAnOlderWait(t *testing.T) {
	t.Parallel()
	srv, reply, first, second := servertest.Start(t), newGate(), newGate(), newGate()
	other := stringCache(connect(t, srv.Addr()))
	client := connect(t, srv.Addr(), delayFirstHit(t, reply))
	cache := stringCache(client)

	fetching(t.Context(), 1, other, "k", first.before(returns("v1")))
	first.await(t, 1)
	early := fetching(t.Context(), 1, cache, "k", fails)
	awaitWaiters(t, client, 1)
	first.open()
	reply.await(t, 1)

	must(t, other.Invalidate(t.Context(), "k"))
	fetching(t.Context(), 1, other, "k", second.before(returns("v2")))
	second.await(t, 1)
	late := fetching(t.Context(), 1, cache, "k", fails)
	awaitWaiters(t, client, 2)
	reply.open()
	receive(t, early).is(t, "v1")
	second.open()
	receive(t, late).is(t, "v2")
}

func TestNoFetchGetsAValueOlderThanAnAcknowledgedInvalidation(t *testing.T) {
	t.Parallel()
	srv := servertest.Start(t)
	cache := corral.NewCache[int64](connect(t, srv.Addr()), lasting)
	writer := connect(t, srv.Peer().Addr())
	var origin, acknowledged atomic.Int64
	var rebuilds peak
	load := func(_ context.Context, item *corral.Item) (int64, error) {
		defer rebuilds.enter()()
		item.Tag("t")
		read := origin.Load()
		time.Sleep(time.Millisecond)
		return read, nil
	}
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			for ctx.Err() == nil {
				floor := acknowledged.Load()
				if got, err := cache.Fetch(t.Context(), "k", load); err != nil || got < floor {
					t.Errorf("got %d, %v after %d was acknowledged", got, err, floor)
					return
				}
			}
		})
	}
	for i := range 300 {
		what, version := corral.Invalidation{Keys: []string{"k"}}, origin.Add(1)
		if i%2 == 0 {
			what = corral.Invalidation{Tags: []string{"t"}}
		}
		_, err := writer.Invalidate(ctx, what)
		must(t, err)
		acknowledged.Store(version)
		time.Sleep(time.Millisecond)
	}
	stop()
	readers.Wait()
	equal(t, "rebuilds at once", rebuilds.highest(), 1)
}

func TestWaitersAreServedByTheNextRebuildHoweverOftenTheKeyIsInvalidated(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	var rebuilds atomic.Int32
	g := newGate()
	fenced := g.before(func(ctx context.Context, _ *corral.Item) (string, error) {
		return strconv.Itoa(int(rebuilds.Add(1))), cache.Invalidate(ctx, "k")
	})
	first := fetching(t.Context(), 1, cache, "k", fenced)
	g.await(t, 1)
	var waiters []<-chan answer
	for i := range 10 {
		waiters = append(waiters, fetching(t.Context(), 1, cache, "k", fenced))
		awaitWaiters(t, client, i+1)
	}
	g.open()
	receive(t, first).is(t, "1")
	for _, waiter := range waiters {
		receive(t, waiter).is(t, "2")
	}
}

func TestManyWaitersCostFewCalls(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	client, cache := start(t, corral.Options{DialOptions: intercept(func(rpc string, _, _ any, call func() error) error {
		if strings.HasSuffix(rpc, "AcquireLease") {
			calls.Add(1)
		}
		return call()
	})})
	g := newGate()
	fetching(t.Context(), 1, cache, "k", g.before(returns("v")))
	g.await(t, 1)
	waiters := fetching(t.Context(), 2000, cache, "k", fails)
	awaitWaiters(t, client, 2000)
	g.open()
	for range 2000 {
		receive(t, waiters).is(t, "v")
	}
	if n := calls.Load(); n > 400 {
		t.Fatalf("2,000 waiters made %d calls", n)
	}
}

func TestCallersThatShareAGrantRunOneLoader(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	var loads atomic.Int32
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for _, key := range numbered(100) {
				if got := fetch(t.Context(), cache, key, counted(&loads, returns(key))); got.Value != key {
					t.Errorf("got %+v for %s", got, key)
				}
			}
		})
	}
	callers.Wait()
	equal(t, "loads", loads.Load(), 100)
}
