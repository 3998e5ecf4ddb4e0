package hotkeys

import (
	"hash/maphash"
	"sync"

	"github.com/corral-cache/corral/internal/stored"
)

const (
	// maxSenders bounds the tags in each of two generations.
	maxSenders = 4096
	// wholeNamespace stands in for a tag, since no tag is empty.
	wholeNamespace = ""
	// clockSlackMs is how far apart two servers' readings of the store's clock may be.
	clockSlackMs = 2
)

// sent is an invalidation, which took effect between two times.
type sent struct {
	by           string
	began, heard int64
}

// senders remembers who sent the last two invalidations of recent tags. Every server hears
// every event, so it does not matter which one took the invalidation.
type senders struct {
	mu                sync.Mutex
	current, previous map[uint64][2]sent
}

func (t *Table) hash(namespace, tag string) uint64 {
	return maphash.Comparable(t.seed, name{namespace, tag})
}

// Heard notes who invalidated an event's tags or namespace. A server of the first release does not say.
func (t *Table) Heard(event *stored.Event) {
	if event.BeganAt == 0 {
		return
	}
	one := sent{event.By, event.BeganAt, t.now()}
	t.senders.mu.Lock()
	defer t.senders.mu.Unlock()
	for _, tag := range event.Tags {
		t.senders.add(t.hash(event.Namespace, tag), one)
	}
	if event.All {
		t.senders.add(t.hash(event.Namespace, wholeNamespace), one)
	}
}

// SenderOf says who sent the invalidation that marked a tag at some time.
func (t *Table) SenderOf(namespace, tag string, markedAt int64) (by string, known bool) {
	return t.senders.find(t.hash(namespace, tag), markedAt-clockSlackMs, markedAt+clockSlackMs)
}

func (s *senders) add(hash uint64, one sent) {
	newest := s.get(hash)[0]
	if s.current == nil || len(s.current) >= maxSenders {
		s.previous, s.current = s.current, map[uint64][2]sent{}
	}
	s.current[hash] = [2]sent{one, newest}
}

func (s *senders) get(hash uint64) [2]sent {
	if both, known := s.current[hash]; known {
		return both
	}
	return s.previous[hash]
}

// find returns the sender of the newest invalidation that may have taken effect between two times.
func (s *senders) find(hash uint64, from, to int64) (by string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.get(hash) {
		if one.began <= to && one.heard >= from {
			return one.by, true
		}
	}
	return "", false
}
