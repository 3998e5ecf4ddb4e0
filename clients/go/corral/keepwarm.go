package corral

import (
	"context"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	minWarmPause = 10 * time.Millisecond
	// maxWarmPause is also how soon an invalidated key is warm again.
	maxWarmPause   = 5 * time.Second
	retryWarmPause = 250 * time.Millisecond
	// refreshSlack makes up for rounding and for the time in flight, when a lease
	// is asked for on an entry with a known fresh time.
	refreshSlack = 10 * time.Millisecond
)

// KeepWarm rebuilds the key in the background before it goes stale, until ctx
// ends or the client is closed. It returns at once.
//
// Any number of processes may keep the same key warm. Each period has one
// rebuild, and the others carry on when one dies.
func (c *Cache[T]) KeepWarm(ctx context.Context, key string, load Loader[T]) error {
	_, err := c.storedKey(key)
	if err == nil && !c.client.spawn(func() { c.keepWarm(ctx, key, load) }) {
		err = ErrClosed
	}
	return failed("keep "+quote(key)+" warm", err)
}

func (c *Cache[T]) keepWarm(ctx context.Context, key string, load Loader[T]) {
	ctx, cancel := c.client.untilClosed(ctx)
	defer cancel()
	pool := c.poolOf(key, &fetchOptions{})
	for pause := time.Duration(0); fleet.Sleep(ctx, pause); {
		select {
		case <-ctx.Done():
			return
		case c.client.refreshSlots <- struct{}{}:
		}
		q, t := c.refreshIf(ctx, key, pool, load, func(entry *corralv1.Entry) bool {
			return duration(entry.GetFreshForMs()) <= warmLead(entry)
		})
		c.client.refreshSlots.free()
		pause = min(max(c.warmPause(q, t), minWarmPause), maxWarmPause)
	}
}

// warmLead is how long before its end an entry is rebuilt: a fifth of its fresh
// time or twice its rebuild time, but no more than half of its fresh time.
func warmLead(entry *corralv1.Entry) time.Duration {
	period := duration(entry.GetAgeMs() + entry.GetFreshForMs())
	return min(max(period/5, 2*duration(entry.GetRebuildMs())), period/2)
}

// warmPause is the time until the next look, after refreshIf returned q and t.
func (c *Cache[T]) warmPause(q *query, t *task) time.Duration {
	switch {
	case t != nil && t.err == nil && t.entry.GetVersion() != 0:
		return 0
	case t != nil && t.err == nil, q != nil && q.resp.GetOutcome() == corralv1.Outcome_OUTCOME_PASS:
		return min(c.policy.TTL/2, maxWarmPause)
	case q == nil || q.resp.GetOutcome() != corralv1.Outcome_OUTCOME_HIT:
		return retryWarmPause
	}
	entry := q.resp.GetEntry()
	if untilDue := duration(entry.GetFreshForMs()) - warmLead(entry); untilDue > 0 {
		return untilDue
	}
	// Another process is rebuilding it, and may die.
	return warmLead(entry) / 8
}

// refreshIf rebuilds a key that is not fresh, or whose entry is due, unless
// another caller is doing so. It needs a refresh slot. It returns the last
// answer, if there was one, and the task, if it ran.
func (c *Cache[T]) refreshIf(ctx context.Context, key string, pool Pool, load Loader[T], due func(*corralv1.Entry) bool) (*query, *task) {
	asked := question{key: StoredKey(key), pool: pool}
	q, err := c.client.reads.ask(ctx, asked)
	if err == nil && q.resp.GetOutcome() == corralv1.Outcome_OUTCOME_HIT && due(q.resp.GetEntry()) {
		// Only this entry has so little time left, so a process that comes second
		// does not rebuild its successor.
		asked.minFresh = duration(q.resp.GetEntry().GetFreshForMs()) + refreshSlack
		q, err = c.client.reads.ask(ctx, asked)
	}
	if err != nil {
		if ctx.Err() == nil && c.client.life.Err() == nil && !fleet.Away(err) {
			c.client.opts.Logger.Warn("corral: cannot refresh a key", "cache", c.name, "key", asked.key, "error", err)
		}
		return nil, nil
	}
	if !q.grant.claim() {
		return q, nil
	}
	t := &task{key: asked.key, item: Item{key: key}, grant: q.grant}
	c.client.runRefresh(ctx, c.job(load, t))
	return q, t
}
