// Package hotkeys finds the keys that cost the origin most, in bounded memory.
//
// It is the Space-Saving algorithm, weighted by the origin's time: a newcomer takes
// the place of the lightest key and inherits its weight, so a key with more than
// 1/shardSize of its shard's weight is never lost. Only the weight is inherited:
// the counts of a newcomer start from zero, so they are never too high.
package hotkeys

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/hotrank"
)

const (
	shardCount = 64
	shardSize  = 32
	// Capacity is how many keys each of the two generations holds.
	Capacity = shardCount * shardSize
)

type name struct{ namespace, key string }

// generation is a shard's keys between two rotations. Their hashes and weights are in arrays
// of their own, so that a search reads four cache lines at most.
type generation struct {
	used            int
	hashes, weights [shardSize]uint64
	keys            [shardSize]counts
}

type shard struct {
	mu                sync.Mutex
	current, previous generation
}

// Table counts events in two generations, so its counts reach back to the Rotate before the last.
type Table struct {
	seed   maphash.Seed
	shards [shardCount]shard
	// now is the store's time in Unix milliseconds. A hit uses coarse, its last reading, to spare the clock.
	now     func() int64
	coarse  atomic.Int64
	senders senders

	mu             sync.Mutex
	since, rotated time.Time
}

// New returns an empty table that follows the store's clock.
func New(clock func() time.Time) *Table {
	t := &Table{seed: maphash.MakeSeed(), since: time.Now(), rotated: time.Now()}
	t.now = func() int64 {
		now := clock().UnixMilli()
		t.coarse.Store(now)
		return now
	}
	t.Tick()
	return t
}

// Tick must be called about once a second.
func (t *Table) Tick() { t.now() }

// change applies a change to a key's counts, and adds the weight that it returns. In a full shard, a
// key that is not there is left out unless it may displace another.
func (t *Table) change(key name, displace bool, change func(*counts) (weight uint64)) {
	hash := maphash.Comparable(t.seed, key)
	s := &t.shards[hash%shardCount]
	s.mu.Lock()
	defer s.mu.Unlock()
	g := &s.current
	place := g.find(hash, key)
	if place < 0 {
		if place = g.makeRoom(displace); place < 0 {
			return
		}
		g.hashes[place], g.keys[place] = hash, counts{name: key}
		if before := s.previous.find(hash, key); before >= 0 {
			g.keys[place].last = s.previous.keys[before].last
		}
	}
	g.weights[place] += change(&g.keys[place])
}

func (g *generation) find(hash uint64, key name) int {
	for i, known := range g.hashes[:g.used] {
		if known == hash && g.keys[i].name == key {
			return i
		}
	}
	return -1
}

func (g *generation) makeRoom(displace bool) (place int) {
	switch {
	case g.used < shardSize:
		g.used++
		return g.used - 1
	case !displace:
		return -1
	}
	for i, weight := range g.weights {
		if weight < g.weights[place] {
			place = i
		}
	}
	return place
}

// Rotate forgets the older generation and begins a new one.
func (t *Table) Rotate() {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.previous, s.current = s.current, generation{}
		s.mu.Unlock()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.since, t.rotated = t.rotated, time.Now()
}

// Top ranks the keys of the namespaces that pass show, and says what time the counts cover.
func (t *Table) Top(limit int, show func(namespace string) bool) ([]*corralv1.HotKey, time.Duration) {
	var keys []*corralv1.HotKey
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for _, g := range []*generation{&s.previous, &s.current} {
			for place := range g.used {
				if c := &g.keys[place]; show(c.namespace) {
					keys = append(keys, t.row(c))
				}
			}
		}
		s.mu.Unlock()
	}
	t.mu.Lock()
	window := time.Since(t.since)
	t.mu.Unlock()
	return hotrank.Rank(keys, limit), window
}
