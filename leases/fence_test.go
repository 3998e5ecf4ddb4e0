package leases_test

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases"
)

// each runs a scenario for every way to name key "k", which has tag "t".
func each(t *testing.T, run func(f *fleet, request *corralv1.InvalidateRequest)) {
	for name, request := range map[string]*corralv1.InvalidateRequest{"key": {Keys: []string{"k"}}, "tag": {Tags: []string{"t"}}, "all": {All: true}} {
		t.Run(name, func(t *testing.T) { scenario(t, func(f *fleet) { run(f, request) }) })
	}
}

func TestAnInvalidationFencesTheRebuildButLeavesItsLease(t *testing.T) {
	each(t, func(f *fleet, request *corralv1.InvalidateRequest) {
		token := f.lease("k")
		f.invalidate(request)
		f.expect(&ask{Key: "k", WaitMs: noWait}, busy, "")
		f.fill("k", token, "old", invalidated, "t")
		f.expect(&ask{Key: "k"}, granted, "")
	})
}

func TestAWaiterIsServedByTheSecondRebuildThoughItIsInvalidatedToo(t *testing.T) {
	each(t, func(f *fleet, request *corralv1.InvalidateRequest) {
		token := f.lease("k")
		f.invalidate(request)
		answers := f.waiters(3, &ask{Key: "k", RequireFresh: true})
		f.fill("k", token, "first", invalidated, "t")
		f.answered(answers, 1)
		f.invalidate(request)
		f.fill("k", (<-answers).LeaseToken, "second", invalidated, "t")
		f.answered(answers, 2)
		response := <-answers
		if f.is(response, hit, "second"); response.Entry.FreshForMs != 0 || f.get("k") != nil {
			f.Errorf("the value outlives the hand-off: %v", response)
		}
	})
}

func TestSoftLeavesStaleUntilTheOriginalEndAndNeverUndoesHard(t *testing.T) {
	each(t, func(f *fleet, request *corralv1.InvalidateRequest) {
		f.fill("k", f.lease("k"), "v", isStored, "t")
		request.Soft = true
		f.invalidate(request)
		if e := f.get("k"); e.Freshness != corralv1.Freshness_FRESHNESS_STALE || e.FreshForMs != 0 || e.StaleForMs != 2000 {
			f.Errorf("got %v", e)
		}
		request.Soft = false
		f.invalidate(request)
		request.Soft = true
		f.invalidate(request)
		f.expect(&ask{Key: "k"}, granted, "")
	})
}

func TestAValueRebuiltWhileSettlingIsFreshOnlyUntilThatEnds(t *testing.T) {
	each(t, func(f *fleet, request *corralv1.InvalidateRequest) {
		if request.All {
			request = &corralv1.InvalidateRequest{Keys: []string{"k"}, Tags: []string{"t"}, Soft: true}
		}
		request.SettleMs = 300
		f.invalidate(request)
		time.Sleep(100 * time.Millisecond)
		if fresh := f.fill("k", f.lease("k"), "lagging", isStored, "t").FreshForMs; fresh != 200 {
			f.Errorf("fresh for %d ms", fresh)
		}
		time.Sleep(200 * time.Millisecond)
		token := f.expect(&ask{Key: "k"}, granted, "lagging").LeaseToken
		if fresh := f.fill("k", token, "settled", isStored, "t").FreshForMs; fresh != 1000 {
			f.Errorf("fresh for %d ms", fresh)
		}
	})
}

func TestInvalidateCountsServableKeysOnceAndSparesOtherNamespaces(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.set("a", "v")
		f.set("tagged", "v", "t")
		f.lease("cold")
		f.invalidate(&corralv1.InvalidateRequest{Tags: []string{"t"}})
		if _, err := f.a.Invalidate(f.Context(), "other", &corralv1.InvalidateRequest{All: true}); err != nil {
			f.Fatal(err)
		}
		if existed := f.invalidate(&corralv1.InvalidateRequest{Keys: []string{"a", "a", "tagged", "cold", "absent"}, Soft: true}); existed != 1 {
			f.Errorf("existed is %d", existed)
		}
	})
}

func TestALateFillIsStoredUnlessANewerValueIs(t *testing.T) {
	scenario(t, func(f *fleet) {
		var tokens []string
		for range 40 {
			tokens = append(tokens, f.lease("k"))
			time.Sleep(10 * time.Second)
		}
		version := f.fill("k", tokens[0], "first", isStored).Version
		if f.fill("k", tokens[0], "again", isStored).Version != version {
			f.Error("a repeated fill changed the version")
		}
		f.fill("k", tokens[39], "new", isStored)
		f.fill("k", tokens[38], "old", superseded)
		f.expect(&ask{Key: "k", Beta: new(0.0)}, hit, "new")
		f.drop("k")
		f.fill("k", tokens[39], "new", invalidated)
	})
}

