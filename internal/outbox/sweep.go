package outbox

import (
	"context"
	"sync"
	"time"
)

const (
	// maxSweeps bounds the namespaces that one relay invalidates at a time.
	maxSweeps = 4
	// sweepRetryTime is longer than retryTime, because a sweep that fails on one shard may have emptied the others.
	sweepRetryTime = time.Second
)

// sweeps are the invalidations of whole namespaces that are under way. One can take
// minutes, so it runs beside the batches and outside any transaction.
type sweeps struct {
	running sync.WaitGroup

	mu      sync.Mutex
	current map[action]bool
}

// reserve fails while the same sweep runs, because that one began before the new rows were committed.
func (s *sweeps) reserve(what action) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current[what] || len(s.current) == maxSweeps {
		return false
	}
	if s.current == nil {
		s.current = map[action]bool{}
	}
	s.current[what] = true
	return true
}

func (s *sweeps) release(what action) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.current, what)
}

// sweep keeps postponing its rows while it works. If this process dies, they fall due for another relay.
func (r *Relay) sweep(running context.Context, what action, rows []row) {
	defer r.sweeps.release(what)
	save := func(change statement) error {
		ctx, cancel := lingering(running)
		defer cancel()
		return r.queue.transact(ctx, func(tx querier) error { return change.run(ctx, tx, rows) })
	}
	done := make(chan []error, 1)
	go func() { done <- r.cache.Invalidate(running, what.request(rows)) }()
	for {
		select {
		case <-time.After(AbandonTime / 3):
			_ = save(r.queue.postpone(AbandonTime)) // At worst another relay sweeps too.
		case errs := <-done:
			var b batch
			b.note(rows, errs)
			change := r.queue.delete()
			if b.cause != nil {
				change = r.queue.retry(sweepRetryTime)
			}
			if save(change) == nil && running.Err() == nil {
				r.health.saved(&b)
			}
			return
		}
	}
}
