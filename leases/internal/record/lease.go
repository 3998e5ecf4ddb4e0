package record

import (
	"strings"

	"google.golang.org/protobuf/proto"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/refresh"
)

const maxFailureMessage = 1024

// Filled is what a Fill did.
type Filled struct {
	Response *corralv1.FillResponse
	// Ended is the lease that the Fill closed; nil if it changed nothing.
	Ended *stored.Lease
	// Overwrote means that clients may hold a copy of an older value.
	Overwrote bool
}

// Fill is fencing rule 3: a value is taken if its lease belongs to this record
// and is newer than what is there, however late it comes. A fenced value is
// taken too, since waiters may have a right to it.
func (r *Record) Fill(t Token, request *corralv1.FillRequest, m Moment) Filled {
	f := Filled{Response: &corralv1.FillResponse{}, Ended: r.take(t)}
	if f.Ended != nil {
		f.Response.RebuildMs = refresh.Between(f.Ended.GrantedAt, m.Now)
		r.Backoff = nil
	}
	// A lease that is no longer known may have been granted during any settle time.
	grantedAt := f.Ended.GetGrantedAt()
	end := r.keySettles(grantedAt)
	if request.ProvisionalMs != nil {
		end = earlier(end, m.Now+int64(*request.ProvisionalMs))
	}
	switch {
	case f.Ended != nil && t.number > r.Filled:
		f.Overwrote = r.judge(m).period != refresh.Gone
		value := newValue(request.Policy, request.Tags, f.Ended.Stamp, m)
		value.Version, value.NotFound, value.Writer = t.version, request.NotFound, f.Ended.Holder
		value.RebuildMs, value.InheritedTags = new(f.Response.RebuildMs), request.InheritedTags
		endAt(value, end)
		r.setValue(t.number, value, request.Value)
	case r.HoldsValueOf(t):
		// A repeat: the first attempt may have failed before it told anyone.
		f.Overwrote, f.Response.RebuildMs = true, r.Value.GetRebuildMs()
	}

	s := r.judge(m)
	if end = earlier(end, tagsSettle(request.Tags, grantedAt, false, m.Ledger)); r.HoldsValueOf(t) {
		end = s.provisional
	}
	f.Response.ProvisionalMs = timeTo(end, m.Now)
	switch {
	case r.HoldsValueOf(t) && s.fence == unfenced:
		f.Response.Result, f.Response.Version = corralv1.FillResult_FILL_RESULT_STORED, t.version
		f.Response.FreshForMs, _, _ = s.life.Left(m.Now)
	case t.incarnation == r.Incarnation && t.number < r.Filled && s.period != refresh.Gone:
		f.Response.Result = corralv1.FillResult_FILL_RESULT_SUPERSEDED
	default:
		f.Response.Result = corralv1.FillResult_FILL_RESULT_INVALIDATED
	}
	return f
}

// HoldsValueOf reports whether the stored value is the one that t filled.
func (r *Record) HoldsValueOf(t Token) bool {
	return r.Value != nil && t == Token{r.Incarnation, r.Filled, r.Value.Version}
}

// Release closes a lease and returns it; nil if it was closed already. Only the
// Current lease starts a back-off or a pass: a lapsed one has a successor.
func (r *Record) Release(t Token, failure *corralv1.Failure, passMs uint64, m Moment) *stored.Lease {
	switch {
	case r.Current(t) == nil:
	case failure != nil:
		failures := r.Backoff.GetFailures() + 1
		r.Backoff = &stored.Backoff{
			Failures: failures,
			FailedAt: m.Now,
			Message:  strings.ToValidUTF8(failure.Message[:min(len(failure.Message), maxFailureMessage)], ""),
		}
		// Leave RetryAt unset after the first failure: set to now, it would pause a
		// server whose clock is behind.
		if pause := refresh.Backoff(failures); pause > 0 {
			r.Backoff.RetryAt = m.Now + pause
		}
	case passMs > 0:
		r.Backoff, r.PassUntil = nil, m.Now+int64(passMs)
	}
	return r.take(t)
}

// Abandon is Release on behalf of a grant or hold whose caller is gone. It does
// nothing if a retry or a newer hold has taken the lease over.
func (r *Record) Abandon(t Token, hold uint64, failure *corralv1.Failure, m Moment) *stored.Lease {
	lease := r.Current(t)
	if lease == nil || !heldBy(lease, hold) {
		return nil
	}
	r.Release(t, failure, 0, m)
	if hold == NeverHeld {
		return lease
	}
	// Only the connection may be gone, and the rebuild still on its way.
	r.lapse(lease)
	return cutOff(lease, m)
}

// heldBy reports whether the hold may end the lease. An adopter may not once a
// retry has the token too, since that retry may be about to hold it elsewhere.
func heldBy(lease *stored.Lease, hold uint64) bool {
	return lease.Hold == hold || lease.Hold == NeverHeld && lease.Adopter == hold
}

// Expire ends a lease at the end of its hold, unless a newer hold has it. The
// lease stays where it is, so its holder can still fill it or report a failure.
func (r *Record) Expire(t Token, hold uint64, m Moment) *stored.Lease {
	for _, lease := range append([]*stored.Lease{r.Lease}, r.Lapsed...) {
		if lease != nil && r.TokenOf(lease) == t && heldBy(lease, hold) {
			return cutOff(lease, m)
		}
	}
	return nil
}

// cutOff ends a lease that may still be filled. Its share of a slot moves to the
// copy that it returns, so that the share is given back once.
func cutOff(lease *stored.Lease, m Moment) *stored.Lease {
	ended := proto.CloneOf(lease)
	lease.LiveUntil, lease.Slot = min(lease.LiveUntil, m.Now), 0
	lease.TimedUntil = m.Now
	return ended
}

// Renewal is a hold's request to extend its lease.
type Renewal struct {
	Hold uint64
	// End is the end of the hold, which the lease never passes.
	End int64
	// Claim takes the lease over from any earlier hold.
	Claim bool
	// ToEnd extends it to End rather than by its TTL.
	ToEnd bool
}

// Renew extends a lease and returns it; nil if the hold has lost it. A lease
// that ran out comes back if nobody replaced it, unless it ran out with a pool
// slot, which someone else may have by now.
func (r *Record) Renew(t Token, n Renewal, m Moment) *stored.Lease {
	lease := r.Current(t)
	if lease == nil || (lease.Pool != "" && lease.LiveUntil <= m.Now) {
		return nil
	}
	if adopted := lease.Hold < FirstHold && lease.Adopter == n.Hold; lease.Hold != n.Hold && !adopted && !n.Claim {
		return nil
	}
	lease.Hold, lease.LiveUntil = n.Hold, n.End
	if !n.ToEnd {
		lease.LiveUntil = min(n.End, m.Now+int64(lease.TtlMs))
	}
	return lease
}
