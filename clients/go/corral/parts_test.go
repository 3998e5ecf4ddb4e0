package corral_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

// The scenarios in conformance/scenarios/parts*.txt have the rules that every client shares.

// builtFrom loads a value that is the same as its one part.
func builtFrom(cache *corral.Cache[string], part string, load corral.Loader[string]) corral.Loader[string] {
	return func(ctx context.Context, _ *corral.Item) (string, error) { return cache.Fetch(ctx, part, load) }
}

func wantTags(t *testing.T, tags []string, want string) {
	t.Helper()
	equal(t, "tags", strings.Join(tags, " "), want)
}

func TestAPartsNotFoundIsNotThePages(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	absent := func(context.Context, *corral.Item) (string, error) { return "", corral.ErrNotFound }
	_, err := cache.Fetch(t.Context(), "cached", absent)
	equal(t, "the error outside a loader", err, corral.ErrNotFound)

	for name, load := range map[string]corral.Loader[string]{
		"rebuilt": builtFrom(cache, "cold", absent),
		"deep":    builtFrom(cache, "box", builtFrom(cache, "cached", absent)),
		"wrapped": func(ctx context.Context, _ *corral.Item) (string, error) {
			_, err := cache.Fetch(ctx, "cached", absent)
			return "", fmt.Errorf("the price: %w", err)
		},
		"got": func(ctx context.Context, _ *corral.Item) (string, error) {
			_, err := cache.Get(ctx, "cached")
			return "", err
		},
	} {
		// After two failures in a row, the key would back off.
		for range 4 {
			wantError(t, fetch(t.Context(), cache, name, load).err, corral.ErrNotFound)
		}
		fetch(t.Context(), cache, name, returns("v")).is(t, "v")
	}
}

func TestTheWaitersOfAPageWhosePartIsNotFoundDoNotTakeTurns(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	load := builtFrom(cache, "part", func(context.Context, *corral.Item) (string, error) { return "", corral.ErrNotFound })
	first, others := newGate(), newGate()
	holder := fetching(t.Context(), 1, cache, "page", first.before(load))
	first.await(t, 1)
	waiters := fetching(t.Context(), 5, cache, "page", others.before(load))
	awaitWaiters(t, client, 5)
	first.open()
	others.await(t, 5)
	others.open()
	wantError(t, receive(t, holder).err, corral.ErrNotFound)
	for range 5 {
		wantError(t, receive(t, waiters).err, corral.ErrNotFound)
	}
}

func TestAPageThatShowsADeepPartAsMissingFollowsItsTag(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	page := func(price corral.Loader[string]) corral.Loader[string] {
		return func(ctx context.Context, _ *corral.Item) (string, error) {
			box, err := cache.Fetch(ctx, "box", builtFrom(cache, "price", price))
			if errors.Is(err, corral.ErrNotFound) {
				return "no price", nil
			}
			return box, err
		}
	}
	fetch(t.Context(), cache, "page", page(func(_ context.Context, item *corral.Item) (string, error) {
		item.Tag("prices")
		return "", corral.ErrNotFound
	})).is(t, "no price", corral.SourceRebuilt)
	must(t, client.InvalidateTags(t.Context(), "prices"))
	fetch(t.Context(), cache, "page", page(returns("12"))).is(t, "12", corral.SourceRebuilt)
}

func TestALoadersOwnNotFoundIsCachedBesideAParts(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	absent := func(_ context.Context, item *corral.Item) (string, error) {
		item.Tag("rows")
		return "", corral.ErrNotFound
	}
	for name, end := range map[string]func(*corral.Item, error) error{
		"returned": func(*corral.Item, error) error { return corral.ErrNotFound },
		"set":      func(item *corral.Item, err error) error { item.SetNotFound(); return err },
	} {
		wantError(t, fetch(t.Context(), cache, name, func(ctx context.Context, item *corral.Item) (string, error) {
			_, err := cache.Fetch(ctx, "part", absent)
			return "", end(item, err)
		}).err, corral.ErrNotFound)
		got, err := cache.Get(t.Context(), name)
		wantError(t, err, corral.ErrNotFound)
		wantTags(t, got.Tags(), "rows")
	}
}