func TestALeaseThatAFailoverLostCannotFillInPlaceOfItsNamesake(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.set("k", "v")
		replica := f.stored("k")
		lost := f.lease("k")
		f.Swap(f.Context(), namespace, []store.Swap{{Key: "k", Revision: f.stored("k").Revision, Meta: replica.Meta, TTL: time.Hour}})
		f.drop("k")
		namesake := f.lease("k")
		f.fill("k", lost, "old", invalidated)
		f.fill("k", namesake, "new", isStored)
	})
}

func TestPutOvertakesARebuildAndServesItsWaiters(t *testing.T) {
	scenario(t, func(f *fleet) {
		token := f.lease("k")
		answers := f.waiters(2, &ask{Key: "k"})
		f.set("k", "put")
		f.is(<-answers, hit, "put")
		f.expect(&ask{Key: "k", MinFreshMs: 5000}, hit, "put")
		f.fill("k", token, "old", superseded)
		f.lease("k")
	})
}

func TestIfVersion(t *testing.T) {
	scenario(t, func(f *fleet) {
		try := func(version uint64, requestID string, want bool) uint64 {
			f.Helper()
			response := f.put(&corralv1.PutRequest{Key: "k", IfVersion: &version, RequestId: requestID, Tags: []string{"t"}})
			if response.Stored != want {
				f.Fatalf("stored is %v", response.Stored)
			}
			return response.Version
		}
		try(7, "", false)
		first := try(0, "add", true)
		if try(0, "add", true) != first || try(0, "other", false) != first {
			f.Error("the version changed")
		}
		second := try(first, "", true)
		try(first, "", false)
		f.invalidate(&corralv1.InvalidateRequest{Tags: []string{"t"}, Soft: true})
		try(second, "", false)
		try(0, "", false)
		f.invalidate(&corralv1.InvalidateRequest{Tags: []string{"t"}})
		try(0, "", true)
	})
}

func TestIncrement(t *testing.T) {
	scenario(t, func(f *fleet) {
		add := func(key string, delta int64, p *policy) (int64, error) {
			response, err := f.a.Increment(f.Context(), namespace, &corralv1.IncrementRequest{Key: key, Delta: delta, Policy: p})
			return response.GetValue(), err
		}
		f.set("n", "40")
		f.set("text", "forty")
		f.set("top", fmt.Sprint(int64(math.MaxInt64)))
		time.Sleep(600 * time.Millisecond)
		f.pushed.Store(0)
		var all sync.WaitGroup
		for range 500 {
			all.Go(func() { _, _ = add("n", -1, periods()) })
		}
		all.Wait()
		if e := f.get("n"); string(e.Value) != "-460" || e.FreshForMs != 400 || !e.Counter || f.pushed.Load() != 1 {
			f.Errorf("got %v after %d pushes", e, f.pushed.Load())
		}
		for key, want := range map[string]error{"text": leases.ErrNotANumber, "top": leases.ErrOverflow, "absent": leases.ErrNoPolicy} {
			if _, err := add(key, 1, nil); !errors.Is(err, want) {
				f.Errorf("%s: got %v", key, err)
			}
		}
		time.Sleep(400 * time.Millisecond)
		if sum, err := add("n", 0, periods()); sum != 0 || err != nil || f.pushed.Load() != 1 {
			f.Errorf("a stale counter went on to %d, %v, after %d pushes", sum, err, f.pushed.Load())
		}
	})
}

func TestRecordsGoWhenNothingNeedsThem(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.fill("filled", f.lease("filled"), "v", isStored, "t")
		f.put(&corralv1.PutRequest{Key: "put", RequestId: "1"})
		f.release(&corralv1.ReleaseLeaseRequest{Key: "released", LeaseToken: f.lease("released")})
		f.set("dropped", "v")
		f.drop("dropped", "absent")
		if value := f.stored("dropped").Value; len(value) > 0 {
			f.Errorf("%q is still stored", value)
		}
		time.Sleep(3001 * time.Millisecond)
		for _, key := range []string{"filled", "put", "released", "dropped", "absent"} {
			if f.stored(key).Revision != 0 {
				f.Errorf("%s still has a record", key)
			}
		}
	})
}

func TestWritesQueuedBehindAFrozenStoreFailWithinASecond(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.frozen.Store(true)
		var all sync.WaitGroup
		for range 5 {
			all.Go(func() {
				start := time.Now()
				_, err := f.a.Invalidate(f.Context(), namespace, &corralv1.InvalidateRequest{Keys: []string{"k"}})
				if !errors.Is(err, store.ErrUnavailable) || time.Since(start) >= time.Second {
					f.Errorf("got %v after %v", err, time.Since(start))
				}
			})
			time.Sleep(10 * time.Millisecond)
		}
		all.Wait()
	})
}
