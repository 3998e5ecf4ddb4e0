package corral_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

// aroundWaits wraps the calls that may wait on the server.
func aroundWaits(around func(call func() error) error) corral.Options {
	return corral.Options{DialOptions: intercept(func(_ string, req, _ any, call func() error) error {
		if acquire, ok := req.(*corralv1.AcquireLeaseRequest); ok && acquire.GetWaitMs() > 0 {
			return around(call)
		}
		return call()
	})}
}

func TestTwoRebuildsCountFromArrivalEvenIfTheWaitIsSentLate(t *testing.T) {
	t.Parallel()
	srv, late, first, second := servertest.Start(t), newGate(), newGate(), newGate()
	other := stringCache(connect(t, srv.Addr()))
	cache := stringCache(connect(t, srv.Addr(), aroundWaits(func(call func() error) error {
		_ = late.pass(t.Context())
		return call()
	})))
	rebuild := func(g *gate, value string) <-chan answer {
		answers := fetching(t.Context(), 1, other, "k", g.before(returns(value)))
		g.await(t, 1)
		must(t, other.Invalidate(t.Context(), "k"))
		return answers
	}

	running := rebuild(first, "first")
	waiter := fetching(t.Context(), 1, cache, "k", returns("third"))
	late.await(t, 1)
	first.open()
	receive(t, running)
	rebuild(second, "second")
	late.open()
	second.open()
	receive(t, waiter).is(t, "second")
}

func TestNobodyWaitsForAThirdRebuildOfAKeyThatIsAlwaysInvalidated(t *testing.T) {
	t.Parallel()
	srv := servertest.Start(t)
	var started, reached atomic.Int64
	writer := connect(t, srv.Addr())
	load := func(ctx context.Context, _ *corral.Item) (int64, error) {
		number := started.Add(1)
		for range 15 {
			time.Sleep(10 * time.Millisecond)
			if err := writer.InvalidateKeys(ctx, "k"); err != nil {
				return 0, err
			}
		}
		return number, nil
	}
	var callers sync.WaitGroup
	caches := make([]*corral.Cache[int64], 4)
	for i := range caches {
		caches[i] = corral.NewCache[int64](connect(t, srv.Peer().Addr()), lasting)
	}
	for i := 0; started.Load() < 8; i++ {
		callers.Go(func() {
			running := started.Load()
			got, err := caches[i%len(caches)].Fetch(t.Context(), "k", load)
			if err != nil || got > running+2 {
				t.Errorf("arrived during rebuild %d and got that of %d, %v", running, got, err)
			}
			if got <= running+1 {
				reached.Add(1)
			}
		})
		time.Sleep(time.Millisecond)
	}
	callers.Wait()
	if reached.Load() == 0 {
		t.Error("nobody was served by the next rebuild")
	}
}

func TestCallersThatComeOneByOneShareOneWait(t *testing.T) {
	t.Parallel()
	var waits atomic.Int32
	client, cache := start(t, aroundWaits(func(call func() error) error {
		waits.Add(1)
		return call()
	}))
	g := newGate()
	fetching(t.Context(), 1, cache, "k", g.before(returns("v")))
	g.await(t, 1)
	var waiters []<-chan answer
	for i := range 20 {
		waiters = append(waiters, fetching(t.Context(), 1, cache, "k", fails))
		awaitWaiters(t, client, i+1)
	}
	g.open()
	for _, waiter := range waiters {
		receive(t, waiter).is(t, "v")
	}
	equal(t, "waiting calls", waits.Load(), 1)
}

func TestWaiterOutlastsTheShorterWaitThatItJoined(t *testing.T) {
	t.Parallel()
	reply, g := newGate(), newGate()
	client, cache := start(t, aroundWaits(func(call func() error) error {
		defer func() { _ = reply.pass(t.Context()) }()
		return call()
	}))
	fetching(t.Context(), 1, cache, "k", g.before(returns("v")))
	g.await(t, 1)
	for wait := 50 * time.Millisecond; reply.entered.Load() == 0; wait *= 2 {
		wantBusy(t, fetch(t.Context(), cache, "k", fails, corral.Wait(wait)).err)
	}
	patient := fetching(t.Context(), 1, cache, "k", fails)
	awaitWaiters(t, client, 1)
	reply.open()
	g.open()
	receive(t, patient).is(t, "v")
}

func TestWaiterDoesNotShareAStaleValueFromBeforeAnInvalidation(t *testing.T) {
	t.Parallel()
	srv, reply, g := servertest.Start(t), newGate(), newGate()
	client := connect(t, srv.Addr(), aroundWaits(func(call func() error) error {
		defer func() { _ = reply.pass(t.Context()) }()
		return call()
	}))
	cache := corral.NewCache[string](client, corral.Policy{TTL: time.Millisecond, StaleIfError: time.Hour})
	must(t, cache.Put(t.Context(), "k", "old", corral.Tagged("t")))
	time.Sleep(5 * time.Millisecond)
	fetching(t.Context(), 1, cache, "k", g.before(returns("older rebuild")))
	g.await(t, 1)
	for wait := 50 * time.Millisecond; reply.entered.Load() == 0; wait *= 2 {
		fetch(t.Context(), cache, "k", fails, corral.Wait(wait)).is(t, "old", corral.SourceStale)
	}
	must(t, client.InvalidateTags(t.Context(), "t"))
	late := fetching(t.Context(), 1, cache, "k", fails, corral.Wait(time.Second), corral.FallbackValue("none"))
	awaitWaiters(t, client, 1)
	reply.open()
	receive(t, late).is(t, "none", corral.SourceFallbackValue)
}
