package leases

import (
	"cmp"
	"context"
	"errors"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
)

const (
	defaultMaxHold = 60_000
	// A lease is renewed three times in its TTL, but not more often than this.
	shortestRenewal = 10 * time.Millisecond
)

var holderGone = &corralv1.Failure{Message: "the holder disconnected before it finished the rebuild"}

// hold is one HoldLease stream.
type hold struct {
	*Coordinator
	namespace string
	renewal   renewal
	claims    []claim
	// every is the time between renewals.
	every time.Duration
}

// Hold renews leases until ctx ends, which counts as a failed rebuild, or none
// is left. It calls send once they are held, and again when any is lost.
func (c *Coordinator) Hold(ctx context.Context, namespace string, request *corralv1.HoldLeaseRequest, send func(lostKeys []string) error) error {
	maxHold := time.Duration(cmp.Or(request.MaxHoldMs, defaultMaxHold)) * time.Millisecond
	h := &hold{Coordinator: c, namespace: namespace, every: maxHold}
	h.renewal = renewal{hold: max(c.random(), regranted+1), end: c.now() + maxHold.Milliseconds(), claim: true}
	for _, lease := range request.Leases {
		t, err := parseToken(lease.LeaseToken)
		if err != nil {
			return err
		}
		h.claims = append(h.claims, claim{lease.Key, t})
	}
	end := time.Now().Add(maxHold)

	lost, err := h.renew(ctx)
	if err != nil {
		return err
	}
	h.renewal.claim = false
	for err = send(lost); err == nil && len(h.claims) > 0; {
		select {
		case <-ctx.Done():
		case <-c.stopping:
		case <-time.After(min(h.every, time.Until(end))):
		}
		c.yield(ctx)
		if err = c.interrupted(ctx); err != nil {
			break
		}
		if !time.Now().Before(end) {
			return send(h.expire(ctx))
		}
		// After a failure the next turn tries again, within the lease's TTL.
		if lost, _ = h.renew(ctx); len(lost) > 0 {
			err = send(lost)
		}
	}
	if err == nil {
		return nil
	}
	return h.leave(ctx, err)
}

// renew extends the leases and their slots, and forgets those that are over.
func (h *hold) renew(ctx context.Context) (lostKeys []string, err error) {
	type outcome struct {
		lease  *stored.Lease
		filled bool
	}
	outcomes := make([]outcome, len(h.claims))
	updates := make([]*update, len(h.claims))
	for i, claim := range h.claims {
		updates[i] = &update{key: claim.key, rule: func(r *record, m moment) bool {
			outcomes[i] = outcome{r.renew(claim.token, h.renewal, m), r.holdsValueOf(claim.token)}
			return outcomes[i].lease != nil
		}}
	}
	h.update(ctx, h.namespace, updates...)

	var kept []claim
	slots := map[slotName]int64{}
	for i, claim := range h.claims {
		switch lease := outcomes[i].lease; {
		case updates[i].err != nil:
			kept, err = append(kept, claim), updates[i].err
		case lease != nil:
			kept = append(kept, claim)
			h.every = max(shortestRenewal, min(h.every, time.Duration(lease.TtlMs)*time.Millisecond/3))
			if slot := (slotName{lease.Pool, lease.Slot}); slot.id != 0 {
				slots[slot] = max(slots[slot], lease.LiveUntil)
			}
		case h.renewal.claim || !outcomes[i].filled:
			lostKeys = append(lostKeys, claim.key)
		}
	}
	h.claims = kept
	for slot, until := range slots {
		if err == nil {
			err = h.store.RenewSlot(context.WithoutCancel(ctx), h.namespace, store.Slot{Pool: slot.pool, ID: slot.id, Now: h.now(), Until: until})
		}
	}
	return lostKeys, err
}

// expire frees the slots and wakes the waiters of leases that have reached the end
// of the hold. If that fails, the slots run out and the waiters read on a timer.
func (h *hold) expire(ctx context.Context) (lostKeys []string) {
	h.later(ctx, func(ctx context.Context) {
		_ = h.end(ctx, h.namespace, h.claims, func(r *record, t token, m moment) *stored.Lease {
			return r.expire(t, h.renewal.hold, m)
		})
	})
	for _, claim := range h.claims {
		lostKeys = append(lostKeys, claim.key)
	}
	return lostKeys
}

// leave ends the hold early. If the server is the one leaving, the holder may be
// too busy to hold again elsewhere, so its leases get all their time now.
func (h *hold) leave(ctx context.Context, cause error) error {
	var err error
	if errors.Is(h.interrupted(ctx), ErrStopping) {
		h.renewal.toEnd, cause = true, ErrStopping
		_, err = h.renew(ctx)
	} else {
		err = h.endOrphans(ctx, h.namespace, h.claims, h.renewal.hold, holderGone)
	}
	if err != nil {
		h.logger.WarnContext(ctx, "held leases may be left to run out", "namespace", h.namespace, "error", err)
	}
	return cause
}
