package events

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corral-cache/corral/internal/stored"
)

const (
	// maxPeers bounds the other servers that are known.
	maxPeers = 1000
	// A server is silent once this server's probes have come back for silentAfter without one
	// of its own. After forgetAfter it is no longer known.
	silentAfter = 2 * time.Second
	forgetAfter = time.Minute
)

// Peer is another server on the store, as its probes describe it.
type Peer struct {
	ID uint64
	// Name is empty for a server of the first release, which answers no roll call.
	Name string
	// Answered means that it has answered this server's last roll call.
	Answered bool
	// Left means that it said that it was shutting down.
	Left bool
	// SilentFor is 0 while its probes come, or while this server's own do not.
	SilentFor time.Duration

	// answeredAt is the latest roll call that it has answered.
	answeredAt int64
	heard      time.Time
}

// Roster knows the other servers by their probes, which every server hears. Probes also carry
// roll calls: one server asks the others to leave their reports, and they say when they have.
// A roll call is named by the store's time in milliseconds.
type Roster struct {
	id uint64
	// probeNow is the Hub's.
	probeNow chan<- struct{}
	// called is signalled when calledAt rises.
	called chan struct{}

	mu sync.Mutex
	// What this server's probes say.
	name                string
	askedAt, answeredAt int64
	leaving             bool
	// calledAt is the latest roll call of another server.
	calledAt int64
	// returned is when a probe of this server's last came back.
	returned time.Time
	peers    map[uint64]Peer
	// changed, if set, is closed by the next probe of another server.
	changed chan struct{}
}

// ID names this server in its probes.
func (r *Roster) ID() uint64 { return r.id }

// Join has this server's probes carry its name, which promises answers to roll calls. Call it before Run.
func (r *Roster) Join(name string) {
	r.say(func() { r.name = name })
}

func (r *Roster) say(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	signal(r.probeNow)
}

func (r *Roster) sign(probe *stored.Probe) {
	r.mu.Lock()
	defer r.mu.Unlock()
	probe.Name, probe.AskedAt, probe.AnsweredAt, probe.Leaving = r.name, r.askedAt, r.answeredAt, r.leaving
}

func (r *Roster) hear(probe *stored.Probe) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if probe.Server == r.id {
		r.returned = time.Now()
		maps.DeleteFunc(r.peers, func(_ uint64, peer Peer) bool { return r.returned.Sub(peer.heard) > forgetAfter })
		return
	}
	if _, known := r.peers[probe.Server]; !known {
		if len(r.peers) >= maxPeers {
			return
		}
		if r.name != "" {
			// The newcomer need not wait for the next tick to learn of this server.
			signal(r.probeNow)
		}
	}
	r.peers[probe.Server] = Peer{ID: probe.Server, Name: probe.Name, Left: probe.Leaving || r.peers[probe.Server].Left, answeredAt: probe.AnsweredAt, heard: time.Now()}
	if probe.AskedAt > r.calledAt {
		r.calledAt = probe.AskedAt
		signal(r.called)
	}
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// Peers lists the other servers, and reports whether the list is current, which it is while probes come back.
func (r *Roster) Peers() (peers []Peer, current bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.list(), time.Since(r.returned) <= silentAfter
}

func (r *Roster) list() []Peer {
	peers := slices.Collect(maps.Values(r.peers))
	for i := range peers {
		peers[i].Answered = peers[i].answeredAt >= r.askedAt
		if silence := r.returned.Sub(peers[i].heard); silence > silentAfter {
			peers[i].SilentFor = silence
		}
	}
	return peers
}

// Call makes a roll call, and waits until every server that can answer has, or ctx ends. Calls must not overlap.
func (r *Roster) Call(ctx context.Context, now int64) {
	// A call must be later than every other, or a server would take it for one that it has answered.
	r.say(func() { r.askedAt = max(now, r.askedAt+1, r.calledAt+1) })
	for changed := r.awaited(); changed != nil; changed = r.awaited() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// awaited returns nil if no server owes an answer.
func (r *Roster) awaited() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.list(), func(p Peer) bool { return p.Name != "" && !p.Left && p.SilentFor == 0 && !p.Answered }) {
		return nil
	}
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

// Answer calls report after each roll call of another server, until ctx ends. Calls that
// come while it runs share the next.
func (r *Roster) Answer(ctx context.Context, report func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.called:
		}
		r.mu.Lock()
		call := r.calledAt
		r.mu.Unlock()
		report()
		r.say(func() { r.answeredAt = call })
	}
}
