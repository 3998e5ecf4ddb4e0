package corral

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	// Forever is the longest lifetime, ten years. Longer ones are cut to it.
	Forever = protocol.Forever
	// Off turns off [Policy.Jitter] or [Policy.Beta], whose zero means the default.
	Off = -1

	defaultNotFoundTTL = 30 * time.Second
)

// Policy says how long a value may be served. TTL, Stale and StaleIfError
// follow one another.
type Policy struct {
	// TTL is how long the value is fresh. Required.
	TTL time.Duration
	// Stale is how long after that it is served while one caller rebuilds it.
	Stale time.Duration
	// StaleIfError is how long after that it is served only if a rebuild fails or
	// a wait runs out. It is also how long an L1 copy may stand in for Corral.
	StaleIfError time.Duration
	// NotFoundTTL is how long a not-found is cached; it is never served stale.
	// The default is 30 s, or TTL if that is shorter.
	NotFoundTTL time.Duration
	// Jitter is the largest share of TTL that is cut off at random, so that keys
	// written together do not expire together: up to 1, 0.1 by default, or [Off].
	Jitter float64
	// Beta is how eagerly a fresh value is rebuilt early (XFetch): 1 by default,
	// more for sooner, or [Off].
	Beta float64
	// EndWithParts keeps a value fresh for no longer than the entries that its loader read.
	EndWithParts bool
}

func (p Policy) validate() error {
	switch {
	case p.TTL <= 0:
		return fmt.Errorf("the policy's TTL is %v, want more than 0", p.TTL)
	case p.Stale < 0 || p.StaleIfError < 0 || p.NotFoundTTL < 0:
		return fmt.Errorf("the policy has a negative time: Stale %v, StaleIfError %v, NotFoundTTL %v", p.Stale, p.StaleIfError, p.NotFoundTTL)
	case slices.ContainsFunc([]time.Duration{p.TTL, p.Stale, p.StaleIfError, p.NotFoundTTL}, lacksUnit):
		return fmt.Errorf("the policy has a time under 1ms: TTL %v, Stale %v, StaleIfError %v, NotFoundTTL %v; multiply seconds by time.Second",
			p.TTL, p.Stale, p.StaleIfError, p.NotFoundTTL)
	case p.Jitter != Off && (math.IsNaN(p.Jitter) || p.Jitter < 0 || p.Jitter > 1):
		return fmt.Errorf("the policy's Jitter is %v, want 0 to 1 or Off", p.Jitter)
	case p.Beta != Off && (math.IsNaN(p.Beta) || math.IsInf(p.Beta, 0) || p.Beta < 0):
		return fmt.Errorf("the policy's Beta is %v, want a positive number or Off", p.Beta)
	}
	return nil
}

func lacksUnit(d time.Duration) bool { return d > 0 && d < time.Millisecond }

func (p Policy) beta() float64 { return max(0, cmp.Or(p.Beta, 1)) }

func (p Policy) forNotFound() Policy {
	return Policy{TTL: cmp.Or(p.NotFoundTTL, min(p.TTL, defaultNotFoundTTL)), Jitter: p.Jitter, EndWithParts: p.EndWithParts}
}

func (p Policy) proto() *corralv1.Policy {
	policy := &corralv1.Policy{TtlMs: protocol.Millis(p.TTL), StaleMs: protocol.Millis(p.Stale), StaleIfErrorMs: protocol.Millis(p.StaleIfError)}
	if p.Jitter != 0 {
		policy.Jitter = new(max(0, p.Jitter))
	}
	return policy
}
