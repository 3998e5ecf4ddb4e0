package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

// phpSite has servers of its own, and the namespace that PHP workers use.
func phpSite(t *testing.T) *site {
	t.Helper()
	s := deploy(t, onStandalone.start(t), 2).site(t)
	s.namespace = "default"
	return s
}

// builtFrom is a loader like that of a PHP worker with parts.
func builtFrom(cache *textCache, value, part string) corral.Loader[string] {
	return func(ctx context.Context, _ *corral.Item) (string, error) {
		got, err := cache.Fetch(ctx, part, returning("alone"))
		return value + " " + got, err
	}
}

func (w *phpWorker) wantBuilt(key, want string, parts ...string) {
	w.t.Helper()
	if reply := w.run(phpCommand{Do: "fetch", Key: []byte(key), Value: key, Parts: parts, Wait: 30}); string(reply.Value) != `"`+want+`"` {
		w.t.Errorf("PHP has %s from %s for %s, want %q", reply.Value, reply.Source, key, want)
	}
}

func TestPartsAcrossLanguages(t *testing.T) {
	t.Parallel()
	s := phpSite(t)
	first, second, cache := startPHPWorker(t, s.addr(0)), startPHPWorker(t, s.addr(1)), s.cache(0)

	t.Run("a tag reaches a Go page through a PHP part", func(t *testing.T) {
		wantValue(t, cache, "product", returning("old", "price"), "old")
		second.wantBuilt("section", "section old", "product")
		wantValue(t, cache, "page", builtFrom(cache, "page", "section"), "page section old")
		wantValue(t, cache, "page", returning("rebuilt needlessly"), "page section old")

		second.run(phpCommand{Do: "invalidate tag", Key: []byte("price")})
		wantValue(t, cache, "product", returning("new", "price"), "new")
		second.wantBuilt("section", "section new", "product")
		wantValue(t, cache, "page", builtFrom(cache, "page", "section"), "page section new")
	})

	t.Run("Go closes a cycle of three processes", func(t *testing.T) {
		load := newPausedLoad()
		background(t, func() { wantValue(t, cache, "a", load.before(builtFrom(cache, "a", "c")), "a alone") })
		load.awaitStart(t)
		background(t, func() { second.wantBuilt("b", "b a alone", "a") })
		s.awaitWaiters("a", 1)
		last := background(t, func() { first.wantBuilt("c", "c b a alone", "b") })
		s.awaitWaiters("b", 1)
		// Two servers' clocks must agree on which wait is the youngest.
		time.Sleep(100 * time.Millisecond)
		load.resume()
		within(t, 2*time.Second+promptly, "the cycle to end", last)
	})

	t.Run("PHP closes a cycle of three processes", func(t *testing.T) {
		gate := newPausedLoad()
		background(t, func() { wantValue(t, cache, "gate", gate.before(returning("open")), "open") })
		gate.awaitStart(t)
		background(t, func() { second.wantBuilt("x", "x open alone", "gate", "z") })
		s.awaitWaiters("gate", 1)
		background(t, func() { wantValue(t, cache, "y", builtFrom(cache, "y", "x"), "y x open alone") })
		s.awaitWaiters("x", 1)
		last := background(t, func() { first.wantBuilt("z", "z y x open alone", "y") })
		s.awaitWaiters("y", 1)
		time.Sleep(100 * time.Millisecond)
		gate.resume()
		within(t, 2*time.Second+promptly, "the cycle to end", last)
	})

	if broken := s.brokenCycles(); broken != 2 {
		t.Errorf("%v cycles were broken, want 2", broken)
	}
}
