package corral

import (
	"context"
	"sync"
	"time"
)

// fallbackQueues runs one loader at a time for each key while Corral is away.
// Callers share only a load that starts after they arrived, as they do with
// Corral: one that is running may have read the origin before their last write.
type fallbackQueues struct {
	mu    sync.Mutex
	byKey map[string]*fallbackQueue
}

type fallbackQueue struct{ running, next *fallback }

type fallback struct {
	task    *task
	callers int
	cancel  context.CancelFunc
	// done is closed when it has ended. If it never started, ran is false.
	done chan struct{}
	ran  bool
}

// fallBack ends a lookup without Corral.
func (l *lookup[T]) fallBack(ctx context.Context, load Loader[T], cause error) {
	if l.standIn(cause) {
		return
	}
	client, t := l.cache.client, l.task(nil)
	j := l.cache.job(load, t)
	// A nested load does not queue, for the load ahead may need the slot that this
	// one's parent has.
	if nested, _ := client.nesting(ctx, l.key); !nested {
		f, err := client.shareFallback(ctx, j, l.waitEnd(ctx))
		switch {
		case err != nil:
			l.interrupted(err)
			return
		case f.task == t || f.task.err != nil:
			l.loaded(f.task, SourceFallback)
			return
		case l.adopt(f.task.shareable(), SourceFallback):
			return
		}
	}
	if err := client.runFallback(ctx, j, l.waitEnd(ctx)); err != nil {
		l.interrupted(err)
		return
	}
	l.loaded(t, SourceFallback)
}

// noteFallback logs why fetches fall back, at most every ten seconds.
func (c *Client) noteFallback(cause error) {
	now, last := time.Now().Unix(), c.loggedFallback.Load()
	if now-last >= 10 && c.loggedFallback.CompareAndSwap(last, now) {
		c.opts.Logger.Warn("corral: fetching without the cache", "error", cause)
	}
}

// runFallback runs a job in this goroutine once it has a slot.
func (c *Client) runFallback(ctx context.Context, j *job, until time.Time) error {
	if nested, _ := c.nesting(ctx, ""); !nested {
		if err := c.takeFallbackSlot(ctx, until); err != nil {
			return err
		}
		defer c.fallbackSlots.free()
	}
	c.run(ctx, j)
	return nil
}

func (c *Client) takeFallbackSlot(ctx context.Context, until time.Time) error {
	if c.fallbackSlots.tryTake() {
		return nil
	}
	var over <-chan time.Time
	if !until.IsZero() {
		over = time.After(time.Until(until))
	}
	select {
	case c.fallbackSlots <- struct{}{}:
		return nil
	case <-over:
		return errWaitOver
	case <-ctx.Done():
		return ctx.Err()
	}
}

// shareFallback returns the key's next load when it has ended. That is j,
// unless another caller queued one first. until limits only the time in the queue.
func (c *Client) shareFallback(ctx context.Context, j *job, until time.Time) (*fallback, error) {
	f, err := c.joinFallback(ctx, j)
	if err != nil {
		return nil, err
	}
	if err = await(ctx, f.done, until); err == errWaitOver && c.fallbacks.started(f) { //nolint:errorlint // It is never wrapped.
		err = await(ctx, f.done, time.Time{})
	}
	c.fallbacks.leave(f)
	if err == nil && !f.ran {
		err = ErrClosed
	}
	return f, err
}

func (c *Client) joinFallback(caller context.Context, j *job) (*fallback, error) {
	queues, key := &c.fallbacks, j.tasks[0].key
	queues.mu.Lock()
	defer queues.mu.Unlock()
	queue := queues.byKey[key]
	if queue == nil {
		queue = &fallbackQueue{}
	}
	if queue.next == nil {
		ctx, cancel := c.untilClosed(context.WithoutCancel(caller))
		f, ahead := &fallback{task: j.tasks[0], cancel: cancel, done: make(chan struct{})}, queue.running
		// With nothing in its way it starts now, even for a caller that will not wait.
		f.ran = ahead == nil && c.fallbackSlots.tryTake()
		hasSlot := f.ran
		if !c.spawn(func() { c.runQueued(ctx, j, f, ahead, hasSlot) }) {
			cancel()
			return nil, ErrClosed
		}
		queue.next, queues.byKey[key] = f, queue
	}
	queue.next.callers++
	return queue.next, nil
}

func (c *Client) runQueued(ctx context.Context, j *job, f, ahead *fallback, hasSlot bool) {
	defer close(f.done)
	defer c.fallbacks.remove(f)
	if ahead != nil && await(ctx, ahead.done, time.Time{}) != nil {
		return
	}
	if !hasSlot && c.takeFallbackSlot(ctx, time.Time{}) != nil {
		return
	}
	defer c.fallbackSlots.free()
	if c.fallbacks.start(f) {
		c.run(ctx, j)
	}
}

// start closes f to newcomers. It reports false if its callers have all gone.
func (q *fallbackQueues) start(f *fallback) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f.callers == 0 {
		return false
	}
	queue := q.byKey[f.task.key]
	queue.running, queue.next, f.ran = f, nil, true
	return true
}

func (q *fallbackQueues) started(f *fallback) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return f.ran
}

// leave cancels f when its last caller goes, since its result is not stored.
func (q *fallbackQueues) leave(f *fallback) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f.callers--; f.callers == 0 {
		f.cancel()
		q.unlink(f)
	}
}

func (q *fallbackQueues) remove(f *fallback) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unlink(f)
}

func (q *fallbackQueues) unlink(f *fallback) {
	queue := q.byKey[f.task.key]
	switch {
	case queue == nil:
		return
	case queue.running == f:
		queue.running = nil
	case queue.next == f:
		queue.next = nil
	}
	if queue.running == nil && queue.next == nil {
		delete(q.byKey, f.task.key)
	}
}
