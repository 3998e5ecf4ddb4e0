package record

import (
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/refresh"
)

// Inspect describes the record for an operator.
func (r *Record) Inspect(m Moment) *corralv1.InspectResponse {
	s := r.judge(m)
	response := &corralv1.InspectResponse{
		Known:       r.Incarnation != 0,
		Ending:      r.ending(s, m),
		Lease:       r.LiveLease(m.Now),
		PassForMs:   refresh.Between(m.Now, r.PassUntil),
		SettleForMs: refresh.Between(m.Now, r.SettleUntil),
	}
	if value := r.Value; value != nil {
		entry := r.entry(s, m.Now)
		response.Value = &corralv1.ValueInfo{
			Freshness:         entry.GetFreshness(),
			Version:           value.Version,
			Size:              value.Size,
			NotFound:          value.NotFound,
			Counter:           value.Counter,
			AgeMs:             refresh.Between(value.StoredAt, m.Now),
			FreshForMs:        entry.GetFreshForMs(),
			StaleForMs:        entry.GetStaleForMs(),
			StaleIfErrorForMs: entry.GetStaleIfErrorForMs(),
			RebuildMs:         value.RebuildMs,
			Tags:              value.Tags,
			Writer:            value.Writer,
			InheritedTags:     value.Tags[len(value.Tags)-min(len(value.Tags), int(value.InheritedTags)):],
			ProvisionalMs:     timeTo(s.provisional, m.Now),
		}
	}
	if backoff := r.Backoff; backoff != nil {
		response.Failure = &corralv1.FailureInfo{
			Message:      backoff.Message,
			Failures:     backoff.Failures,
			AgoMs:        refresh.Between(backoff.FailedAt, m.Now),
			RetryAfterMs: refresh.Between(m.Now, backoff.RetryAt),
		}
	}
	return response
}

// LiveLease describes the lease; nil if there is none, or it has run out.
func (r *Record) LiveLease(now int64) *corralv1.LeaseInfo {
	lease := r.Lease
	if now >= lease.GetLiveUntil() {
		return nil
	}
	return &corralv1.LeaseInfo{
		Holder:    lease.Holder,
		AgeMs:     refresh.Between(lease.GrantedAt, now),
		LiveForMs: refresh.Between(now, lease.LiveUntil),
		Held:      lease.Hold >= FirstHold || lease.Adopter != 0,
		Pool:      lease.Pool,
		Fenced:    lease.Number <= max(r.SoftFence, r.HardFence),
	}
}

// ending explains the standing that judge gave.
func (r *Record) ending(s standing, m Moment) *corralv1.Ending {
	switch {
	case s.period == refresh.Fresh, r.Filled == 0:
		return nil
	case r.keyFence() != unfenced && r.keyFence() >= s.fence:
		return r.keyEnding(m.Now)
	case r.Value == nil:
		return &corralv1.Ending{Cause: corralv1.Cause_CAUSE_EXPIRED}
	}

	since := func(at int64) *uint64 { return new(refresh.Between(at, m.Now)) }
	own := lifetimeOf(r.Value).FreshUntil
	stamp := r.Value.Stamp
	for _, tag := range r.Value.Tags {
		mark := m.Ledger.Marks[tag]
		counter := mark.Hard
		if s.fence == softFence {
			counter = mark.Soft
		}
		switch {
		case stamp.GetIncarnation() != m.Ledger.Incarnation:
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
func (r *Record) keyEnding(now int64) *corralv1.Ending {
	ending := &corralv1.Ending{Cause: corralv1.Cause_CAUSE_KEY, Soft: r.keyFence() == softFence}
	if last := r.Invalidation; last != nil && last.Soft == ending.Soft {
		ending.By, ending.AgoMs = last.By, new(refresh.Between(last.At, now))
		if last.All {
			ending.Cause = corralv1.Cause_CAUSE_NAMESPACE
		}
	}
	return ending
}
