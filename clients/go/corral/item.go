package corral

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
)

// Loader reads one key's value from the origin.
//
// It runs in a goroutine of its own, and may outlive the fetch that started it.
// Its context has that fetch's values but not its deadline. Pass the context on
// to any fetch or get that the loader makes: what that returns is then a part of
// the value, which inherits its tags and is never stored if the part was invalidated.
type Loader[T any] func(ctx context.Context, item *Item) (T, error)

// BatchLoader reads the values of several keys from the origin, like a
// [Loader]. A key that it omits is cached as not found. Any error, even
// [ErrNotFound], fails all the keys.
type BatchLoader[T any] func(ctx context.Context, items Items) (map[string]T, error)

// Items holds the [Item] of each key to load.
type Items map[string]*Item

// Keys returns the keys to load, sorted.
func (items Items) Keys() []string { return slices.Sorted(maps.Keys(items)) }

// Item lets a loader say how its result is stored. It starts with the cache's policy.
type Item struct {
	key               string
	tags              []string
	ttl               *time.Duration
	stale, staleIfErr *time.Duration
	notFound          bool
	declined          bool
	// frame is that of its loader, and parts has those that were read for it alone.
	frame *frame
	parts *protocol.Parts
}

// Key returns the key that is being loaded.
func (i *Item) Key() string { return i.key }

// Tag adds tags, by which the value can be invalidated. An invalidation that
// came while the loader ran counts too.
func (i *Item) Tag(tags ...string) { i.tags = append(i.tags, tags...) }

// SetTTL sets how long this result is fresh. Zero or less means DoNotStore.
func (i *Item) SetTTL(d time.Duration) { i.ttl = &d }

// SetStale overrides [Policy.Stale].
func (i *Item) SetStale(d time.Duration) { i.stale = &d }

// SetStaleIfError overrides [Policy.StaleIfError].
func (i *Item) SetStaleIfError(d time.Duration) { i.staleIfErr = &d }

// SetNotFound caches that the origin has nothing under the key. The loader's
// value is ignored, and callers get [ErrNotFound].
func (i *Item) SetNotFound() { i.notFound = true }

// DoNotStore gives the result to this caller alone. Those who waited for it run
// their own loaders, all at once.
func (i *Item) DoNotStore() { i.declined = true }

func (i *Item) policy(p Policy) Policy {
	if i.notFound {
		p = p.forNotFound()
	}
	if i.ttl != nil {
		p.TTL = *i.ttl
	}
	if i.stale != nil {
		p.Stale = *i.stale
	}
	if i.staleIfErr != nil {
		p.StaleIfError = *i.staleIfErr
	}
	return p
}
