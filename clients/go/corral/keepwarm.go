package corral

import (
	"context"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/acquire"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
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
	if err == nil && !c.client.life.Go(func() { c.keepWarm(ctx, key, load) }) {
		err = ErrClosed
	}
	return failed("keep "+quote(key)+" warm", err)
}

func (c *Cache[T]) keepWarm(ctx context.Context, key string, load Loader[T]) {
	ctx, cancel := c.client.life.Bind(ctx)
	defer cancel()
	pool := c.poolOf(key, &fetchOptions{})
	for pause := time.Duration(0); life.Sleep(ctx, pause); {
		if c.client.runner.refreshes.Acquire(ctx, 1) != nil {
			return
		}
		answer, t := c.refreshIf(ctx, key, pool, load, func(entry *corralv1.Entry) bool {
			return protocol.Duration(entry.GetFreshForMs()) <= warmLead(entry)
		})
		c.client.runner.refreshes.Release(1)
		pause = min(max(c.warmPause(answer, t), minWarmPause), maxWarmPause)
	}
}

// warmLead is how long before its end an entry is rebuilt: a fifth of its fresh
// time or twice its rebuild time, but no more than half of its fresh time.
func warmLead(entry *corralv1.Entry) time.Duration {
	period := protocol.Duration(entry.GetAgeMs() + entry.GetFreshForMs())
	return min(max(period/5, 2*protocol.Duration(entry.GetRebuildMs())), period/2)
}

// warmPause is the time until the next look, after refreshIf returned answer and t.
func (c *Cache[T]) warmPause(answer *corralv1.AcquireLeaseResponse, t *task) time.Duration {
	switch {
	case t != nil && t.err == nil && t.entry.GetFreshForMs() > 1:
		return 0
	case t != nil && t.err == nil && (t.heritage.Spoiled || t.entry.GetVersion() != 0):
		// Its parts have left it no fresh time, and may do so again.
		return retryWarmPause
	case t != nil && (t.err == nil || isMissingPart(t.err)), answer.GetOutcome() == corralv1.Outcome_OUTCOME_PASS:
		return min(c.policy.TTL/2, maxWarmPause)
	case answer.GetOutcome() != corralv1.Outcome_OUTCOME_HIT:
		return retryWarmPause
	}
	entry := answer.GetEntry()
	if untilDue := protocol.Duration(entry.GetFreshForMs()) - warmLead(entry); untilDue > 0 {
		return untilDue
	}
	// Another process is rebuilding it, and may die.
	return warmLead(entry) / 8
}

// refreshIf rebuilds a key that is not fresh, or whose entry is due, unless
// another caller is doing so. It needs a refresh permit. It returns the last
// answer, if there was one, and the task, if it ran.
func (c *Cache[T]) refreshIf(ctx context.Context, key string, pool Pool, load Loader[T], due func(*corralv1.Entry) bool) (*corralv1.AcquireLeaseResponse, *task) {
	request := acquire.Request{Key: StoredKey(key), Pool: pool.Name, PoolLimit: pool.Limit}
	answer := c.client.asker.One(ctx, request, time.Time{})
	if resp := answer.Response; resp.GetOutcome() == corralv1.Outcome_OUTCOME_HIT && due(resp.GetEntry()) {
		// Only this entry has so little time left, so a process that comes second
		// does not rebuild its successor.
		request.MinFresh = protocol.Duration(resp.GetEntry().GetFreshForMs()) + refreshSlack
		answer = c.client.asker.One(ctx, request, time.Time{})
	}
	if err := answer.Err; err != nil && ctx.Err() == nil && !c.client.life.Ended() && !fleet.Away(err) {
		c.client.opts.Logger.Warn("corral: cannot refresh a key", "cache", c.name, "key", request.Key, "error", err)
	}
	if !answer.Lease.Claim() {
		return answer.Response, nil
	}
	t := &task{key: request.Key, item: Item{key: key}, lease: answer.Lease}
	c.client.runner.runRefresh(ctx, c.job(load, t))
	return answer.Response, t
}