func TestABatchLoaderSaysWhichItemAPartIsFor(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "part of spoiled", "old")
	results, err := cache.FetchManyResults(t.Context(), []string{"a", "b", "spoiled"}, func(ctx context.Context, items corral.Items) (map[string]string, error) {
		var parts errgroup.Group
		parts.Go(func() error { return fetch(ctx, cache, "shared", tagged("v", "all")).err })
		for key, item := range items {
			load := tagged("v", "of-"+key)
			if key == "spoiled" {
				load = fails
			}
			parts.Go(func() error { return fetch(item.Context(ctx), cache, "part of "+key, load).err })
		}
		return map[string]string{"a": "1", "b": "2", "spoiled": "3"}, parts.Wait()
	})
	must(t, err)
	wantTags(t, results["a"].Tags(), "all of-a")
	wantTags(t, results["b"].Tags(), "all of-b")
	equal(t, "a's source", results["a"].Source, corral.SourceRebuilt)
	equal(t, "the spoiled one's", results["spoiled"].Source, corral.SourceStale)
	stored, err := cache.GetMany(t.Context(), []string{"a", "b", "spoiled"})
	must(t, err)
	equal(t, "stored values", len(stored), 2)
}

func TestAPartMayComeThroughASecondClient(t *testing.T) {
	t.Parallel()
	address, pooled := servertest.Start(t).Addr(), corral.Options{Pool: corral.Pool{Name: "origin", Limit: 1}}
	pages := stringCache(connect(t, address, pooled))
	pooled.Namespace = "default"
	twin := stringCache(connect(t, address, pooled))
	got := fetch(t.Context(), pages, "page", builtFrom(twin, "part", tagged("v", "prices")))
	wantTags(t, got.Tags(), "prices")
	wantError(t, fetch(t.Context(), pages, "itself", builtFrom(twin, "itself", fails)).err, corral.ErrRecursion)

	for name, client := range map[string]*corral.Client{
		"another deployment": connect(t, servertest.Start(t).Addr()),
		"one that may be":    connect(t, address, corral.Options{LookupHost: net.DefaultResolver.LookupHost}),
	} {
		foreign := corral.NewCache[string](client, corral.Policy{TTL: time.Minute})
		got = fetch(t.Context(), pages, name, builtFrom(foreign, "foreign", tagged("v", "prices")))
		got.is(t, "v", corral.SourceRebuilt)
		wantTags(t, got.Tags(), "")
		equal(t, name+" limits the page", got.FreshFor > 0 && got.FreshFor <= time.Minute, true)
	}
}

func TestAReadThatOutlastsItsLoaderIsNoPart(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "stale", "old")
	g := newGate()
	var leaked context.Context
	var late <-chan answer
	got := fetch(t.Context(), cache, "page", func(ctx context.Context, _ *corral.Item) (string, error) {
		leaked = context.WithoutCancel(ctx) //nolint:fatcontext // The loader runs once.
		late = fetching(leaked, 1, cache, "late", g.before(tagged("v", "late")))
		g.await(t, 1)
		return "page", nil
	})
	wantTags(t, got.Tags(), "")
	fetch(leaked, cache, "stale", returns("new")).is(t, "old", corral.SourceStale)
	g.open()
	receive(t, late).is(t, "v")
}

func TestKeepWarmBuildsFromValidParts(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "price", "old")
	must(t, cache.KeepWarm(t.Context(), "page", builtFrom(cache, "price", tagged("new", "prices"))))
	awaitStored(t, cache, "page", "new")
	wantTags(t, fetch(t.Context(), cache, "page", fails).Tags(), "prices")
}

func TestKeepWarmPausesWhileAPartLeavesThePageNoFreshTime(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	private := builtFrom(cache, "part", func(_ context.Context, item *corral.Item) (string, error) {
		item.DoNotStore()
		return "v", nil
	})
	var loads atomic.Int32
	began := time.Now()
	must(t, corral.NewCache[string](client, corral.Policy{TTL: time.Hour, EndWithParts: true}).KeepWarm(t.Context(), "page", counted(&loads, private)))
	eventually(t, "it was rebuilt twice more", func() bool { return loads.Load() >= 3 })
	equal(t, "it paused each time", time.Since(began) >= 500*time.Millisecond, true)
}

