package record

import (
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/refresh"
)

const (
	// DefaultLeaseTTL is in milliseconds.
	DefaultLeaseTTL = 10_000
	defaultBeta     = 1.0
	// maxLapsed bounds the leases that a record keeps open for a late fill, and
	// as many permits again.
	maxLapsed = 16
)

// Reserved values of Lease.Hold. The ids of real holds start at FirstHold.
const (
	// NeverHeld is a lease as it was granted.
	NeverHeld = iota
	// regranted is a lease that a retry of its request was given too.
	regranted
	FirstHold
)

// Want is one key of an AcquireLease call: its request, and what its first read saw.
type Want struct {
	*corralv1.AcquireLeaseRequest
	// draw decides early refresh, once for the whole wait.
	draw float64
	// damaged is the version of a value whose bytes were not whole.
	damaged uint64
	first   struct{ incarnation, newest, version uint64 }
}

// NoteFirstRead fixes the point from which fencing rule 4 counts.
func (w *Want) NoteFirstRead(r *Record, m Moment) {
	w.draw = m.fraction()
	w.first.incarnation, w.first.newest, w.first.version = r.Incarnation, r.Newest, r.Value.GetVersion()
}

// NoteDamage makes the want treat a value that was not loaded whole as absent.
func (w *Want) NoteDamage(r *Record) {
	if r.Value != nil && !r.HasBytes() {
		w.damaged = r.Value.Version
	}
}

// LeaseTTL is the requested time, or the default, in milliseconds.
func (w *Want) LeaseTTL() uint64 {
	if w.LeaseTtlMs == 0 {
		return DefaultLeaseTTL
	}
	return w.LeaseTtlMs
}

// Step is what a want needs next.
type Step int

const (
	// Answer with the response.
	Answer Step = iota
	// Wait for the lease's holder.
	Wait
	// Grant a lease, if the pool has room.
	Grant
	// Regrant the lease that an earlier attempt of this request was given.
	Regrant
	// Permit a load that has no lease to be filled.
	Permit
)

// Decision is a step and the response that goes with it. For a step other than
// Answer, that is the response if the want can go no further.
type Decision struct {
	Step     Step
	Response *corralv1.AcquireLeaseResponse
}

// Decide says what a want gets from the record. It changes nothing.
func (r *Record) Decide(w *Want, m Moment) Decision {
	s := r.usable(w, m)
	response := &corralv1.AcquireLeaseResponse{Entry: r.entry(s, m.Now)}
	switch s.period {
	case refresh.Fresh:
		response.Outcome = corralv1.Outcome_OUTCOME_HIT
	case refresh.Stale, refresh.StaleIfError:
		response.Outcome, response.Failure = corralv1.Outcome_OUTCOME_STALE, r.failure()
	case refresh.Gone:
		response.Outcome, response.RetryAfterMs = corralv1.Outcome_OUTCOME_BUSY, r.busyFor()
	}

	held := m.Now < r.Lease.GetLiveUntil()
	spared := m.Now < r.Backoff.GetRetryAt()
	passing := m.Now < r.PassUntil
	switch {
	case held && r.Lease.Request != 0 && r.Lease.Request == requestDigest(w.RequestId):
		return Decision{Regrant, response}
	case s.period == refresh.Fresh && !w.refreshesEarly(response.Entry):
		return Decision{Answer, response}
	case !held && !spared && !passing && !w.Insist:
		return Decision{Grant, response}
	case s.period >= refresh.Stale, s.period == refresh.StaleIfError && r.Backoff != nil:
		return Decision{Answer, response}
	case passing, w.Insist:
		return r.pass(w, m)
	case held:
		return Decision{Wait, response}
	default:
		return Decision{Answer, &corralv1.AcquireLeaseResponse{
			Outcome:      corralv1.Outcome_OUTCOME_FAILING,
			Failure:      r.failure(),
			RetryAfterMs: refresh.Between(m.Now, r.Backoff.RetryAt),
		}}
	}
}

// Pass tells a caller to load without a lease.
func (r *Record) Pass(now int64) *corralv1.AcquireLeaseResponse {
	return &corralv1.AcquireLeaseResponse{Outcome: corralv1.Outcome_OUTCOME_PASS, ProvisionalMs: timeTo(r.keySettles(now), now)}
}

