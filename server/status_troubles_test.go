package server_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store/memory"
	"github.com/corral-cache/corral/internal/store/valkey"
	"github.com/corral-cache/corral/internal/testbed"
	"github.com/corral-cache/corral/server"
)

func (r *rig) awaitProblem(check string) pageStatus {
	r.t.Helper()
	return r.statusWhen(func(s pageStatus) bool {
		return s.Headline.Check == check && s.Headline.Severity == "problem" && s.Headline.Advice != ""
	})
}

func TestRefusedWaitersAreAProblemAndAreNotAvoided(t *testing.T) {
	t.Parallel()
	r, o := newRig(t, server.Options{MaxWaiters: 2}), newOrigin()
	others, release := stampede(t, o, "k", r)
	testbed.Eventually(t, func() error {
		runs, _ := o.ran("k")
		return unless(runs == 27, "%d callers have gone to the origin", runs)
	})
	release()
	others.Wait()
	if k := r.topWhen(func(keys []*corralv1.HotKey) bool { return keys[0].Timed == 1 })[0]; k.Misses != 30 || k.Refused != 27 || k.RebuildsAvoided != 2 || k.Waiters != 2 {
		t.Errorf("got %v", k)
	}
	r.statusWhen(func(s pageStatus) bool { return s.Recent["refused_waiters"] == 27 && s.Totals["rebuilds_avoided"] == 2 })
	if advice := r.awaitProblem("refusals").Headline.Advice; !strings.Contains(advice, "--max-waiters") {
		t.Error(advice)
	}
}

func TestThePlotHasEveryCallerThatGotNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Options{})
	r.lease("slow")
	succeed(r.AcquireLease(t.Context(), &corralv1.AcquireLeaseRequest{Key: "slow", WaitMs: new(uint64(500))}))
	r.expect(`corral_refused_total{namespace="default"}`, 1)
	r.statusWhen(func(s pageStatus) bool {
		return s.Totals["refused"] == 1 && slices.ContainsFunc(s.Seconds, func(second map[string]float64) bool { return second["refused"] > 0 })
	})
}

func TestAFullValkeyAndItsFallbacksShowOnAnotherServer(t *testing.T) {
	t.Parallel()
	deployment := testbed.Standalone(t)
	a, b := rigOn(t, deployment.URL(), server.Options{}), rigOn(t, deployment.URL(), server.Options{})
	deployment.Primaries()[0].Do("CONFIG", "SET", "maxmemory", "1")
	o, client := newOrigin(), a.client("web")
	for range 5 {
		o.fetch(t.Context(), client, "k", anHour, atOnce)
	}
	// A client reports with its next call that succeeds, and only once.
	for range 2 {
		if err := client.Ping(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	runs, _ := o.ran("k")
	a.expect("corral_client_fallbacks_total", 5)
	b.awaitProblem("store-full")
	b.statusWhen(func(s pageStatus) bool {
		return runs == 5 && s.Recent["fallbacks"] == 5 && s.Recent["refused"] == 5 && s.Totals["rebuilds_avoided"] == 0
	})
}

func TestFailingInvalidationsAreAProblem(t *testing.T) {
	t.Parallel()
	deployment := testbed.Standalone(t, testbed.Config(soundConfig...))
	a, b := rigOn(t, deployment.URL(), server.Options{}), rigOn(t, deployment.URL(), server.Options{})
	deployment.Primaries()[0].Do("ACL", "SETUSER", "default", "-zadd")
	if _, err := a.Invalidate(t.Context(), &corralv1.InvalidateRequest{Tags: []string{"t"}}); err == nil {
		t.Fatal("the invalidation succeeded")
	}
	deployment.Primaries()[0].Do("ACL", "SETUSER", "default", "+zadd")
	b.awaitProblem("invalidations")
}

func TestWithValkeyStoppedLeasesAreUnknownAndFiguresOld(t *testing.T) {
	t.Parallel()
	deployment := testbed.Standalone(t)
	a, b := rigOn(t, deployment.URL(), server.Options{}), rigOn(t, deployment.URL(), server.Options{})
	a.lease("one")
	a.lease("two")
	b.lease("three")
	a.statusWhen(func(s pageStatus) bool { return s.LeaseCount == 3 && s.LeasesKnown })
	deployment.Primaries()[0].Kill()
	a.awaitProblem("store")
	s := a.statusWhen(func(s pageStatus) bool { return s.states() == "reporting unknown" })
	if other := s.Servers[1]; s.LeasesKnown || s.LeasesUnknown != 3 || !other.Counted || other.AgeMs < 1000 || len(s.HotKeys) != 3 || s.HotKeys[0].Untimed != 1 {
		t.Errorf("got %+v", s)
	}
	if code, body := a.get("/key.json?key=one"); code != http.StatusServiceUnavailable {
		t.Errorf("got %d %s", code, body)
	}
}

func TestAServerThatStopsIsNoFaultButOneThatIsCutOffIs(t *testing.T) {
	t.Parallel()
	deployment := testbed.Standalone(t, testbed.Config(soundConfig...))
	cutOff := succeed(valkey.Open(valkey.Options{URL: deployment.URL()}))
	a, stops := rigOn(t, deployment.URL(), server.Options{}), rigOn(t, deployment.URL(), server.Options{})
	newRig(t, server.Options{Store: cutOff})
	a.awaitServers("reporting reporting reporting")
	stops.server.Shutdown(t.Context())
	a.statusWhen(func(s pageStatus) bool {
		return s.states() == "reporting reporting stopped" && s.Headline.Severity == "ok"
	})
	cutOff.Close()
	a.statusWhen(func(s pageStatus) bool {
		return s.states() == "reporting silent stopped" && s.Headline.Check == "servers" && !s.LeasesKnown
	})
}

func TestAnyKeyCanBeLookedUpWithinTheTokensNamespaces(t *testing.T) {
	t.Parallel()
	shared := memory.New(memory.Options{})
	open, guarded := newRig(t, server.Options{Store: shared}), newRig(t, server.Options{Store: shared, Tokens: tokens.Lookup})
	const key = "a&b=<c> é"
	for _, namespace := range []string{"shop", "blog"} {
		succeed(open.AcquireLease(t.Context(), &corralv1.AcquireLeaseRequest{Namespace: namespace, Key: key, Pool: "db", PoolLimit: 1, LeaseTtlMs: 600_000}))
	}
	keeper := func(r *http.Request) { r.SetBasicAuth("", "keeper") }
	guarded.statusWhen(func(s pageStatus) bool { return s.LeaseCount == 1 && len(s.HotKeys) == 1 }, keeper)
	if _, body := guarded.get("/status.json", keeper); strings.Contains(body, "blog") {
		t.Error(body)
	}
	for _, test := range []struct {
		namespace, key string
		code           int
		has            string
	}{
		{"shop", key, 200, `"lease":{"holder":`}, {" shop ", key, 200, `"running_ms":`}, {"shop", "absent", 200, `"known":false`},
		{"blog", key, 403, "admin"}, {"shop", "", 400, "key"}, {"shop", "\xff", 200, `"key":"sha256:`}, {"~servers", key, 400, "namespace"},
		{"shop", strings.Repeat("k", 1025), 200, `"key":"sha256:`},
	} {
		code, body := guarded.get("/key.json?"+url.Values{"namespace": {test.namespace}, "key": {test.key}}.Encode(), keeper)
		if code != test.code || !strings.Contains(body, test.has) {
			t.Errorf("%q in %q: %d %s", test.key, test.namespace, code, body)
		}
	}
}
