package corral

import (
	"context"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/coalesce"
	"github.com/corral-cache/corral/clients/go/corral/internal/lease"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
)

var errLoaderExited = errors.New("corral: the loader called runtime.Goexit")

// A runner runs a client's loaders: for a caller, in the background, or in place of Corral.
type runner struct {
	client *Client
	opts   *Options
	life   *life.Group
	spans  spans
	leases *lease.Keeper

	// refreshes has MaxRefreshes permits, and fallbackPermits has MaxFallbacks.
	refreshes, fallbackPermits *semaphore.Weighted
	fallbacks                  coalesce.Lines[string, fallback]

	// fellBack tells the servers of fallbacks.
	fellBack *calls.Fallbacks
	// loading counts the running loaders.
	loading atomic.Int32
	// loggedFallback is when a fallback was last logged, in Unix seconds.
	loggedFallback atomic.Int64
}

func newRunner(c *Client, leases *lease.Keeper, fellBack *calls.Fallbacks) *runner {
	r := &runner{
		client: c, opts: &c.opts, life: c.life, spans: c.spans, leases: leases, fellBack: fellBack,
		refreshes:       semaphore.NewWeighted(int64(c.opts.MaxRefreshes)),
		fallbackPermits: semaphore.NewWeighted(int64(c.opts.MaxFallbacks)),
	}
	// A fallback's result is not stored, so it is of no use once its callers have gone.
	r.fallbacks.Abandon = func(f *fallback) { f.cancel() }
	return r
}

// run calls the job's loader in this goroutine. Whatever the loader does, every
// task has a result afterwards.
func (r *runner) run(ctx context.Context, j *job) {
	ctx, span := r.spans.start(ctx, "corral.Load", j.cache, len(j.tasks))
	ctx, f := j.open(ctx, r.client)
	start, err := time.Now(), errLoaderExited
	r.loading.Add(1)
	defer func() {
		r.loading.Add(-1)
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
		f.end()
		if err != nil {
			for _, t := range j.tasks {
				t.err = err
			}
		}
		endSpan(span, "", err)
		r.opts.Hooks.load(LoadStats{Cache: j.cache, Keys: len(j.tasks), Background: j.background, Duration: time.Since(start), Err: err})
	}()
	err = j.load(ctx, f)
}
