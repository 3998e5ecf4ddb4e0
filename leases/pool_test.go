package leases_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases"
)

func pooled(keys ...string) (requests []*ask) {
	for _, key := range keys {
		requests = append(requests, &ask{Key: key, Pool: "db", PoolLimit: 1})
	}
	return requests
}

func TestAFullPoolServesStaleAndQueuesTheRestOldestFirst(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.set("warm", "v")
		time.Sleep(time.Second)
		key, token := "first", f.expect(pooled("first")[0], granted, "").LeaseToken
		f.expect(pooled("warm")[0], stale, "v")
		f.expect(&ask{Key: "nested"}, granted, "")

		var queue []chan *answer
		for i := range 5 {
			queue = append(queue, f.waiters(1, pooled(fmt.Sprint(i))[0]))
			time.Sleep(time.Millisecond)
		}
		shed := &ask{Key: "shed", Pool: "db", PoolLimit: 1, MaxWaiters: 5}
		f.is(f.b.Acquire(f.Context(), namespace, []*ask{shed}, false)[0].Response, busy, "")
		for i, answers := range queue {
			f.answered(answers, 0)
			f.fill(key, token, "v", isStored)
			f.answered(answers, 1)
			key, token = fmt.Sprint(i), (<-answers).LeaseToken
		}
	})
}

func TestTheSlotOfADeadServerExpires(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.expect(&ask{Key: "dead", Pool: "db", PoolLimit: 1, LeaseTtlMs: 1000}, granted, "")
		f.is(<-f.waiters(1, pooled("next")[0]), granted, "")
	})
}

func TestABatchTakesOneSlotUntilItsLastLeaseEnds(t *testing.T) {
	scenario(t, func(f *fleet) {
		results := f.a.Acquire(f.Context(), namespace, pooled("a", "b"), false)
		answers := f.waiters(1, pooled("c")[0])
		f.fill("a", results[0].Response.LeaseToken, "v", isStored)
		f.answered(answers, 0)
		f.fill("b", results[1].Response.LeaseToken, "v", isStored)
		f.answered(answers, 1)
	})
}

func TestABatchOfUnrelatedCallersTakesASlotForEach(t *testing.T) {
	scenario(t, func(f *fleet) {
		results := f.a.Acquire(f.Context(), namespace, pooled("a", "b"), true)
		f.is(results[0].Response, granted, "")
		f.is(results[1].Response, busy, "")
	})
}

func TestABatchWaitsOnlyUntilItHasAGrant(t *testing.T) {
	scenario(t, func(f *fleet) {
		tokens := []string{f.lease("a"), f.lease("b"), f.lease("c")}
		batch := make(chan []leases.Result[*answer], 1)
		go func() {
			batch <- f.b.Acquire(f.Context(), namespace, []*ask{{Key: "a"}, {Key: "b"}, {Key: "c"}, {Key: "b"}}, false)
		}()
		f.fill("a", tokens[0], "v", isStored)
		if synctest.Wait(); len(batch) > 0 {
			f.Fatal("the batch did not wait")
		}
		f.fail("b", tokens[1])
		results := <-batch
		f.is(results[0].Response, hit, "v")
		f.is(results[1].Response, granted, "")
		f.is(results[2].Response, busy, "")
		f.is(results[3].Response, busy, "")
	})
}

func TestABatchCarriesAtMost32MiB(t *testing.T) {
	scenario(t, func(f *fleet) {
		var asks []*ask
		var gets []*corralv1.GetStaleRequest
		for _, key := range []string{"a", "b", "c", "d", "e"} {
			f.set(key, strings.Repeat(key, 8<<20))
			asks, gets = append(asks, &ask{Key: key}), append(gets, &corralv1.GetStaleRequest{Key: key})
		}
		acquired, got := f.a.Acquire(f.Context(), namespace, append(asks, &ask{Key: "cold"}), false), f.a.GetStale(f.Context(), namespace, gets)
		if len(acquired[3].Response.Entry.Value) != 8<<20 || len(got[3].Response.Entry.Value) != 8<<20 ||
			!errors.Is(acquired[4].Err, leases.ErrFetchSingly) || !errors.Is(got[4].Err, leases.ErrFetchSingly) {
			f.Errorf("the fifth value gave %v and %v", acquired[4].Err, got[4].Err)
		}
		f.is(acquired[5].Response, granted, "")
	})
}

func TestABatchSeesEveryTagOfMany(t *testing.T) {
	scenario(t, func(f *fleet) {
		for _, key := range []string{"a", "b", "c"} {
			tags := make([]string, 1000)
			for i := range tags {
				tags[i] = fmt.Sprint(key, i)
			}
			f.set(key, "v", tags...)
		}
		f.invalidate(&corralv1.InvalidateRequest{Tags: []string{"c999"}})
		results := f.a.Acquire(f.Context(), namespace, []*ask{{Key: "a"}, {Key: "b"}, {Key: "c"}}, false)
		f.is(results[1].Response, hit, "v")
		f.is(results[2].Response, granted, "")
	})
}
