package server_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
	"github.com/corral-cache/corral/server"
)

func twoServers(t *testing.T) (a, b *rig) {
	url := testbed.Standalone(t, testbed.Config(soundConfig...)).URL()
	a, b = rigOn(t, url, server.Options{}), rigOn(t, url, server.Options{})
	a.awaitServers("reporting reporting")
	return a, b
}

// stampede has 30 clients, spread over servers, fetch one key. The first one's loader runs until release is called.
func stampede(t *testing.T, o *origin, key string, servers ...*rig) (others *sync.WaitGroup, release func()) {
	started, released := make(chan struct{}), make(chan struct{})
	var first sync.WaitGroup
	holder := servers[0].client("holder")
	first.Go(func() {
		o.fetch(t.Context(), holder, key, anHour, func(*corral.Item) error {
			close(started)
			<-released
			return nil
		})
	})
	release = sync.OnceFunc(func() {
		close(released)
		first.Wait()
	})
	t.Cleanup(release)
	<-started
	others = new(sync.WaitGroup)
	for i := range 29 {
		client := servers[i%len(servers)].client("web")
		others.Go(func() { o.fetch(t.Context(), client, key, anHour, atOnce) })
	}
	return others, release
}

func TestThirtyClientsThatWaitForOneRebuildCountOnceEach(t *testing.T) {
	t.Parallel()
	a, b := twoServers(t)
	o := newOrigin()
	others, release := stampede(t, o, "k", a, b)
	// The lease was granted by the other server, and its time counts while it runs.
	running := b.statusWhen(func(s pageStatus) bool { return s.Waiters == 29 })
	if k := running.HotKeys[0]; k.RunningMs == 0 || k.OriginMs != k.RunningMs || k.RebuildsAvoided != 0 || running.LeaseCount != 1 || !running.LeasesKnown {
		t.Errorf("while it runs: %+v", running)
	}
	release()
	others.Wait()

	k := b.topWhen(func(keys []*corralv1.HotKey) bool { return keys[0].Timed == 1 })[0]
	runs, spent := o.ran("k")
	if runs != 1 || k.Rebuilds != runs || k.Misses != 30 || k.Hits != 0 || k.Waiters != 29 || k.RebuildsAvoided != 29 || k.Refused != 0 || k.Untimed != 0 {
		t.Errorf("the loader ran %d times; got %v", runs, k)
	}
	if k.OriginMs+5 < uint64(spent.Milliseconds()) || k.SavedMs != 29*k.OriginMs || k.RunningMs != 0 {
		t.Errorf("the loader took %v; got %v", spent, k)
	}
	a.statusWhen(func(s pageStatus) bool {
		return s.Totals["requests"] == 30 && s.Totals["rebuilds"] == 1 && s.Totals["rebuilds_avoided"] == 29 && s.Headline.Severity == "ok"
	})
}

func TestKeysRankByTheTimeThatTheirLoadersTook(t *testing.T) {
	t.Parallel()
	a, b := twoServers(t)
	o, ctx, clients := newOrigin(), t.Context(), []*corral.Client{a.client("a"), b.client("b")}
	const took = 300 * time.Millisecond
	var all sync.WaitGroup
	for range 30 {
		client := a.client("web")
		all.Go(func() {
			o.fetch(ctx, client, "shared", anHour, func(*corral.Item) error { time.Sleep(took / 3); return nil })
		})
	}
	all.Wait()
	for _, client := range clients {
		o.fetch(ctx, client, "failing", anHour, func(*corral.Item) error { time.Sleep(2 * took); return errors.New("no database") })
		// The client reports the failure in the background.
		a.topWhen(func(keys []*corralv1.HotKey) bool {
			runs, _ := o.ran("failing")
			return rowOf(keys, "failing").GetFailures() == runs
		})
	}
	uncacheable := func(item *corral.Item) error { time.Sleep(took); item.DoNotStore(); return nil }
	o.fetch(ctx, clients[0], "uncacheable", anHour, uncacheable)
	for i := range 19 {
		client := []*rig{a, b}[i%2].client("web")
		all.Go(func() { o.fetch(ctx, client, "uncacheable", anHour, uncacheable) })
	}
	all.Wait()

	keys := b.topWhen(func(keys []*corralv1.HotKey) bool {
		return !slices.ContainsFunc(keys, func(k *corralv1.HotKey) bool { return k.Untimed+k.RunningMs > 0 })
	})
	for i, key := range []string{"uncacheable", "failing", "shared"} {
		// A server also times the calls around a loader, so it may say more, by what a loaded machine adds.
		runs, spent := o.ran(key)
		if k := keys[i]; k.Key != key || k.Rebuilds != runs || k.OriginMs < uint64(spent.Milliseconds())/2 || k.OriginMs > uint64(spent.Milliseconds())+runs*1000 {
			t.Errorf("the loader of %s ran %d times for %v; in place %d is %v", key, runs, spent, i+1, k)
		}
	}
	if got := whyOf(keys[0]) + "; " + whyOf(keys[1]); got != "uncacheable 19, absent 1; absent 1, failing 1" || keys[0].EstimatedMs == 0 {
		t.Errorf("got %s in %v", got, keys)
	}
}