func TestAPartsBackgroundRefreshPassesNothingToThePage(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	must(t, cache.Put(t.Context(), "part", "old", corral.Tagged("old"), corral.UsePolicy(corral.Policy{TTL: time.Millisecond, Stale: time.Hour})))
	eventually(t, "it has expired", func() bool {
		got, _ := cache.Get(t.Context(), "part")
		return got.Source == corral.SourceStale
	})
	got := fetch(t.Context(), cache, "page", func(ctx context.Context, _ *corral.Item) (string, error) {
		defer awaitStored(t, cache, "part", "new")
		return cache.Fetch(ctx, "part", builtFrom(cache, "row", tagged("new", "new")))
	})
	got.is(t, "old", corral.SourceRebuilt)
	wantTags(t, got.Tags(), "old")
}

func TestForcedRefreshRequiresFreshParts(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "part", "old")
	wantError(t, fetch(t.Context(), cache, "page", builtFrom(cache, "part", fails), corral.ForceRefresh()).err, errOrigin)
}

func TestAPartIsNeverACopyAndAStandInSpoilsThePage(t *testing.T) {
	t.Parallel()
	srv := servertest.Start(t)
	cache := l1Cache(t, connect(t, srv.Addr(), corral.Options{Timeout: time.Second}), corral.Policy{TTL: time.Hour, StaleIfError: time.Hour, Beta: corral.Off})
	warm(t, cache, "part", returns("copy"))
	must(t, cache.Put(t.Context(), "tagged", "v", corral.Tagged("t")))
	warm(t, cache, "tagged", fails)
	wantTags(t, fetch(t.Context(), cache, "second", builtFrom(cache, "tagged", fails)).Tags(), "t")

	srv.Stop()
	fetch(t.Context(), cache, "page", builtFrom(cache, "part", fails)).is(t, "copy", corral.SourceStale)
	got := fetch(t.Context(), cache, "page", builtFrom(cache, "cold", tagged("v", "rows")))
	got.is(t, "v", corral.SourceFallback)
	wantTags(t, got.Tags(), "rows")
}

func TestASpoiledPageIsNotSharedInTheProcess(t *testing.T) {
	t.Parallel()
	client, cache := start(t)
	putStale(t, client, "part", "old")
	const callers = 50
	var loads atomic.Int32
	answers := fetching(t.Context(), callers, cache, "page", func(ctx context.Context, item *corral.Item) (string, error) {
		if loads.Add(1) > 1 {
			return "new", nil
		}
		return builtFrom(cache, "part", fails)(ctx, item)
	})
	old := 0
	for range callers {
		if got := receive(t, answers); got.Value == "old" {
			old++
		}
	}
	equal(t, "callers with the spoiled page", old, 1)
}

func TestThirtyPagesLoadTheirSlowPartOnceAndWaitOnTheServer(t *testing.T) {
	t.Parallel()
	var waits atomic.Int32
	_, cache := start(t, corral.Options{DialOptions: intercept(func(_ string, req, _ any, call func() error) error {
		if r, ok := req.(*corralv1.AcquireLeaseRequest); ok && len(r.GetHolding()) == 1 && r.GetWaitMs() > 0 {
			waits.Add(1)
		}
		return call()
	})})
	together, slow := newGate(), newGate()
	var pages []<-chan answer
	for _, key := range numbered(30) {
		pages = append(pages, fetching(t.Context(), 1, cache, key, together.before(builtFrom(cache, "part", slow.before(tagged("v", "t"))))))
	}
	together.await(t, 30)
	together.open()
	eventually(t, "29 loaders wait", func() bool { return waits.Load() == 29 })
	slow.open()
	for _, page := range pages {
		got := receive(t, page)
		got.is(t, "v", corral.SourceRebuilt)
		wantTags(t, got.Tags(), "t")
	}
	equal(t, "loads of the part", slow.entered.Load(), 1)
}

func TestACycleInOneProcessEnds(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	keys, g := numbered(5), newGate()
	var answers []<-chan answer
	for i, key := range keys {
		answers = append(answers, fetching(t.Context(), 1, cache, key, g.before(builtFrom(cache, keys[(i+1)%len(keys)], returns("brief")))))
	}
	g.await(t, int32(len(keys)))
	g.open()
	for _, each := range answers {
		receive(t, each).is(t, "brief", corral.SourceRebuilt)
	}
}

func TestResultsStayComparableAndKeepTheirTags(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	got := fetch(t.Context(), cache, "k", tagged("v", "b", "a")).Result
	got.Tags()[0] = "changed"
	wantTags(t, got.Tags(), "a b")
	equal(t, "a result of nothing", fetch(t.Context(), cache, "failing", fails).Result, corral.Result[string]{})
}
