package hotkeys

import (
	"cmp"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases"
)

// counts has the fields of a corralv1.HotKey that one server can count.
type counts struct {
	name
	hits uint64
	last last

	misses, waiters, avoided, refused, rebuilds, passes uint64
	timed, failures, uncacheable, originMs              uint64
	causes                                              []cause
	// unexplained is the last rebuild, while an event may yet tell more of it. causes lacks it.
	unexplained *rebuild
}

// last is what this server last saw of a key. It outlives the key's record, and a rotation.
type last struct {
	rebuildMs uint64
	// A value that was fresh until freshUntil was there at seenAt. Both are 0 if none has been seen.
	seenAt, freshUntil int64
	// repeats is set if the last rebuild failed, or could not be cached.
	repeats leases.Reason
}

func (l *last) sawValue(now int64, freshForMs uint64) {
	l.seenAt, l.freshUntil, l.repeats = now, now+int64(freshForMs), ""
}

// Hits counts reads that got a fresh value at once; entry may be nil. Hits cost the origin
// nothing, so they never push out another key.
func (t *Table) Hits(namespace, key string, hits uint64, entry *corralv1.Entry) {
	t.change(name{namespace, key}, false, func(c *counts) uint64 {
		c.hits += hits
		if entry != nil {
			c.last.rebuildMs = cmp.Or(entry.RebuildMs, c.last.rebuildMs)
			c.last.sawValue(t.coarse.Load(), entry.FreshForMs)
		}
		return 0
	})
}

// Miss is an answer other than a fresh value at once. A caller may get several, and each field is set in one at most.
type Miss struct {
	// First marks the answer by which the caller is counted.
	First                    bool
	Waited, Avoided, Refused bool
	// Why is set if the caller is sent to the origin, and Pass if it has no lease.
	Why  *leases.Why
	Pass bool
	// Entry came with the answer; it may be nil.
	Entry *corralv1.Entry
}

// Missed counts a Miss, and returns the reason for its rebuild, if it is one.
func (t *Table) Missed(namespace, key string, miss Miss) (reason leases.Reason) {
	now := t.now()
	t.change(name{namespace, key}, true, func(c *counts) uint64 {
		c.misses += one(miss.First)
		c.waiters += one(miss.Waited)
		c.avoided += one(miss.Avoided)
		c.refused += one(miss.Refused)
		c.passes += one(miss.Pass)
		c.last.rebuildMs = cmp.Or(miss.Entry.GetRebuildMs(), c.last.rebuildMs)
		if miss.Why != nil {
			c.rebuilds++
			reason = t.addRebuild(c, *miss.Why, now)
		} else if miss.Entry != nil {
			c.last.sawValue(now, miss.Entry.FreshForMs)
		}
		return 1 + one(miss.Pass)*c.last.rebuildMs
	})
	return reason
}

// Rebuilt counts the end of a lease.
func (t *Table) Rebuilt(namespace string, rebuild leases.Rebuild) {
	now := t.now()
	t.change(name{namespace, rebuild.Key}, true, func(c *counts) uint64 {
		switch rebuild.End {
		case leases.EndFilled:
			if c.last.sawValue(now, rebuild.FreshForMs); rebuild.FreshForMs == 0 {
				// An invalidation overtook the rebuild, so this value will not be one that expired.
				c.last.seenAt = 0
			}
		case leases.EndFailed:
			c.failures, c.last.repeats = c.failures+1, leases.Failing
		case leases.EndUncacheable:
			c.uncacheable, c.last.repeats = c.uncacheable+1, leases.Uncacheable
		case leases.EndReleased:
		}
		if rebuild.End != leases.EndReleased {
			c.last.rebuildMs = cmp.Or(rebuild.TookMs, c.last.rebuildMs)
		}
		if rebuild.Pass {
			// Only some passes are seen to end, so the time of them all is estimated.
			return 0
		}
		c.timed += one(!rebuild.Again)
		c.originMs += rebuild.AddsMs
		return rebuild.AddsMs
	})
}

func one(counts bool) uint64 {
	if counts {
		return 1
	}
	return 0
}

func (t *Table) row(c *counts) *corralv1.HotKey {
	return &corralv1.HotKey{
		Namespace: c.namespace, Key: c.key, Hits: c.hits, Misses: c.misses, Waiters: c.waiters,
		Rebuilds: c.rebuilds, RebuildsAvoided: c.avoided, Refused: c.refused, Passes: c.passes,
		RebuildMs: c.last.rebuildMs, OriginMs: c.originMs, Timed: c.timed, Failures: c.failures, Uncacheable: c.uncacheable,
		Why: t.reasons(c),
	}
}
