// Package events connects a server to the store's event channel. It publishes
// writes, hands them to the server's waiters and subscribers, and proves with
// probes that none is being lost.
package events

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
)

const (
	probeEvery = 250 * time.Millisecond
	// probeGap spaces out the extra probes that new subscribers ask for.
	probeGap = 5 * time.Millisecond
)

// Waiters is whoever waits for keys on this server. Its methods must not block.
type Waiters interface {
	Notify(event *stored.Event)
	// Resync means that events may have been lost.
	Resync()
}

// Hub is one server's end of the event channel.
type Hub struct {
	// Roster has the other servers.
	Roster *Roster

	channel store.Channel
	logger  *slog.Logger
	id      uint64
	started time.Time
	// probeNow asks for a probe ahead of the next tick.
	probeNow chan struct{}
	// returned is the sequence of the last probe that came back on this
	// subscription, or 0. Only the channel's callbacks use it.
	returned uint64

	// mu comes before any Subscription's.
	mu          sync.RWMutex
	byNamespace map[string]map[*Subscription]struct{}
}

// NewHub returns a Hub that can publish. It delivers once Run is running.
func NewHub(channel store.Channel, logger *slog.Logger) *Hub {
	h := &Hub{
		channel:     channel,
		logger:      logger,
		id:          rand.Uint64(),
		started:     time.Now(),
		probeNow:    make(chan struct{}, 1),
		byNamespace: map[string]map[*Subscription]struct{}{},
	}
	h.Roster = &Roster{id: h.id, probeNow: h.probeNow, called: make(chan struct{}, 1), returned: h.started, peers: map[uint64]Peer{}}
	return h
}

// Publish sends an event to every server, this one included.
func (h *Hub) Publish(ctx context.Context, event *stored.Event) error {
	payload, err := proto.Marshal(event)
	if err != nil {
		return fmt.Errorf("encoding an event: %w", err)
	}
	return h.channel.Publish(ctx, payload)
}

// Run listens and probes until ctx ends.
func (h *Hub) Run(ctx context.Context, waiters Waiters) {
	var probing sync.WaitGroup
	probing.Go(func() { h.probe(ctx) })
	h.channel.Listen(ctx, func() {
		h.returned = 0
		h.resync(waiters)
		signal(h.probeNow)
	}, func(payload []byte) { h.deliver(payload, waiters) })
	probing.Wait()
}

// probe publishes to this server by the path that writes take. A failure needs no
// handling: the probe does not come back, and that is the signal.
func (h *Hub) probe(ctx context.Context) {
	ticker := time.NewTicker(probeEvery)
	defer ticker.Stop()
	for sequence := uint64(1); ; sequence++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-h.probeNow:
		}
		probe := &stored.Probe{Server: h.id, Sequence: sequence, SentNs: int64(time.Since(h.started))}
		h.Roster.sign(probe)
		_ = h.Publish(ctx, &stored.Event{Probe: probe})
		time.Sleep(probeGap)
	}
}

// SayGoodbye tells the other servers that this one's silence will be no fault. If the store is slow, they are not told.
func (h *Hub) SayGoodbye(ctx context.Context) {
	h.Roster.say(func() { h.Roster.leaving = true })
	if peers, current := h.Roster.Peers(); !current || len(peers) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeEvery)
	defer cancel()
	// With no sequence, this probe is no heartbeat for this server's subscribers.
	probe := &stored.Probe{Server: h.id}
	h.Roster.sign(probe)
	_ = h.Publish(ctx, &stored.Event{Probe: probe})
}

func (h *Hub) deliver(payload []byte, waiters Waiters) {
	event := &stored.Event{}
	if err := proto.Unmarshal(payload, event); err != nil {
		h.logger.Warn("unreadable event, resetting subscribers", "error", err)
		h.resync(waiters)
		return
	}
	if event.Probe != nil {
		h.Roster.hear(event.Probe)
		h.probeReturned(event.Probe, waiters)
		return
	}
	waiters.Notify(event)
	if !event.All && len(event.Keys)+len(event.Tags) == 0 {
		return
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	for s := range h.byNamespace[event.Namespace] {
		s.add(event)
	}
}

func (h *Hub) probeReturned(probe *stored.Probe, waiters Waiters) {
	if probe.Server != h.id || probe.Sequence <= h.returned {
		return
	}
	if h.returned != 0 && probe.Sequence != h.returned+1 {
		// Whatever lost a probe may have lost events.
		h.resync(waiters)
	}
	h.returned = probe.Sequence
	sent := h.started.Add(time.Duration(probe.SentNs))
	h.each(func(s *Subscription) { s.heartbeat(sent) })
}

func (h *Hub) resync(waiters Waiters) {
	waiters.Resync()
	h.each((*Subscription).reset)
}

func (h *Hub) each(do func(*Subscription)) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, subscriptions := range h.byNamespace {
		for s := range subscriptions {
			do(s)
		}
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
