package corral

import (
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// openFrames counts the running loaders of all clients. While there is none, an L1 hit
// need not search its context for one.
var openFrames atomic.Int32

// A home is where a client's keys and tags live.
type home struct {
	namespace, address string
	// only is set if the client's options may lead the address elsewhere than another's do.
	only *Client
}

// A frame is a running loader, as the reads that it makes see it.
type frame struct {
	// parent is the loader that waits for this one, if any does.
	parent *frame
	// client is nil under [RunLoader].
	client *Client
	job    *job
	// whole is the scope of the loader's own context.
	whole scope

	// mu guards parts, those of the job's items, and the setting of ended.
	mu    sync.Mutex
	parts *protocol.Parts
	ended atomic.Bool
}

// open starts the job's frame, which must be ended, and returns its loader's context.
func (j *job) open(ctx context.Context, client *Client) (context.Context, *frame) {
	f := &frame{client: client, job: j}
	f.whole.frame = f
	if around := scopeOf(ctx); around != nil && !j.background {
		f.parent = around.frame
	}
	for _, t := range j.tasks {
		t.item.frame = f
	}
	openFrames.Add(1)
	return context.WithValue(ctx, scopeKey{}, &f.whole), f
}

// end lets the frame take no more parts. A read that outlasts its loader is not in the value.
func (f *frame) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.ended.Swap(true) {
		openFrames.Add(-1)
	}
}

func (f *frame) isForeign(client *Client) bool {
	return f.client != nil && f.client.home != client.home
}

// frames has the running loaders that wait for the scope's reads, innermost first.
func (s *scope) frames() iter.Seq[*frame] {
	return func(yield func(*frame) bool) {
		if s == nil {
			return
		}
		for f := s.frame; f != nil && !f.ended.Load(); f = f.parent {
			if f.client != nil && !yield(f) {
				return
			}
		}
	}
}

// within reports whether any of the scope's frames matches.
func (s *scope) within(matches func(*frame) bool) bool {
	for f := range s.frames() {
		if matches(f) {
			return true
		}
	}
	return false
}

// loads reports whether a loader that waits for the scope's reads is loading this key of the client's.
func (s *scope) loads(client *Client, key string) bool {
	return s.within(func(f *frame) bool {
		return !f.isForeign(client) && slices.ContainsFunc(f.job.tasks, func(t *task) bool { return t.key == key })
	})
}

// holding lists the leases that cannot end while one of the scope's reads waits.
func (s *scope) holding() (leases []*corralv1.Lease) {
	for f := range s.frames() {
		for _, t := range f.job.tasks {
			if t.lease != nil && len(leases) < protocol.MaxHolding {
				leases = append(leases, &corralv1.Lease{Namespace: f.client.home.namespace, Key: t.key, LeaseToken: t.lease.Token()})
			}
		}
	}
	return leases
}
