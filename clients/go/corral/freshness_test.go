package corral_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/server/servertest"
)

func TestStaleValueIsServedWhileOneCallerRefreshes(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "k", "old")
	g := newGate()
	answers := fetching(t.Context(), 30, cache, "k", g.before(returns("new")))
	for range 30 {
		receive(t, answers).is(t, "old", corral.SourceStale)
	}
	g.open()
	awaitStored(t, cache, "k", "new")
	equal(t, "loads", g.entered.Load(), 1)
}

func TestLeaseThatCannotBeRefreshedNowIsReleased(t *testing.T) {
	t.Parallel()
	srv, g := servertest.Start(t), newGate()
	defer g.open()
	client := connect(t, srv.Addr(), corral.Options{MaxRefreshes: 1, LeaseTTL: time.Hour})
	for _, key := range []string{"a", "b"} {
		putStale(t, client, key, "old")
		fetch(t.Context(), stringCache(client), key, g.before(returns("slow"))).is(t, "old")
	}
	fetch(t.Context(), stringCache(connect(t, srv.Addr())), "b", returns("new"), corral.RequireFresh()).is(t, "new", corral.SourceRebuilt)
	g.await(t, 1)
	equal(t, "refreshes", g.entered.Load(), 1)
}

func TestFailedRefreshIsLogged(t *testing.T) {
	t.Parallel()
	var log logBook
	client, cache := start(t, corral.Options{Logger: log.logger()})
	putStale(t, client, "k", "old")
	fetch(t.Context(), cache, "k", explode).is(t, "old")
	eventually(t, "the stack is logged", func() bool { return log.has("corral_test.explode") })
}

// putExpired stores a value that is good only in place of an error.
func putExpired(t *testing.T, cache *corral.Cache[string], key, value string) {
	t.Helper()
	must(t, cache.Put(t.Context(), key, value, corral.UsePolicy(corral.Policy{TTL: time.Millisecond, StaleIfError: time.Hour})))
	time.Sleep(10 * time.Millisecond)
}

func TestStaleIfErrorValueIsServedOnlyInPlaceOfAnError(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putExpired(t, cache, "k", "old")
	fetch(t.Context(), cache, "k", fails).is(t, "old", corral.SourceStale)

	putExpired(t, cache, "slow", "old")
	g := newGate()
	holder := fetching(t.Context(), 1, cache, "slow", g.before(returns("new")))
	g.await(t, 1)
	fetch(t.Context(), cache, "slow", fails, corral.Wait(20*time.Millisecond)).is(t, "old", corral.SourceStale)
	patient := fetching(t.Context(), 1, cache, "slow", fails)
	awaitWaiters(t, client, 1)
	g.open()
	receive(t, holder).is(t, "new")
	receive(t, patient).is(t, "new")

	putExpired(t, cache, "strict", "old")
	wantError(t, fetch(t.Context(), cache, "strict", fails, corral.RequireFresh()).err, errOrigin)
}

func TestFailingOriginIsSpared(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	var loads atomic.Int32
	var failing *corral.FailingError
	started := time.Now()
	for refused := 0; refused < 100; {
		err := fetch(t.Context(), cache, "k", counted(&loads, fails)).err
		if !errors.Is(err, errOrigin) {
			failing = errorAs[*corral.FailingError](t, err)
			refused++
		}
	}
	if failing.Cause != errOrigin.Error() || failing.RetryAfter <= 0 || failing.Key != "k" {
		t.Fatalf("got %+v", failing)
	}
	if most := 3 + int32(time.Since(started)/(50*time.Millisecond)); loads.Load() > most {
		t.Fatalf("%d loads, want at most %d", loads.Load(), most)
	}
	eventually(t, "the fallback value stands in", func() bool {
		return fetch(t.Context(), cache, "k", fails, corral.FallbackValue("spare")).Value == "spare"
	})
}

func TestFailureWithBinaryTextStillFreesTheLease(t *testing.T) {
	t.Parallel()
	var log logBook
	_, cache := start(t, corral.Options{Logger: log.logger()})
	eventually(t, "the cause comes back", func() bool {
		err := fetch(t.Context(), cache, "k", func(context.Context, *corral.Item) (string, error) { return "", errors.New("bad \xff row") }).err
		failing, ok := errors.AsType[*corral.FailingError](err)
		return ok && failing.Cause == "bad ? row"
	})
	equal(t, "anything logged", log.has("corral"), false)
}

