package corral

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
)

// FetchMany is [Cache.Fetch] for many keys. The loader gets only the keys that
// this caller must rebuild, in one call that takes one pool slot. It is called
// again only for keys that pass to this caller while it waits for others.
//
// Keys that are not found are left out of the map. If some keys fail, the map
// holds the rest and the error wraps the first failure.
func (c *Cache[T]) FetchMany(ctx context.Context, keys []string, load BatchLoader[T], opts ...FetchOption) (map[string]T, error) {
	results, err := c.FetchManyResults(ctx, keys, load, opts...)
	values := make(map[string]T, len(results))
	for key, result := range results {
		values[key] = result.Value
	}
	return values, err
}

// FetchManyResults is [Cache.FetchMany] that also tells where each value came
// from and how old it is.
func (c *Cache[T]) FetchManyResults(ctx context.Context, keys []string, load BatchLoader[T], opts ...FetchOption) (results map[string]Result[T], err error) {
	ctx, span := c.client.startSpan(ctx, "corral.FetchMany", c.name, len(keys))
	defer func() { endSpan(span, "", err) }()

	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	options, start := collect(opts), time.Now()
	lookups := make([]lookup[T], len(keys))
	m := manyFetch[T]{cache: c, load: load, until: c.client.waitEnd(ctx, &options, start)}
	for i, key := range keys {
		l := &lookups[i]
		if err := l.init(ctx, c, key, options, start); err != nil {
			return nil, failed("fetch "+quote(key), err)
		}
		if !l.fromL1() {
			m.pending = append(m.pending, l)
		}
	}
	for len(m.pending) > 0 {
		m.round(ctx)
	}

	results = make(map[string]Result[T], len(keys))
	failures := 0
	for i := range lookups {
		l := &lookups[i]
		l.report()
		switch {
		case l.err == nil:
			results[l.userKey] = l.result
		case l.result.Source == "":
			if failures++; failures == 1 {
				err = l.err
			}
		}
	}
	if err != nil {
		err = fmt.Errorf("%d of %d keys failed: %w", failures, len(keys), err)
	}
	return results, err
}

// A manyFetch goes in rounds. It never waits while it holds a lease, which is
// why overlapping batches cannot deadlock.
type manyFetch[T any] struct {
	cache   *Cache[T]
	load    BatchLoader[T]
	until   time.Time
	pending []*lookup[T]
	// mayWait is false for the first round, and for one after a wait was cut short.
	mayWait bool
}

// round asks for every pending key, or waits for one batch's worth of them.
// Then it loads what has fallen to this caller.
func (m *manyFetch[T]) round(ctx context.Context) {
	asked, until, waiting := m.pending, time.Time{}, m.mayWait
	if m.mayWait = true; waiting {
		asked, until = asked[:min(len(asked), maxBatchItems)], m.until
	}
	m.pending = slices.Clone(m.pending[len(asked):])
	queries := make([]*query, len(asked))
	for i, l := range asked {
		l.markL1()
		queries[i] = &query{question: l.question}
	}
	if err := m.cache.client.acquireAll(ctx, queries, until); err != nil {
		for _, l := range asked {
			l.fail(err)
		}
		return
	}
	// A batch that has a grant returns without waiting for its other keys.
	waited := waiting && !slices.ContainsFunc(queries, func(q *query) bool { return q.grant != nil })

	var tasks []*task
	var away []*lookup[T]
	needed := map[*lookup[T]]*task{}
	for i, l := range asked {
		q := queries[i]
		if q.err != nil {
			switch {
			case waiting && q.cutShort(until):
				m.pending, m.mayWait = append(m.pending, l), false
			case !fleet.Away(q.err):
				l.fail(q.err)
			case !l.standIn(q.err):
				away = append(away, l)
			}
			continue
		}
		switch l.consider(q, waited && !q.retried) {
		case stepRefresh:
			tasks = append(tasks, l.task(q.grant))
		case stepRebuild, stepPass:
			needed[l] = l.task(q.grant)
			tasks = append(tasks, needed[l])
		case stepAsk, stepWait:
			m.pending = append(m.pending, l)
		case stepDone:
		}
	}
	m.rebuild(ctx, tasks, needed)
	m.fallBack(ctx, away)
}

// rebuild loads the tasks, in the background if the caller needs none of them.
func (m *manyFetch[T]) rebuild(ctx context.Context, tasks []*task, needed map[*lookup[T]]*task) {
	if len(tasks) == 0 {
		return
	}
	client, j := m.cache.client, m.cache.batchJob(m.load, tasks)
	if len(needed) == 0 {
		client.refresh(ctx, j)
		return
	}
	until := m.until
	for l := range needed {
		if !l.spare {
			until = time.Time{}
		}
	}
	err := await(ctx, client.rebuild(ctx, j), until)
	for l, t := range needed {
		switch {
		case err != nil:
			l.interrupted(err)
		case t.grant == nil:
			l.loaded(t, SourcePass)
		default:
			l.loaded(t, SourceRebuilt)
		}
	}
}

func (m *manyFetch[T]) fallBack(ctx context.Context, lookups []*lookup[T]) {
	if len(lookups) == 0 {
		return
	}
	tasks := make([]*task, len(lookups))
	for i, l := range lookups {
		tasks[i] = l.task(nil)
	}
	err := m.cache.client.runFallback(ctx, m.cache.batchJob(m.load, tasks), m.until)
	for i, l := range lookups {
		if err != nil {
			l.interrupted(err)
		} else {
			l.loaded(tasks[i], SourceFallback)
		}
	}
}

// acquireAll answers one caller's queries, any number of them. If the caller
// goes first, their grants are given up when they come.
func (c *Client) acquireAll(ctx context.Context, queries []*query, until time.Time) error {
	for _, q := range queries {
		q.refs.Store(2)
	}
	answered, detached := make(chan struct{}), context.WithoutCancel(ctx)
	if !c.spawn(func() {
		defer close(answered)
		for part := range slices.Chunk(queries, maxBatchItems) {
			c.acquire(detached, part, until, false)
		}
		for i, q := range queries {
			if status.Code(q.err) == codes.OutOfRange {
				c.acquire(detached, queries[i:i+1], time.Time{}, false)
				q.retried = true
			}
			c.answer(q)
		}
	}) {
		return ErrClosed
	}
	err := await(ctx, answered, time.Time{})
	if err != nil {
		for _, q := range queries {
			c.leave(q)
		}
	}
	return err
}
