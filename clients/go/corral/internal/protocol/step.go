// Package protocol holds the rules that every Corral client applies alike. It does
// no I/O and reads no clock: times and random draws are arguments. The vectors in
// conformance/vectors pin each rule.
package protocol

import (
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// maxRejects bounds a contest with another program that writes what this one
// cannot decode. After it, the caller loads without a lease.
const maxRejects = 3

// A Step is what a want does after an AcquireLease answer.
type Step int

// The steps.
const (
	// Unknown is for an outcome that this client does not know.
	Unknown Step = iota
	// Serve the entry.
	Serve
	// ServeAndRefresh serves the entry, and rebuilds in the background.
	ServeAndRefresh
	// Rebuild under the lease. A usable entry is served only if that fails.
	Rebuild
	// Pass loads without a lease, and stores nothing.
	Pass
	// Reject asks again, with the entry's version as reject_version.
	Reject
	// Wait asks again, with the patience that is left. After an entry that does not
	// suit its use, it asks with require_fresh, and keeps that entry as a spare.
	Wait
	// Busy ends the want: there is nothing to serve, and no more waiting.
	Busy
	// Failing ends the want: there is nothing to serve, and rebuilds are backing off.
	Failing
)

// Call is what an answer's meaning depends on in the call that brought it.
type Call struct {
	// Wait is how long the server was allowed to wait, and Patience how long the
	// fetch was still willing to, counted from the same instant.
	Wait, Patience time.Duration
	// Granted says that another key of the fetch got a lease in this call, which
	// makes the server return without waiting.
	Granted bool
	// Use is what the fetch wants its entries for.
	Use Use
}

// Next says what follows an answer. usable says that the answer has an entry
// which the want can use, and rejected counts its earlier entries that did not decode.
func Next(answer *corralv1.AcquireLeaseResponse, call Call, usable bool, rejected int) Step {
	waitedOut := !call.Granted && call.Wait >= call.Patience
	// The server offers a stale-if-error entry whenever it stops waiting, so having
	// one does not show that there was an error.
	servable := usable && answer.GetEntry().GetFreshness() != corralv1.Freshness_FRESHNESS_STALE_IF_ERROR && call.Use.Suits(answer.GetEntry())

	switch answer.GetOutcome() {
	case corralv1.Outcome_OUTCOME_GRANTED:
		if servable {
			return ServeAndRefresh
		}
		return Rebuild
	case corralv1.Outcome_OUTCOME_HIT, corralv1.Outcome_OUTCOME_STALE:
		switch {
		case servable, usable && (waitedOut || answer.GetFailure() != nil):
			return Serve
		case usable:
			return Wait
		case rejected >= maxRejects || answer.GetEntry() == nil:
			return Pass
		}
		return Reject
	case corralv1.Outcome_OUTCOME_BUSY:
		if waitedOut {
			return Busy
		}
		return Wait
	case corralv1.Outcome_OUTCOME_FAILING:
		return Failing
	case corralv1.Outcome_OUTCOME_PASS:
		return Pass
	default:
		return Unknown
	}
}