func TestTagInvalidatedDuringARefreshOutdatesItsResult(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "k", "v0")
	g := newGate()
	fetch(t.Context(), cache, "k", g.before(tagged("v1", "t"))).is(t, "v0")
	g.await(t, 1)
	must(t, client.InvalidateTags(t.Context(), "t"))
	g.open()
	fetch(t.Context(), cache, "k", returns("v2"), corral.RequireFresh()).is(t, "v2")
}

func TestValueRebuiltWhileAReplicaSettlesIsFreshOnlyUntilThen(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	_, err := client.Invalidate(t.Context(), corral.Invalidation{Keys: []string{"k"}, Settle: time.Minute})
	must(t, err)
	if got := fetch(t.Context(), cache, "k", returns("lagging")); got.FreshFor <= 0 || got.FreshFor > time.Minute {
		t.Fatalf("fresh for %v, want at most the settle time", got.FreshFor)
	}
}

func TestInvalidateTakesAnyNumberOfKeysAndTags(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	keys := numbered(1500)
	_, err := cache.FetchMany(t.Context(), keys, echo(nil))
	must(t, err)
	must(t, cache.Put(t.Context(), "tagged", "v", corral.Tagged("k1499")))
	existed, err := client.Invalidate(t.Context(), corral.Invalidation{Keys: append(keys, "absent", "k0000"), Tags: keys})
	must(t, err)
	equal(t, "existed", existed, 1500)
	left, err := cache.GetMany(t.Context(), append(keys, "tagged"))
	must(t, err)
	equal(t, "entries left", len(left), 0)
	must(t, client.InvalidateKeys(t.Context()))
}

func TestInvalidateAllSparesOtherNamespaces(t *testing.T) {
	t.Parallel()
	srv := servertest.Start(t)
	a, b := connect(t, srv.Addr(), corral.Options{Namespace: "a"}), connect(t, srv.Addr(), corral.Options{Namespace: "b"})
	must(t, stringCache(a).Put(t.Context(), "k", "a"))
	must(t, stringCache(b).Put(t.Context(), "k", "b"))
	_, err := a.Invalidate(t.Context(), corral.Invalidation{All: true})
	must(t, err)
	fetch(t.Context(), stringCache(a), "k", returns("new")).is(t, "new")
	fetch(t.Context(), stringCache(b), "k", fails).is(t, "b")
}

func TestLoaderSetsLifetimes(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	got := fetch(t.Context(), cache, "k", func(_ context.Context, item *corral.Item) (string, error) {
		item.SetTTL(time.Minute)
		item.SetStale(2 * time.Minute)
		item.SetStaleIfError(3 * time.Minute)
		return item.Key(), nil
	})
	got.is(t, "k")
	equal(t, "header", got.CacheControl(), "private, max-age=60, stale-while-revalidate=120, stale-if-error=300")
	equal(t, "public header", got.PublicCacheControl(), "public, max-age=60, stale-while-revalidate=120, stale-if-error=300")

	time.Sleep(20 * time.Millisecond)
	hit := fetch(t.Context(), cache, "k", fails)
	if hit.Age < 10*time.Millisecond || hit.FreshFor >= time.Minute || hit.StaleFor != 2*time.Minute || hit.Version != got.Version {
		t.Fatalf("got %+v after %+v", hit, got)
	}

	expired := fetch(t.Context(), cache, "expired", func(_ context.Context, item *corral.Item) (string, error) {
		item.SetTTL(-time.Second)
		return "v", nil
	})
	expired.is(t, "v")
	equal(t, "header of what was not stored", expired.PublicCacheControl(), "private, no-store")
}

func TestNotFoundIsCachedBriefly(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	for key, load := range map[string]corral.Loader[string]{
		"marked":   func(_ context.Context, item *corral.Item) (string, error) { item.SetNotFound(); return "ignored", nil },
		"returned": func(context.Context, *corral.Item) (string, error) { return "", corral.ErrNotFound },
	} {
		first := fetch(t.Context(), cache, key, load)
		wantError(t, first.err, corral.ErrNotFound)
		equal(t, "value", first.Value, "")
		equal(t, "fresh for", first.FreshFor, 30*time.Second)
		wantError(t, fetch(t.Context(), cache, key, fails).err, corral.ErrNotFound)
		_, err := cache.Get(t.Context(), key)
		wantError(t, err, corral.ErrNotFound)
	}
}
