package record

import (
	"slices"

	"github.com/corral-cache/corral/internal/stored"
)

// How long, in milliseconds, a record keeps things that are over.
const (
	// lateFillLife is how long after its lease ran out a rebuild may still be filled.
	lateFillLife = 10 * 60_000
	// handOffLife is how long waiters have to collect a value that is not servable.
	handOffLife = 1000
	// failureLife is how long after the last failure the next one continues the series.
	failureLife = 30_000
)

// Tidy drops what no rule will look at again.
func (r *Record) Tidy(now int64) {
	if r.Lease != nil && r.Lease.LiveUntil+lateFillLife <= now {
		r.Lease = nil
	}
	r.Lapsed = slices.DeleteFunc(r.Lapsed, func(lease *stored.Lease) bool {
		return lease.Number < r.Filled || lease.LiveUntil+lateFillLife <= now
	})
	r.Receipts = slices.DeleteFunc(r.Receipts, func(receipt *stored.Receipt) bool { return receipt.KeepUntil <= now })
	r.Waits = slices.DeleteFunc(r.Waits, func(wait *stored.Wait) bool { return wait.KeepUntil <= now })
	if r.Value != nil && r.valueUntil() <= now {
		r.dropValue()
	}
	if r.Lease != nil {
		// Keep the back-off and the settle time while a lease exists: Fill and Release still read them.
		return
	}
	if r.Backoff != nil && r.Backoff.FailedAt+failureLife <= now {
		r.Backoff = nil
	}
	if r.SettleUntil <= now && len(r.Lapsed) == 0 {
		r.SettleUntil = 0
	}
}

// valueUntil is when neither readers nor waiters (fencing rule 4) need the value.
func (r *Record) valueUntil() int64 {
	var until int64
	if r.keyFence() != hardFence {
		until = lifetimeOf(r.Value).GoneAt
	}
	if r.Value.RebuildMs != nil || r.Lease != nil {
		until = max(until, r.Value.StoredAt+handOffLife)
	}
	return until
}

// KeepUntil is when the record may go. Losing it sooner is always safe, since
// its successor has another incarnation; it only costs a rebuild.
func (r *Record) KeepUntil() int64 {
	until := max(r.PassUntil, r.SettleUntil, r.Invalidation.GetKeepUntil())
	if r.Value != nil {
		until = max(until, r.valueUntil())
	}
	if r.Backoff != nil {
		until = max(until, r.Backoff.FailedAt+failureLife)
	}
	if r.Lease != nil {
		until = max(until, r.Lease.LiveUntil+lateFillLife)
	}
	for _, lease := range r.Lapsed {
		until = max(until, lease.LiveUntil+lateFillLife)
	}
	for _, receipt := range r.Receipts {
		until = max(until, receipt.KeepUntil)
	}
	for _, wait := range r.Waits {
		until = max(until, wait.KeepUntil)
	}
	return until
}
