package leases_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases"
)

// slowGrants is a store that reads at once, and whose ledger takes its time, as
// when that is on a shard of its own.
type slowGrants struct {
	store.Store
	delay time.Duration
	err   error
}

func (s slowGrants) OpenLedger(ctx context.Context, namespace string, tags []string, keep time.Duration) (store.Ledger, error) {
	if time.Sleep(s.delay); s.err != nil {
		return store.Ledger{}, s.err
	}
	return s.Store.OpenLedger(ctx, namespace, tags, keep)
}

func TestAllCallersOfAKeyLearnWithinASecondThatNoLeaseCanBeGranted(t *testing.T) {
	scenario(t, func(f *fleet) {
		c := leases.New(leases.Options{Store: slowGrants{f, store.CallTimeout, store.ErrUnavailable}, Events: publishFunc(f.publish)})
		defer c.Close()
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				start := time.Now()
				result := c.Acquire(f.Context(), namespace, []*ask{{Key: "k"}}, false)[0]
				if !errors.Is(result.Err, store.ErrUnavailable) || time.Since(start) >= time.Second {
					f.Errorf("got %v after %v", result, time.Since(start))
				}
			})
			time.Sleep(10 * time.Millisecond)
		}
		all.Wait()
	})
}

func TestAQueueFillsAllFreeSlotsWithoutWaitingForEachGrant(t *testing.T) {
	scenario(t, func(f *fleet) {
		const limit, delay = 20, 10 * time.Millisecond
		f.b = leases.New(leases.Options{Store: slowGrants{Store: f, delay: delay}, Events: publishFunc(f.publish)})
		var tokens []string
		for i := range limit {
			tokens = append(tokens, f.expect(&ask{Key: fmt.Sprint(i), Pool: "db", PoolLimit: limit}, granted, "").LeaseToken)
		}
		var queue []chan *answer
		for i := range limit {
			queue = append(queue, f.waiters(1, &ask{Key: fmt.Sprint("queued", i), Pool: "db", PoolLimit: limit}))
		}
		for i, token := range tokens {
			f.fill(fmt.Sprint(i), token, "v", isStored)
		}
		time.Sleep(delay)
		for _, answers := range queue {
			f.answered(answers, 1)
			f.is(<-answers, granted, "")
		}
	})
}

// slowSlots is a store whose pools are a long round trip away.
type slowSlots struct {
	store.Store
	delay time.Duration
}

func (s slowSlots) TakeSlot(ctx context.Context, namespace string, slot store.Slot, shares, limit int) (bool, int, error) {
	time.Sleep(s.delay)
	return s.Store.TakeSlot(ctx, namespace, slot, shares, limit)
}

func TestFreedSlotsGoToTheOldestInTwoRoundTrips(t *testing.T) {
	scenario(t, func(f *fleet) {
		const limit, delay = 20, 10 * time.Millisecond
		f.b = leases.New(leases.Options{Store: slowSlots{f, delay}, Events: publishFunc(f.publish)})
		var tokens []string
		for i := range limit {
			tokens = append(tokens, f.expect(&ask{Key: fmt.Sprint(i), Pool: "db", PoolLimit: limit}, granted, "").LeaseToken)
		}
		var queue []chan *answer
		for i := range 2 * limit {
			queue = append(queue, f.waiters(1, &ask{Key: fmt.Sprint("queued", i), Pool: "db", PoolLimit: limit}))
			time.Sleep(3 * delay)
		}
		for i, token := range tokens {
			f.fill(fmt.Sprint(i), token, "v", isStored)
		}
		time.Sleep(2 * delay)
		for _, answers := range queue[:limit] {
			f.answered(answers, 1)
			f.is(<-answers, granted, "")
		}
		for _, answers := range queue[limit:] {
			f.answered(answers, 0)
		}
		for _, answers := range queue[limit:] {
			<-answers
		}
	})
}
