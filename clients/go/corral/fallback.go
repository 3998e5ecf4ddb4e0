package corral

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/coalesce"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
)

// A fallback is a load that callers share while Corral is away. Each key has
// one running at a time. Callers share only a load that starts after they arrived, as
// they do with Corral: one that is running may have read the origin before their last write.
type fallback struct {
	job    *job
	cancel context.CancelFunc
	// started says that it has a permit, and is no longer in the queue.
	started atomic.Bool
}

type fallbackFlight = coalesce.Flight[string, fallback]

// noteFallback logs why fetches fall back, at most every ten seconds.
func (r *runner) noteFallback(cause error) {
	now, last := time.Now().Unix(), r.loggedFallback.Load()
	if now-last >= 10 && r.loggedFallback.CompareAndSwap(last, now) {
		r.opts.Logger.Warn("corral: fetching without the cache", "error", cause)
	}
}

// surrounds reports whether one of the runner's loaders waits for a fetch with this context.
func (r *runner) surrounds(ctx context.Context) bool {
	return scopeOf(ctx).within(func(f *frame) bool { return f.client == r.client })
}

// runFallback runs a job in this goroutine once it has a permit. A nested load needs none.
func (r *runner) runFallback(ctx context.Context, j *job, until time.Time) error {
	if !r.surrounds(ctx) {
		queued, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		if !r.fallbackPermits.TryAcquire(1) && r.fallbackPermits.Acquire(queued, 1) != nil {
			return cmp.Or(ctx.Err(), life.ErrWaitOver)
		}
		defer r.fallbackPermits.Release(1)
	}
	r.fellBack.Count()
	r.run(ctx, j)
	return nil
}

// shareFallback returns the next load of j's one key when it has ended. That is j,
// unless another caller queued one first. until limits only the time in the queue.
func (r *runner) shareFallback(ctx context.Context, j *job, until time.Time) (*job, error) {
	flight := r.fallbacks.Join(j.tasks[0].key, func(f *fallbackFlight, ahead []*fallbackFlight) bool {
		return r.queueFallback(ctx, j, f, ahead)
	}, nil)
	if flight == nil {
		return nil, ErrClosed
	}
	defer flight.Leave()
	err := life.Await(ctx, flight.Done(), until)
	if errors.Is(err, life.ErrWaitOver) && flight.Work.started.Load() {
		err = life.Await(ctx, flight.Done(), time.Time{})
	}
	if err == nil && !flight.Work.started.Load() {
		err = ErrClosed
	}
	return flight.Work.job, err
}

func (r *runner) queueFallback(caller context.Context, j *job, f *fallbackFlight, ahead []*fallbackFlight) bool {
	ctx, cancel := r.life.Bind(context.WithoutCancel(caller))
	f.Work = &fallback{job: j, cancel: cancel}
	var previous <-chan struct{}
	if len(ahead) > 0 {
		previous = ahead[len(ahead)-1].Done()
	}
	// With nothing in its way it starts now, even for a caller that will not wait.
	f.Work.started.Store(previous == nil && r.fallbackPermits.TryAcquire(1))
	if !r.life.Go(func() { r.runQueued(ctx, f, previous) }) {
		cancel()
		return false
	}
	return true
}

func (r *runner) runQueued(ctx context.Context, f *fallbackFlight, previous <-chan struct{}) {
	defer f.Land()
	if previous != nil && life.Await(ctx, previous, time.Time{}) != nil {
		return
	}
	if !f.Work.started.Load() && r.fallbackPermits.Acquire(ctx, 1) != nil {
		return
	}
	defer r.fallbackPermits.Release(1)
	if f.Work.started.Store(true); f.Seal() {
		r.fellBack.Count()
		r.run(ctx, f.Work.job)
	}
}
