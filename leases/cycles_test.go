package leases_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases"
)

const cycleTime = 2 * time.Second

var longWait = new(uint64(30_000))

// nest is loaders that wait inside their leases. Each fills its keys once it has been answered.
type nest struct {
	*fleet
	running sync.WaitGroup
	passes  atomic.Int64
	started int
}

func nested(t *testing.T, run func(n *nest)) {
	t.Helper()
	scenario(t, func(f *fleet) {
		n := &nest{fleet: f}
		run(n)
		n.running.Wait()
	})
}

// take gets the leases of the keys in a namespace.
func (n *nest) take(in string, keys ...string) (held []*corralv1.Lease) {
	for _, key := range keys {
		response := one(n.fleet, n.a.Acquire(n.Context(), in, []*ask{{Key: key, LeaseTtlMs: 60_000}}, false))
		held = append(held, &corralv1.Lease{Namespace: in, Key: key, LeaseToken: response.LeaseToken})
	}
	return held
}

func (n *nest) finish(held []*corralv1.Lease) {
	for _, lease := range held {
		n.a.Fill(n.Context(), lease.Namespace, []*corralv1.FillRequest{{Key: lease.Key, LeaseToken: lease.LeaseToken, Policy: periods()}})
	}
}

func (n *nest) await(ctx context.Context, on *leases.Coordinator, holding, parts []*corralv1.Lease) {
	var requests []*ask
	for _, part := range parts {
		requests = append(requests, &ask{Key: part.Key, WaitMs: longWait, FillPasses: true})
	}
	for _, result := range on.Acquire(ctx, parts[0].Namespace, requests, false, holding...) {
		if outcome := result.Response.GetOutcome(); outcome == pass && result.Response.LeaseToken == "" {
			n.passes.Add(1)
		} else if outcome != hit && ctx.Err() == nil {
			n.Errorf("a nested wait got %v, %v", result.Response, result.Err)
		}
	}
}

// needs starts a loader, on each server in turn.
func (n *nest) needs(holding []*corralv1.Lease, parts ...*corralv1.Lease) {
	on := []*leases.Coordinator{n.a, n.b}[n.started%2]
	n.started++
	n.running.Go(func() {
		n.await(n.Context(), on, holding, parts)
		n.finish(holding)
	})
}

// ends checks that all loaders finish in time, with so many passes.
func (n *nest) ends(within time.Duration, passes int) {
	n.Helper()
	start := time.Now()
	n.running.Wait()
	if took := time.Since(start); took > within || n.passes.Load() != int64(passes) {
		n.Errorf("ended after %v with %d passes, want %v and %d", took, n.passes.Load(), within, passes)
	}
}

func (n *nest) notes() (keys []string) {
	synctest.Wait()
	_ = n.Scan(n.Context(), "~waits", func(page []string) error {
		keys = append(keys, page...)
		return nil
	})
	return keys
}

func numbered(count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprint("k", i))
	}
	return keys
}

func TestACycleOfAnyLengthEndsWithOnePass(t *testing.T) {
	for _, length := range []int{1, 2, 3, 7, 100} {
		for _, apart := range []time.Duration{0, 70 * time.Millisecond} {
			nested(t, func(n *nest) {
				var ring []*corralv1.Lease
				for i, key := range numbered(length) {
					ring = append(ring, n.take([]string{namespace, "other"}[i%2], key)...)
				}
				for i := range ring {
					time.Sleep(apart)
					n.needs(ring[i:i+1], ring[(i+1)%length])
				}
				n.ends(cycleTime, 1)
				if left := n.notes(); len(left) > 0 {
					n.Errorf("notes are left: %v", left)
				}
			})
		}
	}
}

func TestACycleThroughBatchesPassesOnlyItsOwnKey(t *testing.T) {
	nested(t, func(n *nest) {
		first, second, slow := n.take(namespace, numbered(1500)...), n.take(namespace, "x", "y"), n.take(namespace, "slow")
		n.needs(first, second[1])
		time.Sleep(time.Second)
		n.needs(second, first[1499], slow[0])
		time.Sleep(cycleTime)
		n.finish(slow)
		n.ends(0, 1)
	})
}

func TestOverlappingCyclesAllEnd(t *testing.T) {
	nested(t, func(n *nest) {
		all := n.take(namespace, numbered(6)...)
		for i := range all {
			n.needs(all[i:i+1], slices.Delete(slices.Clone(all), i, i+1)...)
		}
		// Each pair is a cycle.
		n.ends(cycleTime, 15)
	})
}

