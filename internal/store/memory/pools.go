package memory

import (
	"context"
	"time"

	"github.com/corral-cache/corral/internal/store"
)

type pool struct {
	ends   *ranking[uint64]
	shares map[uint64]int
}

// TakeSlot implements store.Pools.
func (s *Store) TakeSlot(ctx context.Context, namespace string, slot store.Slot, shares, limit int) (taken bool, used int, err error) {
	err = s.changePool(ctx, namespace, slot, func(p *pool) (extended bool) {
		_, taken = p.shares[slot.ID]
		if !taken && len(p.shares) < limit {
			p.shares[slot.ID] = shares
			p.ends.raise(slot.ID, slot.Until)
			taken = true
		}
		used = len(p.shares)
		return taken
	})
	return taken, used, err
}

// RenewSlot implements store.Pools.
func (s *Store) RenewSlot(ctx context.Context, namespace string, slot store.Slot) error {
	return s.changePool(ctx, namespace, slot, func(p *pool) (extended bool) {
		_, exists := p.shares[slot.ID]
		if exists {
			p.ends.raise(slot.ID, slot.Until)
		}
		return exists
	})
}

// FreeSlot implements store.Pools.
func (s *Store) FreeSlot(ctx context.Context, namespace string, slot store.Slot, shares int) (freed bool, err error) {
	err = s.changePool(ctx, namespace, slot, func(p *pool) (extended bool) {
		held, exists := p.shares[slot.ID]
		if held > shares {
			p.shares[slot.ID] -= shares
		} else if exists {
			p.remove(slot.ID)
			freed = true
		}
		return false
	})
	return freed, err
}

// changePool runs change on the pool, less its ended slots. If change reports
// that it extended the slot, the pool is kept for as long.
func (s *Store) changePool(ctx context.Context, namespace string, slot store.Slot, change func(*pool) (extended bool)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.lock()
	defer s.mu.Unlock()
	n := name{namespace, slot.Pool, poolKind}
	it := s.items.get(n)
	if it == nil {
		it = s.items.add(n)
		it.pool = &pool{ends: newRanking[uint64](), shares: map[uint64]int{}}
	}
	for it.pool.ends.reaches(slot.Now) {
		ended, _ := it.pool.ends.lowest()
		it.pool.remove(ended)
	}

	ttl := s.items.left(it)
	if change(it.pool) {
		ttl = max(ttl, time.Duration(slot.Until-slot.Now)*time.Millisecond)
	}
	if len(it.pool.shares) == 0 {
		s.items.remove(it)
	} else {
		s.items.keep(it, rankOverhead*int64(len(it.pool.shares)), ttl)
	}
	return nil
}

func (p *pool) remove(id uint64) {
	p.ends.remove(id)
	delete(p.shares, id)
}
