package events

import (
	"slices"
	"strings"
	"sync"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
)

const (
	// maxPending bounds the bytes that wait for one subscriber. Past it they are
	// replaced by a reset.
	maxPending = 256 << 10
	// nameCost is what a key or tag costs beyond its text.
	nameCost = 16
)

// Subscription collects a namespace's events for one subscriber. However slowly
// that reads, everything since its last message is one next message.
type Subscription struct {
	hub       *Hub
	namespace string
	// prefixes is sorted, and none starts with another.
	prefixes []string
	started  time.Time
	ready    chan struct{}

	mu      sync.Mutex
	pending *corralv1.SubscribeResponse
	size    int
}

// Subscribe starts a subscription to the namespace's tags, and to its keys that
// start with one of prefixes, or to all. The subscriber must drop what it has
// cached so far, and Close the subscription when it is done.
func (h *Hub) Subscribe(namespace string, prefixes []string) *Subscription {
	s := &Subscription{
		hub:       h,
		namespace: namespace,
		started:   time.Now(),
		ready:     make(chan struct{}, 1),
		pending:   &corralv1.SubscribeResponse{},
	}
	for _, prefix := range slices.Sorted(slices.Values(prefixes)) {
		if len(s.prefixes) == 0 || !s.covers(prefix) {
			s.prefixes = append(s.prefixes, prefix)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byNamespace[namespace] == nil {
		h.byNamespace[namespace] = map[*Subscription]struct{}{}
	}
	h.byNamespace[namespace][s] = struct{}{}
	signal(h.probeNow)
	return s
}

// Ready is signalled when Take has something.
func (s *Subscription) Ready() <-chan struct{} { return s.ready }

// Take returns what has collected, or nil.
func (s *Subscription) Take() *corralv1.SubscribeResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	message := s.pending
	if s.size == 0 && !message.Reset_ && !message.Heartbeat {
		return nil
	}
	s.pending, s.size = &corralv1.SubscribeResponse{}, 0
	return message
}

// Close ends the subscription.
func (s *Subscription) Close() {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	delete(s.hub.byNamespace[s.namespace], s)
	if len(s.hub.byNamespace[s.namespace]) == 0 {
		delete(s.hub.byNamespace, s.namespace)
	}
}

func (s *Subscription) covers(key string) bool {
	after, exact := slices.BinarySearch(s.prefixes, key)
	return len(s.prefixes) == 0 || exact || (after > 0 && strings.HasPrefix(key, s.prefixes[after-1]))
}

func (s *Subscription) add(event *stored.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending.Reset_ {
		return
	}
	for _, key := range event.Keys {
		if s.covers(key) {
			s.pending.Keys, s.size = append(s.pending.Keys, key), s.size+len(key)+nameCost
		}
	}
	for _, tag := range event.Tags {
		s.pending.Tags, s.size = append(s.pending.Tags, tag), s.size+len(tag)+nameCost
	}
	if event.All || s.size > maxPending {
		s.resetLocked()
	} else if s.size > 0 {
		signal(s.ready)
	}
}

func (s *Subscription) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resetLocked()
}

func (s *Subscription) resetLocked() {
	s.pending, s.size = &corralv1.SubscribeResponse{Reset_: true}, 0
	signal(s.ready)
}

// heartbeat vouches for everything acknowledged before a probe was sent.
func (s *Subscription) heartbeat(probeSent time.Time) {
	age := probeSent.Sub(s.started)
	if age < 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending.Heartbeat, s.pending.StreamAgeMs = true, uint64(age.Milliseconds())
	signal(s.ready)
}