func TestACycleEndsThoughItsLoaderHasOtherWaits(t *testing.T) {
	nested(t, func(n *nest) {
		held := n.take(namespace, "a", "b", "slow")
		n.running.Go(func() { n.await(n.Context(), n.b, held[:1], held[2:]) })
		n.needs(held[:1], held[1])
		n.needs(held[1:2], held[0])
		time.Sleep(cycleTime)
		n.finish(held[2:])
		n.ends(0, 1)
	})
}

func TestThoseWhoWaitBehindACycleGetNoPass(t *testing.T) {
	nested(t, func(n *nest) {
		held := n.take(namespace, "a", "b", "early", "late")
		n.needs(held[2:3], held[0])
		n.needs(held[:1], held[1])
		n.needs(held[1:2], held[0])
		time.Sleep(time.Millisecond)
		n.needs(held[3:], held[1])
		n.ends(cycleTime, 1)
	})
}

func TestPagesThatWaitForAChainOfSlowPartsGetNoPass(t *testing.T) {
	nested(t, func(n *nest) {
		chain, pages := n.take(namespace, "part", "inner", "slow"), n.take(namespace, numbered(30)...)
		n.needs(chain[:1], chain[1])
		n.needs(chain[1:2], chain[2])
		for i := range pages {
			n.needs(pages[i:i+1], chain[i%3])
		}
		time.Sleep(10 * time.Second)
		n.finish(chain[2:])
		n.ends(0, 0)
	})
}

func TestWhatHasEndedMakesNoCycle(t *testing.T) {
	// In each case the holder of "a" has been noted as waiting for "b" when the holder of "b" begins to wait for "a".
	for name, end := range map[string]func(n *nest, b *corralv1.Lease, cancel func()){
		"a wait": func(_ *nest, _ *corralv1.Lease, cancel func()) { cancel() },
		"a wait whose server left its notes": func(n *nest, _ *corralv1.Lease, cancel func()) {
			keys := n.notes()
			records := n.Load(n.Context(), "~waits", keys, store.MetaOnly)
			cancel()
			synctest.Wait()
			for i, key := range keys {
				n.Swap(n.Context(), "~waits", []store.Swap{{Key: key, Meta: records[i].Meta, TTL: time.Minute}})
			}
			if len(n.notes()) != 2 {
				n.Errorf("the notes are %v", n.notes())
			}
		},
		"a lease, unknown to its waiter": func(n *nest, b *corralv1.Lease, _ func()) {
			n.deaf.Store(true)
			n.release(&releaseRequest{Key: b.Key, LeaseToken: b.LeaseToken})
			n.take(namespace, "b")
			synctest.Wait()
			n.deaf.Store(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			nested(t, func(n *nest) {
				held := n.take(namespace, "a", "b")
				ctx, cancel := context.WithCancel(n.Context())
				n.running.Go(func() { n.await(ctx, n.b, held[:1], held[1:]) })
				time.Sleep(1010 * time.Millisecond)
				end(n, held[1], cancel)
				n.needs(held[1:], held[0])
				time.Sleep(5 * time.Second)
				cancel()
				n.finish(held[:1])
				n.ends(0, 0)
			})
		})
	}
}

func TestOnlyALongNestedWaitIsNoted(t *testing.T) {
	nested(t, func(n *nest) {
		held := n.take(namespace, "page", "part")
		n.needs(nil, held[1])
		time.Sleep(time.Second)
		n.needs(held[:1], held[1])
		time.Sleep(249 * time.Millisecond)
		early := n.notes()
		time.Sleep(time.Millisecond)
		if late := n.notes(); len(early) != 0 || len(late) != 2 {
			n.Errorf("the notes were %v, then %v", early, late)
		}
		n.finish(held[1:])
	})
}

func TestACallInsideALoaderIsNotKeptOutOfAPoolThatItsLoaderFills(t *testing.T) {
	scenario(t, func(f *fleet) {
		page := f.expect(&ask{Key: "page", Pool: "db", PoolLimit: 1}, granted, "")
		part := []*ask{{Key: "part", Pool: "db", PoolLimit: 1, WaitMs: noWait}}
		f.is(one(f, f.a.Acquire(f.Context(), namespace, part, false)), busy, "")
		f.is(one(f, f.a.Acquire(f.Context(), namespace, part, false, &corralv1.Lease{Key: "page", LeaseToken: page.LeaseToken})), granted, "")
	})
}
