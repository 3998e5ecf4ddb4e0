package storetest

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/corral-cache/corral/internal/store"
)

const minute = 60_000

type taking struct {
	taken bool
	used  int
}

// slotAt is a slot that lasts a minute from epoch+now.
func slotAt(id uint64, now int64) store.Slot {
	return store.Slot{Pool: "db", ID: id, Now: epoch + now, Until: epoch + now + minute}
}

func (c *check) take(slot store.Slot, shares, limit int) taking {
	c.Helper()
	taken, used, err := c.store.TakeSlot(c.ctx, c.namespace, slot, shares, limit)
	c.ok(err)
	return taking{taken, used}
}

func (c *check) free(slot store.Slot, shares int) bool {
	c.Helper()
	freed, err := c.store.FreeSlot(c.ctx, c.namespace, slot, shares)
	c.ok(err)
	return freed
}

var pools = []behaviour{
	{"PoolAdmitsUpToTheCallersLimit", func(c *check) {
		equal(c, "first", c.take(slotAt(math.MaxUint64, 0), 1, 2), taking{true, 1})
		equal(c, "second", c.take(slotAt(math.MaxUint64-1, 0), 5, 2), taking{true, 2})
		equal(c, "third", c.take(slotAt(3, 0), 1, 2), taking{false, 2})
		equal(c, "second again", c.take(slotAt(math.MaxUint64-1, 0), 5, 2), taking{true, 2})
		equal(c, "with a higher limit", c.take(slotAt(3, 0), 1, 3), taking{true, 3})
		other := slotAt(4, 0)
		other.Pool = "other"
		equal(c, "in another pool", c.take(other, 1, 1), taking{true, 1})
		equal(c, "in another namespace", c.within(c.namespace+"x").take(slotAt(4, 0), 1, 1), taking{true, 1})
	}},
	{"SlotGoesWithItsLastShare", func(c *check) {
		c.take(slotAt(1, 0), 4, 1)
		equal(c, "an unknown slot", c.free(slotAt(2, 0), 1), false)
		equal(c, "one of four", c.free(slotAt(1, 0), 1), false)
		equal(c, "two of three", c.free(slotAt(1, 0), 2), false)
		equal(c, "while one is left", c.take(slotAt(2, 0), 1, 1), taking{false, 1})
		equal(c, "the last", c.free(slotAt(1, 0), 1), true)
		equal(c, "once more", c.free(slotAt(1, 0), 1), false)
		equal(c, "afterwards", c.take(slotAt(2, 0), 2, 1), taking{true, 1})
		equal(c, "more than it has", c.free(slotAt(2, 0), 9), true)
	}},
	{"SlotEndsByItself", func(c *check) {
		c.take(slotAt(1, 0), 3, 1)
		equal(c, "just before", c.take(slotAt(2, minute-1), 1, 1), taking{false, 1})
		equal(c, "at its end", c.take(slotAt(2, minute), 1, 1), taking{true, 1})
		equal(c, "freed when ended", c.free(slotAt(2, 2*minute), 1), false)
	}},
	{"RenewalOnlyExtendsALiveSlot", func(c *check) {
		c.take(slotAt(1, 0), 1, 1)
		for _, slot := range []store.Slot{slotAt(1, 1000), slotAt(1, 500), slotAt(9, 1000)} {
			c.ok(c.store.RenewSlot(c.ctx, c.namespace, slot))
		}
		equal(c, "before the new end", c.take(slotAt(2, minute+999), 1, 1), taking{false, 1})
		c.ok(c.store.RenewSlot(c.ctx, c.namespace, slotAt(1, minute+1000)))
		equal(c, "after a late renewal", c.take(slotAt(2, minute+1000), 1, 1), taking{true, 1})
	}},
	{"PoolLastsAsLongAsItsLongestSlot", func(c *check) {
		short := store.Slot{Pool: "db", ID: 1, Now: epoch, Until: epoch + brief.Milliseconds()}
		kept := c.within(c.namespace + "x")
		kept.take(slotAt(2, 0), 1, 9)
		kept.take(short, 1, 9)
		c.take(short, 1, 9)
		// The caller's time stands still, so only the store's own can end the slot.
		c.eventually("expiry", func() bool { return c.take(slotAt(3, 0), 1, 0).used == 0 })
		equal(c, "the longer slot", kept.free(slotAt(2, 0), 1), true)
	}},
	{"RacingCallersNeverExceedTheLimit", func(c *check) {
		var racers sync.WaitGroup
		var winners atomic.Int64
		for id := range uint64(100) {
			racers.Go(func() {
				taken, _, err := c.store.TakeSlot(c.ctx, c.namespace, slotAt(id+1, 0), 1, 8)
				if err != nil {
					c.Error(err)
				} else if taken {
					winners.Add(1)
				}
			})
		}
		racers.Wait()
		equal(c, "slots taken", winners.Load(), 8)
	}},
}
