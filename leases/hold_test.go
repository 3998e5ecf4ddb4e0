package leases_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/corral-cache/corral/leases"
)

func TestAHeldLeaseOutlivesItsTTLAndPassesOnAtOnceWhenTheHolderGoes(t *testing.T) {
	scenario(t, func(f *fleet) {
		token := f.expect(&ask{Key: "k", LeaseTtlMs: 1000, Pool: "db", PoolLimit: 1}, granted, "").LeaseToken
		held := f.hold(f.a, "k", token, 0)
		answers := f.waiters(10, &ask{Key: "k", WaitMs: new(uint64(60_000)), Pool: "db", PoolLimit: 1})
		time.Sleep(30 * time.Second)
		f.expect(&ask{Key: "other", WaitMs: noWait, Pool: "db", PoolLimit: 1}, busy, "")
		f.answered(answers, 0)
		held.disconnect()
		f.answered(answers, 1)
		f.fail("k", (<-answers).LeaseToken)
		f.expect(&ask{Key: "k"}, failing, "")
	})
}

func TestAHoldEndsAtItsMaximumAndTheFillStillCounts(t *testing.T) {
	scenario(t, func(f *fleet) {
		token := f.lease("k")
		answers := f.waiters(1, &ask{Key: "k"})
		held := f.hold(f.a, "k", token, 500)
		time.Sleep(500 * time.Millisecond)
		f.answered(answers, 1)
		if lost, err := <-held.lost, <-held.ended; len(lost) != 1 || err != nil {
			f.Errorf("lost %v, ended with %v", lost, err)
		}
		f.fill("k", token, "v", isStored)
	})
}

func TestOnlyTheNewestHoldReleases(t *testing.T) {
	scenario(t, func(f *fleet) {
		token := f.expect(&ask{Key: "k", LeaseTtlMs: 1000}, granted, "").LeaseToken
		old, newest := f.hold(f.a, "k", token, 0), f.hold(f.b, "k", token, 0)
		old.disconnect()
		if err := <-old.ended; !errors.Is(err, context.Canceled) {
			f.Errorf("the old hold ended with %v", err)
		}
		f.expect(&ask{Key: "k", WaitMs: noWait}, busy, "")
		f.fill("k", token, "v", isStored)
		if err := <-newest.ended; err != nil || len(newest.lost) > 0 {
			f.Errorf("after the fill: %v, and %d more messages", err, len(newest.lost))
		}
	})
}

func TestAServerThatStopsExtendsItsHeldLeasesAndSendsWaitersElsewhere(t *testing.T) {
	scenario(t, func(f *fleet) {
		token := f.expect(&ask{Key: "k", LeaseTtlMs: 1000, Pool: "db", PoolLimit: 1}, granted, "").LeaseToken
		held := f.hold(f.b, "k", token, 20_000)
		answers := f.waiters(1, &ask{Key: "k"})
		f.b.Drain()
		if err := <-held.ended; !errors.Is(err, leases.ErrStopping) {
			f.Errorf("the hold ended with %v", err)
		}
		f.answered(answers, 1)
		time.Sleep(19 * time.Second)
		f.expect(&ask{Key: "k", WaitMs: noWait}, busy, "")
		f.expect(&ask{Key: "other", WaitMs: noWait, Pool: "db", PoolLimit: 1}, busy, "")
		time.Sleep(time.Second)
		f.lease("k")
	})
}

func TestARebuildWhoseHoldWasCutIsStillStored(t *testing.T) {
	scenario(t, func(f *fleet) {
		batch := f.a.Acquire(f.Context(), namespace, pooled("k", "sibling"), false)
		token := batch[0].Response.LeaseToken
		held := f.hold(f.a, "k", token, 0)
		answers := f.waiters(2, &ask{Key: "k"})
		held.disconnect()
		f.answered(answers, 1)
		f.is(<-answers, granted, "")

		f.fill("k", token, "v", isStored)
		f.is(<-answers, hit, "v")
		// Its share of the slot was given back once, so the sibling still has its own.
		f.expect(&ask{Key: "other", WaitMs: noWait, Pool: "db", PoolLimit: 1}, busy, "")
	})
}

func TestASlotIsFreedWhenItsHoldReachesItsMaximum(t *testing.T) {
	scenario(t, func(f *fleet) {
		token := f.expect(pooled("k")[0], granted, "").LeaseToken
		answers := f.waiters(1, pooled("other")[0])
		f.hold(f.a, "k", token, 400)
		time.Sleep(400 * time.Millisecond)
		f.answered(answers, 1)
		f.is(<-answers, granted, "")
		f.fill("k", token, "v", isStored)
	})
}

func TestAHolderThatLeavesWhileTheStoreIsAwayStartsNoBackOff(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.fail("k", f.lease("k"))
		held := f.hold(f.a, "k", f.lease("k"), 0)
		f.frozen.Store(true)
		held.disconnect()
		time.Sleep(1200 * time.Millisecond)
		f.frozen.Store(false)
		for range 200 {
			time.Sleep(10 * time.Millisecond)
			if response := f.acquire(&ask{Key: "k", WaitMs: noWait}); response.Outcome != busy {
				f.is(response, granted, "")
				return
			}
		}
		f.Fatal("the lease was not freed")
	})
}