func (r *Record) pass(w *Want, m Moment) Decision {
	response := r.Pass(m.Now)
	if w.FillPasses {
		return Decision{Permit, response}
	}
	return Decision{Answer, response}
}

// usable is the value's standing for this want.
func (r *Record) usable(w *Want, m Moment) standing {
	if r.Value == nil || r.Value.Version == w.RejectVersion || r.Value.Version == w.damaged {
		return standing{}
	}
	s := r.judge(m)
	switch {
	case s.period == refresh.Fresh:
		return s
	case r.Incarnation != w.first.incarnation || r.Filled > w.first.newest:
		// Fencing rule 4. The value's lease was granted after this call began, so
		// no write that the call must see is newer. It has no lifetime left.
		return standing{period: refresh.Fresh, provisional: s.provisional}
	case w.RequireFresh:
		return standing{}
	default:
		return s
	}
}

// refreshesEarly reports whether the want should rebuild a fresh entry. One that
// landed during the call is as new as a rebuild would be.
func (w *Want) refreshesEarly(entry *corralv1.Entry) bool {
	if entry.Version != w.first.version {
		return false
	}
	beta := defaultBeta
	if w.Beta != nil {
		beta = *w.Beta
	}
	return entry.FreshForMs < w.MinFreshMs || refresh.Due(entry.FreshForMs, entry.RebuildMs, beta, w.draw)
}

func (r *Record) failure() *corralv1.Failure {
	if r.Backoff == nil {
		return nil
	}
	return &corralv1.Failure{Message: r.Backoff.Message}
}

// busyFor guesses when a value will be there: after one rebuild, within limits.
func (r *Record) busyFor() uint64 {
	const soonest, latest = 100, 5000
	return min(max(r.Value.GetRebuildMs(), soonest), latest)
}

// Grantee is who gets a lease, and under what.
type Grantee struct {
	// Holder names the caller, for operators.
	Holder string
	// Slot is the pool's slot, and Adopter the hold that keeps the lease; 0 for none.
	Slot, Adopter uint64
}

// Grant gives the record its next lease, noting the ledger before the rebuild
// starts (fencing rules 1 and 5).
func (r *Record) Grant(w *Want, to Grantee, m Moment) {
	if r.Lease != nil {
		r.lapse(r.Lease)
	}
	r.Lease = r.nextLease(w, to, m)
}

// Permit returns the token of a lease that is over from the start. Like any such
// lease it may be filled, is fenced by its number, and keeps nobody waiting.
func (r *Record) Permit(w *Want, holder string, m Moment) Token {
	lease := r.nextLease(w, Grantee{Holder: holder}, m)
	lease.LiveUntil, lease.TtlMs, lease.Pool = m.Now, 0, ""
	r.lapse(lease)
	return r.TokenOf(lease)
}

func isPermit(lease *stored.Lease) bool { return lease.TtlMs == 0 }

func (r *Record) nextLease(w *Want, to Grantee, m Moment) *stored.Lease {
	r.Newest++
	return &stored.Lease{
		Number:    r.Newest,
		Version:   m.version(),
		GrantedAt: m.Now,
		LiveUntil: m.Now + int64(w.LeaseTTL()),
		TtlMs:     w.LeaseTTL(),
		Request:   requestDigest(w.RequestId),
		Stamp:     m.stamp(),
		Pool:      w.Pool,
		Slot:      to.Slot,
		Holder:    to.Holder,
		Adopter:   to.Adopter,
	}
}

// lapse keeps a lease that is over open for a late fill. Permits are counted
// apart: any number of callers can get one, and must not displace a real rebuild.
func (r *Record) lapse(lease *stored.Lease) {
	r.Lapsed = append(r.Lapsed, lease)
	alike := slices.DeleteFunc(slices.Clone(r.Lapsed), func(other *stored.Lease) bool { return isPermit(other) != isPermit(lease) })
	if len(alike) > maxLapsed {
		// Drop one from the middle: the oldest rebuilds are the likeliest to finish
		// soon, and the newest the likeliest to be still running.
		r.take(r.TokenOf(alike[maxLapsed/2]))
	}
}

// Regrant notes that a retry has the token, so the first attempt may not abandon it.
func (r *Record) Regrant() {
	r.Lease.Hold = max(r.Lease.Hold, regranted)
}
