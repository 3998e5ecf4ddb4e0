package corral

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	// maxRejects bounds a contest with another program that writes what this one
	// cannot read. After it, the caller loads without a lease.
	maxRejects        = 3
	defaultRetryAfter = 100 * time.Millisecond
)

// A lookup is the progress of one caller towards one key's value. Fetch and
// FetchMany differ in how they ask, and agree here on what an answer means.
type lookup[T any] struct {
	question
	cache   *Cache[T]
	userKey string
	opts    fetchOptions
	start   time.Time
	// mark and asked were taken before the request that is being answered, for L1.
	mark  l1.Mark
	asked l1.Instant

	result Result[T]
	err    error
	// spare says that result and err hold an entry to serve if nothing better comes.
	spare      bool
	rejects    int
	retryAfter time.Duration
}

// A step is what a lookup needs next.
type step int

const (
	stepDone    step = iota // result and err are final
	stepRefresh             // they are final, and the lease is for a refresh
	stepRebuild             // there is a lease and nothing to serve
	stepPass                // load without a lease
	stepAsk                 // ask again, with the changed question
	stepWait                // wait for another caller
)

func (l *lookup[T]) init(ctx context.Context, c *Cache[T], key string, opts fetchOptions, start time.Time) (err error) {
	l.cache, l.userKey, l.opts, l.start = c, key, opts, start
	if l.key, err = c.storedKey(key); err != nil {
		return err
	}
	if err := validateFetch[T](&l.opts); err != nil {
		return err
	}
	nested, recursive := c.client.nesting(ctx, l.key)
	if recursive {
		return ErrRecursion
	}
	// A nested load takes no slot: the load around it may hold the last one.
	if !nested {
		l.pool = c.poolOf(key, &l.opts)
	}
	l.beta, l.requireFresh = c.policy.beta(), opts.requireFresh
	if opts.force {
		l.minFresh = 2 * Forever // more than any entry has left
	}
	return ctx.Err()
}

func (c *Cache[T]) poolOf(key string, opts *fetchOptions) Pool {
	switch {
	case opts.hasPool:
		return opts.pool
	case c.pool != nil:
		return *c.pool
	}
	return c.client.opts.poolOf(key)
}

// consider takes in an answer. waited says that the server has waited as long
// as it will.
func (l *lookup[T]) consider(q *query, waited bool) step {
	resp, entry := q.resp, q.resp.GetEntry()
	forcing := l.opts.force && l.minFresh > 0
	l.minFresh, l.spare, l.retryAfter = 0, false, duration(resp.GetRetryAfterMs())
	l.waitToken = cmp.Or(l.waitToken, resp.GetWaitToken())

	if entry != nil && !forcing {
		if size, err := l.cache.decode(entry, q.callers > 1, &l.result); err != nil {
			l.cache.client.opts.Logger.Warn("corral: rebuilding an entry that does not decode", "cache", l.cache.name, "key", l.key, "error", err)
			l.rejects++
		} else {
			l.err, l.spare = presence(entry), true
			l.keepCopy(entry, size)
		}
	}
	// A request that may not wait is offered the stale-if-error entry at once.
	servable := l.spare && entry.GetFreshness() != corralv1.Freshness_FRESHNESS_STALE_IF_ERROR

	switch outcome := resp.GetOutcome(); outcome {
	case corralv1.Outcome_OUTCOME_GRANTED:
		if servable {
			return stepRefresh
		}
		return stepRebuild
	case corralv1.Outcome_OUTCOME_HIT, corralv1.Outcome_OUTCOME_STALE:
		switch {
		case servable, l.spare && (waited || resp.GetFailure() != nil):
			return stepDone
		case l.spare:
			return stepWait
		case l.rejects > maxRejects || entry == nil:
			return stepPass
		}
		l.reject = entry.GetVersion()
		return stepAsk
	case corralv1.Outcome_OUTCOME_BUSY:
		if !waited {
			return stepWait
		}
		l.busy()
	case corralv1.Outcome_OUTCOME_FAILING:
		l.refuse(&FailingError{Key: l.userKey, RetryAfter: l.retryAfter, Cause: resp.GetFailure().GetMessage()})
	case corralv1.Outcome_OUTCOME_PASS:
		return stepPass
	default:
		l.fail(fmt.Errorf("unknown outcome %v", outcome))
	}
	return stepDone
}

// busy ends a lookup whose wait is over.
func (l *lookup[T]) busy() {
	l.refuse(&BusyError{Key: l.userKey, RetryAfter: cmp.Or(l.retryAfter, defaultRetryAfter)})
}

func (l *lookup[T]) refuse(err error) {
	switch {
	case l.spare:
	case l.opts.hasFallback:
		value, _ := l.opts.fallback.(T)
		l.result, l.err = Result[T]{Value: value, Source: SourceFallbackValue}, nil
	default:
		l.result, l.err = Result[T]{}, err
	}
}

// fail ends a lookup with an error of the client's own.
func (l *lookup[T]) fail(err error) {
	l.result, l.err = Result[T]{}, failed("fetch "+quote(l.userKey), err)
}

// interrupted ends a lookup with the error of await.
func (l *lookup[T]) interrupted(err error) {
	if err == errWaitOver { //nolint:errorlint // It is never wrapped.
		l.busy()
	} else {
		l.fail(err)
	}
}

// loaded ends a lookup with what its own loader gave.
func (l *lookup[T]) loaded(t *task, source Source) {
	if t.err != nil {
		l.loadFailed(t.err)
		return
	}
	value, _ := t.value.(T)
	l.result, l.err = Result[T]{Value: value}, presence(t.entry)
	l.result.describe(t.entry)
	l.result.Source = source
}

func (l *lookup[T]) loadFailed(err error) {
	if l.spare {
		l.cache.client.opts.Logger.Warn("corral: serving a stale value after a failed load", "cache", l.cache.name, "key", l.key, "error", err)
		return
	}
	l.result, l.err = Result[T]{}, err
}

// adopt ends a lookup with the result of another caller's loader, if it can.
func (l *lookup[T]) adopt(entry *corralv1.Entry, source Source) bool {
	var result Result[T]
	if entry == nil {
		return false
	}
	if _, err := l.cache.decode(entry, true, &result); err != nil {
		return false
	}
	l.result, l.err = result, presence(entry)
	l.result.Source = source
	return true
}

func (l *lookup[T]) task(g *grant) *task {
	return &task{key: l.key, item: Item{key: l.userKey}, grant: g}
}

func (l *lookup[T]) report() {
	if hooks := &l.cache.client.opts.Hooks; hooks.Fetch != nil {
		hooks.Fetch(FetchStats{Cache: l.cache.name, Source: l.result.Source, Duration: time.Since(l.start), Err: l.err})
	}
}