func rowOf(keys []*corralv1.HotKey, key string) *corralv1.HotKey {
	if i := slices.IndexFunc(keys, func(k *corralv1.HotKey) bool { return k.Key == key }); i >= 0 {
		return keys[i]
	}
	return nil
}

func whyOf(key *corralv1.HotKey) string {
	var causes []string
	for _, why := range key.GetWhy() {
		causes = append(causes, strings.Join(strings.Fields(fmt.Sprintln(why.Reason, why.Scope, why.Tag, why.By, why.Count)), " "))
	}
	return strings.Join(causes, ", ")
}

func TestEachKeySaysWhyItWasRebuilt(t *testing.T) {
	t.Parallel()
	a, b := twoServers(t)
	o, ctx, web, editor := newOrigin(), t.Context(), a.client("web"), b.client("editor")
	invalidate := func(what corral.Invalidation) func() { return func() { succeed(editor.Invalidate(ctx, what)) } }
	brief := 20 * time.Millisecond
	for _, test := range []struct {
		key     string
		policy  corral.Policy
		between func()
		options []corral.FetchOption
		want    string
	}{
		{"key", anHour, invalidate(corral.Invalidation{Keys: []string{"key"}}), nil, "invalidated key editor"},
		{"tag", anHour, invalidate(corral.Invalidation{Tags: []string{"other", "of-tag"}}), nil, "invalidated tag of-tag editor"},
		{"soft", corral.Policy{TTL: time.Hour, Stale: time.Hour}, invalidate(corral.Invalidation{Tags: []string{"of-soft"}, Soft: true}), nil, "invalidated tag of-soft editor"},
		{"stale", corral.Policy{TTL: brief, Stale: time.Hour}, func() { time.Sleep(2 * brief) }, nil, "expired"},
		// The records of the next and the last are gone by the second fetch.
		{"gone", corral.Policy{TTL: brief}, func() { a.awaitGone("gone") }, nil, "expired"},
		{"early", anHour, func() {}, []corral.FetchOption{corral.ForceRefresh()}, "early"},
		{"all", anHour, func() { invalidate(corral.Invalidation{All: true})(); a.awaitGone("all") }, nil, "invalidated namespace editor"},
	} {
		load := func(item *corral.Item) error { item.Tag("of-" + test.key); return nil }
		o.fetch(ctx, web, test.key, test.policy, load)
		a.topWhen(func(keys []*corralv1.HotKey) bool { return rowOf(keys, test.key).GetTimed() == 1 })
		test.between()
		o.fetch(ctx, web, test.key, test.policy, load, test.options...)
		b.topWhen(func(keys []*corralv1.HotKey) bool { return whyOf(rowOf(keys, test.key)) == "absent 1, "+test.want+" 1" })
	}
	a.expect(`corral_rebuilds_total{namespace="default",reason="expired"}`, 2)
}

func (r *rig) awaitGone(key string) {
	testbed.Eventually(r.t, func() error {
		return unless(!succeed(r.Inspect(r.t.Context(), &corralv1.InspectRequest{Key: key})).Known, "%s still has a record", key)
	})
}

func TestARebuildCountsOnceThoughItsCallsAreRepeatedOrItsHoldIsCut(t *testing.T) {
	t.Parallel()
	r, ctx, began := newRig(t, server.Options{}), t.Context(), time.Now()
	var token string
	for range 2 {
		token = succeed(r.AcquireLease(ctx, &corralv1.AcquireLeaseRequest{Key: "k", RequestId: "one", LeaseTtlMs: 600_000})).LeaseToken
	}
	holding, cut := context.WithCancel(ctx)
	defer cut()
	if err := firstOf(r.HoldLease(holding, &corralv1.HoldLeaseRequest{Leases: []*corralv1.Lease{{Key: "k", LeaseToken: token}}})); err != nil {
		t.Fatal(err)
	}
	time.Sleep(500 * time.Millisecond) // So that counting this time twice would show.
	cut()
	r.topWhen(func(keys []*corralv1.HotKey) bool { return keys[0].Failures == 1 })
	if err := errors.Join(r.fill("k", token, nil), r.fill("k", token, nil)); err != nil {
		t.Fatal(err)
	}
	k := r.topWhen(func([]*corralv1.HotKey) bool { return true })[0]
	if k.Misses != 1 || k.Rebuilds != 1 || k.Timed != 1 || k.OriginMs < 499 || int64(k.OriginMs) > time.Since(began).Milliseconds()+2 {
		t.Errorf("after %v: %v", time.Since(began), k)
	}
}
