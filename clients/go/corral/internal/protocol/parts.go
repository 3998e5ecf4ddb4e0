package protocol

import (
	"math"
	"slices"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Never is an end that does not come. Ends are readings of the caller's clock.
const Never time.Duration = math.MaxInt64

// A Use is what an entry is wanted for.
type Use int

// The uses.
const (
	// Whole is an entry that no stored value is built from.
	Whole Use = iota
	// AsPart is an entry that a loader builds its value from.
	AsPart
	// AsLimit is a part whose freshness is known to limit that of the value.
	AsLimit
	// AsFreshPart is a part of a value whose caller requires a fresh one.
	AsFreshPart
)

// Suits reports whether an entry may be put to this use. One that may not is only a spare.
func (u Use) Suits(entry *corralv1.Entry) bool {
	return u == Whole || entry.GetFreshness() == corralv1.Freshness_FRESHNESS_FRESH || u == AsPart && entry.GetExpired()
}

// Spoils reports whether a value that is built from the entry must not be stored.
func Spoils(entry *corralv1.Entry) bool { return !AsPart.Suits(entry) }

// Ends has the time at which a value stops being fresh, and the time from which it
// counts as soft-invalidated.
type Ends struct{ Fresh, Provisional time.Duration }

// Endless is the Ends of a value that nothing but its policy limits.
func Endless() Ends { return Ends{Never, Never} }

// EndOf converts an optional time in an answer to a request that was sent at asked.
func EndOf(ms *uint64, asked time.Duration) time.Duration {
	if ms == nil {
		return Never
	}
	return asked + Duration(*ms)
}

// Earliest returns the earlier of each end.
func (e Ends) Earliest(other Ends) Ends {
	return Ends{min(e.Fresh, other.Fresh), min(e.Provisional, other.Provisional)}
}

// Limit makes a Fill that is sent now keep to the ends.
func (e Ends) Limit(fill *corralv1.FillRequest, now time.Duration) {
	left := func(end time.Duration) uint64 { return uint64(min(max(0, end-now), Forever).Milliseconds()) }
	if e.Provisional != Never {
		fill.ProvisionalMs = new(left(e.Provisional))
	}
	if end := min(e.Fresh, e.Provisional); end != Never {
		fill.Policy.TtlMs = max(1, min(fill.GetPolicy().GetTtlMs(), left(end)))
	}
}

// A Part is an entry that a loader was given.
type Part struct {
	Tags []string
	Ends
	// Foreign says that it is of another namespace or deployment, where its tags belong.
	Foreign bool
	// Spoils says that an invalidation may cover it, or one of its own parts.
	Spoils bool
}

// Parts sums up the parts of a value. It stops collecting tags once they pass the server's limit.
type Parts struct {
	tags     map[string]struct{}
	tagBytes int
	ends     Ends
	// taggedUntil is when the first of the parts with tags stops being fresh.
	taggedUntil time.Duration
	spoiled     bool
}

// NewParts returns the sum of no parts.
func NewParts() *Parts {
	return &Parts{tags: map[string]struct{}{}, ends: Endless(), taggedUntil: Never}
}

// Add takes in one more part.
func (p *Parts) Add(part Part) {
	p.ends, p.spoiled = p.ends.Earliest(part.Ends), p.spoiled || part.Spoils
	if part.Foreign {
		p.ends.Provisional = min(p.ends.Provisional, part.Fresh)
		return
	}
	for _, tag := range part.Tags {
		p.taggedUntil = min(p.taggedUntil, part.Fresh)
		if _, known := p.tags[tag]; !known && tagsFit(len(p.tags), p.tagBytes) {
			p.tags[tag], p.tagBytes = struct{}{}, p.tagBytes+len(tag)
		}
	}
}

func tagsFit(count, bytes int) bool { return count <= MaxTags && bytes <= MaxTagBytes }

// Heritage is what a value's parts make of it.
type Heritage struct {
	// Tags has the value's own, and after them the Inherited ones, which only its parts have.
	Tags      []string
	Inherited int
	Ends
	// Spoiled says that the value must be neither stored nor shared.
	Spoiled bool
}

// Inherit returns the heritage of a value. own is sorted and has no repeats. Any of the sums may be nil.
func Inherit(own []string, endWithParts bool, sums ...*Parts) Heritage {
	h := Heritage{Tags: own, Ends: Endless()}
	var inherited []string
	taggedUntil := Never
	for _, p := range sums {
		if p == nil {
			continue
		}
		h.Ends, h.Spoiled, taggedUntil = h.Earliest(p.ends), h.Spoiled || p.spoiled, min(taggedUntil, p.taggedUntil)
		for tag := range p.tags {
			if _, isOwn := slices.BinarySearch(own, tag); !isOwn {
				inherited = append(inherited, tag)
			}
		}
	}
	if slices.Sort(inherited); len(inherited) > 0 {
		all, bytes := slices.Concat(own, slices.Compact(inherited)), 0
		for _, tag := range all {
			bytes += len(tag)
		}
		if tagsFit(len(all), bytes) {
			h.Tags, h.Inherited = all, len(all)-len(own)
		} else {
			h.Provisional = min(h.Provisional, taggedUntil)
		}
	}
	if !endWithParts {
		h.Fresh = Never
	}
	return h
}
