package corral

import (
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Source says where a value came from. Its text suits a metric's label.
type Source string

// The sources of a value.
const (
	// SourceL1 is a copy in this process.
	SourceL1 Source = "l1"
	// SourceHit is a fresh entry, perhaps after a wait for another caller's rebuild.
	SourceHit Source = "hit"
	// SourceStale is an entry past its fresh time, an L1 copy while Corral is away, or
	// a value that was built from a part which could only be had stale.
	SourceStale Source = "stale"
	// SourceRebuilt is this caller's loader, run under the lease.
	SourceRebuilt Source = "rebuilt"
	// SourcePass is this caller's loader, run without a lease because the key's
	// last result could not be stored, or to end a cycle of waits.
	SourcePass Source = "pass"
	// SourceFallback is a loader that ran because Corral is away.
	SourceFallback Source = "fallback"
	// SourceFallbackValue is the value given to [FallbackValue].
	SourceFallbackValue Source = "fallback_value"
)

// Result is a value and what is known about it.
type Result[T any] struct {
	Value  T
	Source Source
	// Age is the time since the value was stored.
	Age time.Duration
	// FreshFor, StaleFor and StaleIfErrorFor are what is left of the policy's
	// three periods. All are zero for a value that was not stored.
	FreshFor, StaleFor, StaleIfErrorFor time.Duration
	// Version identifies the entry to [Cache.PutIfVersion]. It is zero for a
	// value that was not stored.
	Version uint64

	tags tagList
}

// A tagList is a slice that nobody changes, in a form that keeps a [Result] comparable
// and costs a hit no allocation.
type tagList struct {
	first *string
	count int
}

func listOf(tags []string) tagList {
	if len(tags) == 0 {
		return tagList{}
	}
	return tagList{&tags[0], len(tags)}
}

func (l tagList) slice() []string { return unsafe.Slice(l.first, l.count) }

// Tags returns the value's tags, sorted, with those that it inherited from its parts.
// Each is in the form that [StoredKey] gives.
func (r Result[T]) Tags() []string { return slices.Sorted(slices.Values(r.tags.slice())) }

// CacheControl returns a Cache-Control header that lets a browser, but no
// shared cache, keep the value for what is left of its lifetimes. Send no Age
// header with it.
func (r Result[T]) CacheControl() string { return r.cacheControl("private") }

// PublicCacheControl is like [Result.CacheControl], but lets a CDN keep the value too.
func (r Result[T]) PublicCacheControl() string { return r.cacheControl("public") }

func (r Result[T]) cacheControl(scope string) string {
	if r.FreshFor+r.StaleFor+r.StaleIfErrorFor < time.Second {
		return "private, no-store"
	}
	header := fmt.Sprintf("%s, max-age=%d", scope, r.FreshFor/time.Second)
	if r.StaleFor >= time.Second {
		header += fmt.Sprintf(", stale-while-revalidate=%d", r.StaleFor/time.Second)
	}
	// HTTP counts both extensions from the end of max-age.
	if onError := r.StaleFor + r.StaleIfErrorFor; onError >= time.Second {
		header += fmt.Sprintf(", stale-if-error=%d", onError/time.Second)
	}
	return header
}

func (r *Result[T]) describe(entry *corralv1.Entry) {
	r.Source = SourceStale
	if entry.GetFreshness() == corralv1.Freshness_FRESHNESS_FRESH {
		r.Source = SourceHit
	}
	r.Age = protocol.Duration(entry.GetAgeMs())
	r.FreshFor = protocol.Duration(entry.GetFreshForMs())
	r.StaleFor = protocol.Duration(entry.GetStaleForMs())
	r.StaleIfErrorFor = protocol.Duration(entry.GetStaleIfErrorForMs())
	r.Version, r.tags = entry.GetVersion(), listOf(entry.GetTags())
}

// elapse ages the result by d.
func (r *Result[T]) elapse(d time.Duration) {
	r.Age += d
	for _, left := range [...]*time.Duration{&r.FreshFor, &r.StaleFor, &r.StaleIfErrorFor} {
		used := min(d, *left)
		*left -= used
		d -= used
	}
}
