package leases

import (
	"context"
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/refresh"
)

// Inspect describes a key's record. It changes nothing, and loads no value.
func (c *Coordinator) Inspect(ctx context.Context, namespace, key string) (*corralv1.InspectResponse, error) {
	snap := &c.load(ctx, namespace, []string{key}, store.MetaOnly)[0]
	if snap.err == nil && len(snap.Value.GetTags()) > 0 {
		snap.ledger, snap.err = c.ledger(ctx, namespace, slices.Clone(snap.Value.Tags), 0)
	}
	if snap.err != nil {
		return nil, snap.err
	}
	response := snap.inspect(moment{now: c.now(), ledger: snap.ledger})

	c.watches.mu.Lock()
	defer c.watches.mu.Unlock()
	if w := c.watches.byKey[name{namespace, key}]; w != nil {
		response.Waiters = uint32(len(w.waiters))
	}
	return response, nil
}

// LiveLeases returns each key's live lease, or nil.
func (c *Coordinator) LiveLeases(ctx context.Context, namespace string, keys []string) []Result[*corralv1.LeaseInfo] {
	results := make([]Result[*corralv1.LeaseInfo], len(keys))
	for i, snap := range c.load(ctx, namespace, keys, store.MetaOnly) {
		if results[i].Err = snap.err; snap.err == nil {
			results[i].Response = snap.liveLease(c.now())
		}
	}
	return results
}

func (r *record) inspect(m moment) *corralv1.InspectResponse {
	s := r.judge(m)
	response := &corralv1.InspectResponse{
		Known:       r.Incarnation != 0,
		Ending:      r.ending(s, m),
		Lease:       r.liveLease(m.now),
		PassForMs:   refresh.Between(m.now, r.PassUntil),
		SettleForMs: refresh.Between(m.now, r.SettleUntil),
	}
	if value := r.Value; value != nil {
		entry := r.entry(s, m.now)
		response.Value = &corralv1.ValueInfo{
			Freshness:         entry.GetFreshness(),
			Version:           value.Version,
			Size:              value.Size,
			NotFound:          value.NotFound,
			Counter:           value.Counter,
			AgeMs:             refresh.Between(value.StoredAt, m.now),
			FreshForMs:        entry.GetFreshForMs(),
			StaleForMs:        entry.GetStaleForMs(),
			StaleIfErrorForMs: entry.GetStaleIfErrorForMs(),
			RebuildMs:         value.RebuildMs,
			Tags:              value.Tags,
			Writer:            value.Writer,
		}
	}
	if backoff := r.Backoff; backoff != nil {
		response.Failure = &corralv1.FailureInfo{
			Message:      backoff.Message,
			Failures:     backoff.Failures,
			AgoMs:        refresh.Between(backoff.FailedAt, m.now),
			RetryAfterMs: refresh.Between(m.now, backoff.RetryAt),
		}
	}
	return response
}

func (r *record) liveLease(now int64) *corralv1.LeaseInfo {
	lease := r.Lease
	if now >= lease.GetLiveUntil() {
		return nil
	}
	return &corralv1.LeaseInfo{
		Holder:    lease.Holder,
		AgeMs:     refresh.Between(lease.GrantedAt, now),
		LiveForMs: refresh.Between(now, lease.LiveUntil),
		Held:      lease.Hold > regranted,
		Pool:      lease.Pool,
		Fenced:    lease.Number <= max(r.SoftFence, r.HardFence),
	}
}

// ending explains the standing that judge gave.
func (r *record) ending(s standing, m moment) *corralv1.Ending {
	switch {
	case s.period == refresh.Fresh, r.Filled == 0:
		return nil
	case r.keyFence() != unfenced && r.keyFence() >= s.fence:
		return r.keyEnding(m.now)
	case r.Value == nil:
		return &corralv1.Ending{Cause: corralv1.Cause_CAUSE_EXPIRED}
	}

	since := func(at int64) *uint64 { return new(refresh.Between(at, m.now)) }
	own := lifetimeOf(r.Value).FreshUntil
	stamp := r.Value.Stamp
	for _, tag := range r.Value.Tags {
		mark := m.ledger.Marks[tag]
		counter := mark.Hard
		if s.fence == softFence {
			counter = mark.Soft
		}
		switch {
		case stamp.GetIncarnation() != m.ledger.Incarnation:
		case s.fence != unfenced && counter > stamp.GetCounter():
			// A ledger's counter follows the clock, in microseconds.
			return &corralv1.Ending{Cause: corralv1.Cause_CAUSE_TAG, Soft: s.fence == softFence, Tag: tag, AgoMs: since(int64(counter / 1000))}
		case s.fence == unfenced && s.life.FreshUntil < own && max(mark.SettleUntil, r.Value.StoredAt) == s.life.FreshUntil && mark.SettleUntil != 0:
			return &corralv1.Ending{Cause: corralv1.Cause_CAUSE_SETTLED, Tag: tag, AgoMs: since(s.life.FreshUntil)}
		}
	}
	if s.fence != unfenced {
		return &corralv1.Ending{Cause: corralv1.Cause_CAUSE_LEDGER}
	}
	return &corralv1.Ending{Cause: corralv1.Cause_CAUSE_EXPIRED, AgoMs: since(own)}
}

// keyEnding names the key's last invalidation, unless that was a soft one after the hard one.
func (r *record) keyEnding(now int64) *corralv1.Ending {
	ending := &corralv1.Ending{Cause: corralv1.Cause_CAUSE_KEY, Soft: r.keyFence() == softFence}
	if last := r.Invalidation; last != nil && last.Soft == ending.Soft {
		ending.By, ending.AgoMs = last.By, new(refresh.Between(last.At, now))
		if last.All {
			ending.Cause = corralv1.Cause_CAUSE_NAMESPACE
		}
	}
	return ending
}
