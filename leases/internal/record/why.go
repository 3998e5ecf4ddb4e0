package record

import (
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/refresh"
)

// Reason is why a caller is sent to the origin.
type Reason string

// The reasons, as admin.proto spells them.
const (
	Expired     Reason = "expired"
	Early       Reason = "early"
	Invalidated Reason = "invalidated"
	Absent      Reason = "absent"
	Failing     Reason = "failing"
	Uncacheable Reason = "uncacheable"
)

// Why explains a lease or a pass.
type Why struct {
	Reason Reason
	// With Invalidated: Scope is "key", "tag", "namespace" or "ledger". A tag has no By, which the ledger lacks.
	Scope, Tag, By string
	// MarkedAt is when Tag was invalidated, in Unix milliseconds; 0 if that is not known.
	MarkedAt int64
}

var scopes = map[corralv1.Cause]string{
	corralv1.Cause_CAUSE_KEY:       "key",
	corralv1.Cause_CAUSE_NAMESPACE: "namespace",
	corralv1.Cause_CAUSE_TAG:       "tag",
	corralv1.Cause_CAUSE_SETTLED:   "tag",
	corralv1.Cause_CAUSE_LEDGER:    "ledger",
}

// Why says why the record sends a want to the origin. A rebuild that only repeats one that
// failed, or could not be cached, is put down to that, and not to what ended the last value.
func (r *Record) Why(w *Want, m Moment) Why {
	switch {
	case r.Backoff != nil:
		return Why{Reason: Failing}
	case r.PassUntil != 0:
		return Why{Reason: Uncacheable}
	case r.usable(w, m).period == refresh.Fresh:
		return Why{Reason: Early}
	}
	ending := r.ending(r.judge(m), m)
	switch {
	case ending == nil:
		return Why{Reason: Absent}
	case ending.Cause == corralv1.Cause_CAUSE_EXPIRED:
		return Why{Reason: Expired}
	}
	return Why{Reason: Invalidated, Scope: scopes[ending.Cause], Tag: ending.Tag, By: ending.By, MarkedAt: MarkedAt(ending, m.Now)}
}

// MarkedAt is as in Why, for an ending that was worked out at some time. The ending may be nil.
func MarkedAt(ending *corralv1.Ending, now int64) int64 {
	if ending.GetCause() != corralv1.Cause_CAUSE_TAG {
		return 0
	}
	return now - int64(ending.GetAgoMs())
}

// Spent is the origin's time on a lease that ends now.
type Spent struct {
	// TookMs is the time since the grant.
	TookMs uint64
	// AddsMs is the part of it that no earlier ending has told of, and Again means that there
	// was one: a lease whose hold was cut off may still be filled or released.
	AddsMs uint64
	Again  bool
	// Pass means that the caller had a permit, and no lease.
	Pass bool
}

// SpentOn takes a lease that a rule has returned as ended.
func SpentOn(lease *stored.Lease, now int64) Spent {
	return Spent{
		TookMs: refresh.Between(lease.GrantedAt, now),
		AddsMs: refresh.Between(max(lease.GrantedAt, lease.TimedUntil), now),
		Again:  lease.TimedUntil != 0,
		Pass:   isPermit(lease),
	}
}
