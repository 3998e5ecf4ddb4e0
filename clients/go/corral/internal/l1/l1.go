// Package l1 keeps in-process copies of entries, and knows when they may be used.
package l1

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	// Keys and tags share this many drop marks. A collision only keeps a reply out.
	stripes = 4096
	// overhead is the weight of a copy's bookkeeping, and tagOverhead that of each tag's.
	overhead, tagOverhead = 256, 64
)

var epoch = time.Now()

// Instant is a reading of the monotonic clock, which is cheaper than a time.Time.
type Instant = time.Duration

// Now reads the clock.
func Now() Instant { return time.Since(epoch) }

// At converts a time.
func At(t time.Time) Instant { return t.Sub(epoch) }

// Copy is a value in L1. It does not change once it is admitted.
type Copy[V any] struct {
	Value   V
	Key     string
	Tags    []string
	Size    int
	Expires Instant
}

// Mark is a point in the sequence of drops.
type Mark uint64

// Cache holds copies up to a total size.
type Cache[V any] struct {
	copies       *otter.Cache[string, *Copy[V]]
	trustedUntil atomic.Int64
	mark         atomic.Uint64
	seed         maphash.Seed

	// Lock order: mu, otter's own locks, tagsMu.
	mu        sync.Mutex
	droppedAt [stripes]Mark
	resetAt   Mark

	tagsMu sync.Mutex
	tagged map[string]map[*Copy[V]]struct{}
}

// New returns an empty cache that is not yet trusted.
func New[V any](maxBytes uint64) *Cache[V] {
	c := &Cache[V]{seed: maphash.MakeSeed(), tagged: map[string]map[*Copy[V]]struct{}{}}
	c.copies = otter.Must(&otter.Options[string, *Copy[V]]{
		MaximumWeight:    maxBytes,
		Weigher:          weigh[V],
		OnAtomicDeletion: func(e otter.DeletionEvent[string, *Copy[V]]) { c.untag(e.Value) },
		Executor:         func(maintain func()) { maintain() },
	})
	return c
}

func weigh[V any](key string, held *Copy[V]) uint32 {
	size := int64(overhead + len(key) + held.Size)
	for _, tag := range held.Tags {
		size += int64(tagOverhead + len(tag))
	}
	return uint32(min(size, math.MaxUint32))
}

// Get returns the key's copy if it may be used now.
func (c *Cache[V]) Get(key string) (*Copy[V], Instant) {
	// Trust is read first. Read later, it could be that of a heartbeat which
	// followed this copy's drop.
	trustedUntil := Instant(c.trustedUntil.Load())
	held, ok := c.copies.GetIfPresent(key)
	if !ok {
		return nil, 0
	}
	now := Now()
	if now >= min(held.Expires, trustedUntil) {
		return nil, 0
	}
	return held, now
}

// Last returns the key's copy, usable or not, and when its use ends or ended.
func (c *Cache[V]) Last(key string) (*Copy[V], Instant) {
	trustedUntil := Instant(c.trustedUntil.Load())
	held, ok := c.copies.GetIfPresent(key)
	if !ok {
		return nil, 0
	}
	return held, min(held.Expires, trustedUntil)
}

// Trusted reports whether copies are in use.
func (c *Cache[V]) Trusted() bool { return Now() < Instant(c.trustedUntil.Load()) }

// Trust lets copies be used until the given time.
func (c *Cache[V]) Trust(until Instant) { c.trustedUntil.Store(int64(until)) }

// Distrust takes copies out of use from now on. Only Trust's caller may call it.
func (c *Cache[V]) Distrust() { c.Trust(min(Now(), Instant(c.trustedUntil.Load()))) }

// Mark is taken before a request is sent, and given to Admit with the reply.
func (c *Cache[V]) Mark() Mark { return Mark(c.mark.Load()) }

// Admit adds a copy, unless its key, one of its tags or everything was dropped
// since the mark: the event may have overtaken the reply that it outdates.
func (c *Cache[V]) Admit(held *Copy[V], since Mark) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.Trusted() || c.resetAt > since || *c.stripe(held.Key) > since {
		return
	}
	for _, tag := range held.Tags {
		if *c.stripe(tag) > since {
			return
		}
	}
	c.tag(held)
	c.copies.Set(held.Key, held)
}

// Drop removes the copies with one of these keys or tags, or all of them.
func (c *Cache[V]) Drop(keys, tags []string, all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	mark := Mark(c.mark.Add(1))
	if all {
		c.resetAt = mark
		c.copies.InvalidateAll()
		return
	}
	for _, key := range keys {
		*c.stripe(key) = mark
		c.copies.Invalidate(key)
	}
	for _, tag := range tags {
		*c.stripe(tag) = mark
		for _, key := range c.keysTagged(tag) {
			c.copies.Invalidate(key)
		}
	}
}

func (c *Cache[V]) stripe(name string) *Mark {
	return &c.droppedAt[maphash.String(c.seed, name)%stripes]
}

func (c *Cache[V]) tag(held *Copy[V]) {
	c.tagsMu.Lock()
	defer c.tagsMu.Unlock()
	for _, tag := range held.Tags {
		if c.tagged[tag] == nil {
			c.tagged[tag] = map[*Copy[V]]struct{}{}
		}
		c.tagged[tag][held] = struct{}{}
	}
}

func (c *Cache[V]) untag(held *Copy[V]) {
	c.tagsMu.Lock()
	defer c.tagsMu.Unlock()
	for _, tag := range held.Tags {
		if delete(c.tagged[tag], held); len(c.tagged[tag]) == 0 {
			delete(c.tagged, tag)
		}
	}
}

func (c *Cache[V]) keysTagged(tag string) []string {
	c.tagsMu.Lock()
	defer c.tagsMu.Unlock()
	keys := make([]string, 0, len(c.tagged[tag]))
	for held := range c.tagged[tag] {
		keys = append(keys, held.Key)
	}
	return keys
}
