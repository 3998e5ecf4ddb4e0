package store

import "context"

// Slot is a place in a pool. Times are Unix milliseconds.
type Slot struct {
	Pool string
	// ID is random and nonzero.
	ID uint64
	// Now is the caller's time: slots that end at or before it do not count.
	Now int64
	// Until is when the slot ends by itself.
	Until int64
}

// Pools holds sets of expiring slots. A pool with no slot left leaves nothing stored.
type Pools interface {
	// TakeSlot adds the slot, shared by that many leases, if the pool has fewer
	// than limit. It also returns how many slots the pool then has.
	TakeSlot(ctx context.Context, namespace string, slot Slot, shares, limit int) (taken bool, used int, err error)
	// RenewSlot moves the slot's end to Until, if it still exists and that is later.
	RenewSlot(ctx context.Context, namespace string, slot Slot) error
	// FreeSlot gives up shares of the slot, and reports whether they were its
	// last, so that it is gone. It ignores Until, and works when memory is full.
	FreeSlot(ctx context.Context, namespace string, slot Slot, shares int) (freed bool, err error)
}
