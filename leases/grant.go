package leases

import (
	"context"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
)

// bid is a call's attempt at a lease.
type bid struct {
	*call
	update
	slot uint64
	// won is the lease and the decision behind it, if the rule's last run gave one.
	won      token
	decision decision
}

// grant tries to get the calls their leases: first a turn at the pool, then the
// key's gate, then a slot, then the record. A call that lacks one of the first
// three is left to wait. It returns the calls whose record had moved on.
func (a *acquisition) grant(ctx context.Context, calls []*call) (overtaken []*call) {
	if len(calls) == 0 {
		return nil
	}
	bids := a.passGates(calls)
	defer func(entered []*bid) {
		for _, b := range entered {
			a.watches.openGate(name{a.namespace, b.Key}, b.won != token{}, b.err)
		}
	}(bids)
	bids = a.takeSlots(ctx, bids)

	holder := a.identify(ctx)
	updates := make([]*update, len(bids))
	for i, b := range bids {
		b.update = update{key: b.Key, needs: needs{judges: true, keep: rebuildKeep}, rule: func(r *record, m moment) bool {
			return b.run(r, holder, m)
		}}
		updates[i] = &b.update
	}
	a.update(ctx, a.namespace, updates...)

	unused := newNews(a.namespace)
	var doubtful []claim
	for _, b := range bids {
		made := b.won != token{} && b.decision.step == grant
		if !made {
			unused.giveBack(b.Pool, b.slot)
		}
		switch {
		case b.err != nil:
			if made {
				doubtful = append(doubtful, claim{b.Key, b.won})
			}
			a.refuse(b.call, b.err)
		case b.won == token{}:
			overtaken = append(overtaken, b.call)
		default:
			a.granted = append(a.granted, claim{b.Key, b.won})
			response := &corralv1.AcquireLeaseResponse{Outcome: corralv1.Outcome_OUTCOME_GRANTED, LeaseToken: b.won.String()}
			if response.Entry = b.decision.response.Entry; response.Entry != nil {
				response.Entry.Value = b.snap.bytes
			}
			a.settle(b.call, response, nil)
		}
	}
	if len(unused.shares) > 0 {
		a.announceLater(ctx, unused)
	}
	a.abandon(ctx, doubtful)
	return overtaken
}

// run decides again, on the record that is about to be swapped. That was loaded
// without bytes, so only the value that the call has already read can go with a grant.
func (b *bid) run(r *record, holder string, m moment) bool {
	b.won, b.decision = token{}, r.decide(&b.want, m)
	if b.decision.response.Entry != nil && r.Value.Version != b.snap.Value.GetVersion() {
		return false
	}
	switch {
	case b.decision.step == regrant:
		r.regrant()
	case b.decision.step == grant && (b.Pool == "" || b.slot != 0):
		r.grant(&b.want, b.slot, holder, m)
	default:
		return false
	}
	b.won = r.tokenOf(r.Lease)
	return true
}

// refuse settles a call that the store has failed. An entry that the call read
// earlier is better than the error.
func (a *acquisition) refuse(k *call, err error) {
	if k.decision.response.GetEntry() != nil {
		a.settle(k, k.decision.response, nil)
	} else {
		a.settle(k, nil, err)
	}
}

// passGates returns bids for the calls whose turn it is.
func (a *acquisition) passGates(calls []*call) (bids []*bid) {
	turns := map[poolLimit]bool{}
	for _, k := range calls {
		// Trying in turn, each call would wait out the timeouts of all before it.
		if err := k.behind.err(); err != nil {
			a.refuse(k, err)
			continue
		}
		if k.needsSlot() {
			pool := poolLimit{name{a.namespace, k.Pool}, int(k.PoolLimit)}
			if _, asked := turns[pool]; !asked {
				turns[pool] = a.queues.takeTurn(pool, a.places[pool], a.arrived)
			}
			if k.poolFull = !turns[pool]; k.poolFull {
				continue
			}
		}
		if k.behind = a.watches.closeGate(name{a.namespace, k.Key}); k.behind == nil {
			bids = append(bids, &bid{call: k})
		}
	}
	return bids
}

func (k *call) needsSlot() bool { return k.Pool != "" && k.decision.step == grant }

// takeSlots returns the bids that have a slot or need none.
func (a *acquisition) takeSlots(ctx context.Context, bids []*bid) (ready []*bid) {
	var pools []poolLimit
	byPool := map[poolLimit][]*bid{}
	for _, b := range bids {
		if !b.needsSlot() {
			ready = append(ready, b)
			continue
		}
		pool := poolLimit{name{a.namespace, b.Pool}, int(b.PoolLimit)}
		if byPool[pool] == nil {
			pools = append(pools, pool)
		}
		byPool[pool] = append(byPool[pool], b)
	}

	var err error
	for _, pool := range pools {
		left, free := byPool[pool], 0
		for taken := true; taken && err == nil && len(left) > 0; {
			sharing := left
			if a.separateSlots {
				sharing = left[:1]
			}
			if taken, free, err = a.takeSlot(ctx, pool, sharing); taken {
				ready, left = append(ready, sharing...), left[len(sharing):]
			}
		}
		if p := a.places[pool]; p != nil && len(left) == 0 {
			// The next in the queue need not wait for the rest of this grant.
			a.queues.leave(pool, p)
			delete(a.places, pool)
			a.queues.invite(pool, free)
		}
		for _, b := range left {
			if b.poolFull, b.err = true, err; err != nil {
				a.refuse(b.call, err)
			}
		}
	}
	return ready
}

// slotGrace makes a slot outlast the lease that is granted a moment after it.
const slotGrace = 250

// takeSlot also says how many slots it left free.
func (a *acquisition) takeSlot(ctx context.Context, pool poolLimit, sharing []*bid) (taken bool, free int, err error) {
	slot := store.Slot{Pool: pool.name.name, ID: a.random() | 1, Now: a.now()}
	for _, b := range sharing {
		slot.Until = max(slot.Until, slot.Now+int64(b.leaseTTL())+slotGrace)
	}
	taken, used, err := a.store.TakeSlot(context.WithoutCancel(ctx), a.namespace, slot, len(sharing), pool.limit)
	if err != nil || !taken {
		return false, 0, err
	}
	for _, b := range sharing {
		b.slot = slot.ID
	}
	return true, max(0, pool.limit-used), nil
}

// abandon frees leases whose token will not reach the caller.
func (a *acquisition) abandon(ctx context.Context, claims []claim) {
	if len(claims) == 0 {
		return
	}
	a.later(ctx, func(ctx context.Context) {
		_ = a.endOrphans(ctx, a.namespace, claims, unclaimed, nil)
	})
}
