package corral

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
)

// Fetch returns the key's value. If it is missing, one caller in the whole
// fleet runs its loader while the others wait. If it is stale, it is returned
// at once and one caller's loader runs in the background. If Corral is away,
// the loader runs without it.
//
// The error is the loader's own, [ErrNotFound], a [*BusyError], a
// [*FailingError], a [*PanicError], the context's, or says what is wrong with
// the call.
func (c *Cache[T]) Fetch(ctx context.Context, key string, load Loader[T], opts ...FetchOption) (T, error) {
	if c.copies != nil && len(opts) == 0 {
		if held, _ := c.fromL1(ctx, key, load, &fetchOptions{}); held != nil {
			return held.result.Value, held.err
		}
	}
	result, err := c.FetchResult(ctx, key, load, opts...)
	return result.Value, err
}

// FetchResult is [Cache.Fetch] that also tells where the value came from and
// how old it is. With [ErrNotFound], the result describes that answer.
func (c *Cache[T]) FetchResult(ctx context.Context, key string, load Loader[T], opts ...FetchOption) (Result[T], error) {
	options := collect(opts)
	if c.copies != nil && !options.requireFresh {
		if held, now := c.fromL1(ctx, StoredKey(key), load, &options); held != nil {
			return held.at(now), held.err
		}
	}
	ctx, span := c.client.startSpan(ctx, "corral.Fetch", c.name, 1)
	l := new(lookup[T])
	if err := l.init(ctx, c, key, options, time.Now()); err != nil {
		l.fail(err)
	} else {
		l.fetch(ctx, load)
	}
	endSpan(span, l.result.Source, l.err)
	l.report()
	return l.result, l.err
}

func (l *lookup[T]) fetch(ctx context.Context, load Loader[T]) {
	client := l.cache.client
	for next := stepAsk; next != stepDone; {
		waiting := next == stepWait
		q, err := l.ask(ctx, waiting)
		switch {
		case err == nil:
		case waiting && q != nil && q.cutShort(l.waitEnd(ctx)):
			next = stepAsk
			continue
		case fleet.Away(err):
			l.fallBack(ctx, load, err)
			return
		default:
			l.interrupted(err)
			return
		}

		// A wait that another caller opened may have ended before this one's time.
		switch next = l.consider(q, waiting && !q.retried && !q.until.Before(l.waitEnd(ctx))); next {
		case stepRefresh:
			if q.grant.claim() {
				client.refresh(ctx, l.cache.job(load, l.task(q.grant)))
			}
			return
		case stepRebuild:
			next = l.rebuild(ctx, load, q.grant)
		case stepPass:
			t := l.task(nil)
			client.run(ctx, l.cache.job(load, t))
			l.loaded(t, SourcePass)
			return
		case stepDone, stepAsk, stepWait:
		}
	}
}

func (l *lookup[T]) ask(ctx context.Context, waiting bool) (*query, error) {
	client := l.cache.client
	l.markL1()
	if waiting {
		return client.waits.ask(ctx, l.question, l.waitEnd(ctx))
	}
	q, err := client.reads.ask(ctx, l.question)
	if err != nil && status.Code(err) == codes.OutOfRange {
		// The batch's reply was full.
		q = &query{question: l.question}
		if err = client.acquireAll(ctx, []*query{q}, time.Time{}); err == nil {
			err = q.err
		}
	}
	return q, err
}

func (l *lookup[T]) waitEnd(ctx context.Context) time.Time {
	return l.cache.client.waitEnd(ctx, &l.opts, l.start)
}

// rebuild runs the loader, or waits for the caller that claimed the grant
// first. The lease was granted after both arrived, so both may have its result.
// A failure is the claimant's alone: the others ask again, and one takes over.
func (l *lookup[T]) rebuild(ctx context.Context, load Loader[T], g *grant) step {
	if !g.claim() {
		if err := await(ctx, g.ended, l.waitEnd(ctx)); err != nil {
			l.interrupted(err)
		} else if !l.adopt(g.entry, SourceHit) {
			return stepWait
		}
		return stepDone
	}

	t := l.task(g)
	var until time.Time
	if l.spare {
		until = l.waitEnd(ctx)
	}
	if err := await(ctx, l.cache.client.rebuild(ctx, l.cache.job(load, t)), until); err != nil {
		l.interrupted(err)
	} else {
		l.loaded(t, SourceRebuilt)
	}
	return stepDone
}
