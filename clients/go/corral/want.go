package corral

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/acquire"
	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/lease"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const defaultRetryAfter = 100 * time.Millisecond

// A want is one key within one fetch, with its progress.
type want[T any] struct {
	*fetch[T]
	// key is as the caller gave it. request has the stored key.
	key     string
	request acquire.Request
	next    need
	// answer is to the last request, and task is the last load's.
	answer *acquire.Answer
	task   *task
	// mark and asked were taken before the request that is being answered, for L1 and for a part.
	mark  l1.Mark
	asked l1.Instant

	result Result[T]
	err    error
	// spare says that result and err hold an entry to serve if nothing better comes.
	spare bool
	// ends and spoils are what they would pass on as a part. spoils says that a
	// value which is built from them must not be stored.
	ends   protocol.Ends
	spoils bool
	// direct says that they hold a direct hit.
	direct     bool
	rejected   int
	retryAfter time.Duration
}

// A need is what a want asks of the next round.
type need int

const (
	ask      need = iota // a request that is answered at once
	wait                 // a request that waits for another caller
	finished             // nothing: result and err are final
)

func (w *want[T]) init(ctx context.Context, f *fetch[T], key string) (err error) {
	w.fetch, w.key = f, key
	if w.request.Key, err = f.cache.storedKey(key); err != nil {
		return err
	}
	if err := validateFetch[T](&f.opts); err != nil {
		return err
	}
	client := f.cache.client
	if f.scope.loads(client, w.request.Key) {
		return ErrRecursion
	}
	// A nested load takes no slot: the load around it may hold the last one.
	if !f.scope.within(func(around *frame) bool { return around.client.home.namespace == client.home.namespace }) {
		pool := f.cache.poolOf(key, &f.opts)
		w.request.Pool, w.request.PoolLimit = pool.Name, pool.Limit
	}
	w.request.Beta, w.request.RequireFresh = f.cache.policy.beta(), f.opts.requireFresh
	if f.opts.force {
		w.request.MinFresh = 2 * Forever // more than any entry has left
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

// consider takes in the want's answer, and takes the step that follows unless that
// needs a loader.
func (w *want[T]) consider(call protocol.Call) protocol.Step {
	resp, rejected := w.answer.Response, w.rejected
	// The first entry that a forced refresh sees is the one that it must replace.
	replacing := w.opts.force && w.request.MinFresh > 0
	w.request.MinFresh, w.request.WaitToken = 0, cmp.Or(w.request.WaitToken, resp.GetWaitToken())
	w.retryAfter = protocol.Duration(resp.GetRetryAfterMs())
	// A part that has a spare asks for nothing but a fresh entry, and is not offered the spare again.
	kept := w.spare && w.request.RequireFresh && resp.GetEntry() == nil
	usable := resp.GetEntry() != nil && !replacing && w.decode(resp.GetEntry())
	w.spare = usable || kept
	w.request.RequireFresh = w.request.RequireFresh || usable && !w.use.Suits(resp.GetEntry())

	step := protocol.Next(resp, call, usable, rejected)
	switch step {
	case protocol.Reject:
		w.request.Reject, w.next = resp.GetEntry().GetVersion(), ask
	case protocol.Wait:
		w.next = wait
	case protocol.Busy:
		w.busy()
	case protocol.Failing:
		w.refuse(&FailingError{Key: w.key, RetryAfter: w.retryAfter, Cause: resp.GetFailure().GetMessage()})
	case protocol.Unknown:
		w.fail(fmt.Errorf("unknown outcome %v", resp.GetOutcome()))
	case protocol.Serve, protocol.ServeAndRefresh, protocol.Rebuild, protocol.Pass:
	}
	return step
}

// decode sets result and err from the answer's entry, if it can.
func (w *want[T]) decode(entry *corralv1.Entry) bool {
	size, err := w.cache.decode(entry, w.answer.Shared(), &w.result)
	if err != nil {
		w.cache.client.opts.Logger.Warn("corral: rebuilding an entry that does not decode", "cache", w.cache.name, "key", w.request.Key, "error", err)
		w.rejected++
		return false
	}
	w.err, w.ends, w.spoils = presence(entry), endsOf(entry, w.asked), protocol.Spoils(entry)
	w.keepCopy(entry, size)
	return true
}

// follow waits for the caller that claimed the answer's lease. The lease was granted
// after both arrived, so both may have its result. A failure is the claimant's
// alone: the others ask again, and one takes over. A loader waits on the server
// instead, which could not see a cycle that passed through this process.
func (w *want[T]) follow(ctx context.Context) {
	if w.scope != nil {
		w.next = wait
		return
	}
	claimed := w.answer.Lease
	if err := life.Await(ctx, claimed.Ended(), w.until); err != nil {
		w.interrupted(err)
	} else if !w.share(claimed.Shared(), SourceHit) {
		w.next = wait
	}
}

// busy ends a want whose wait is over.
func (w *want[T]) busy() {
	w.refuse(&BusyError{Key: w.key, RetryAfter: cmp.Or(w.retryAfter, defaultRetryAfter)})
}

// refuse ends a want with its spare entry, its fallback value, or else err.
func (w *want[T]) refuse(err error) {
	switch {
	case w.spare:
	case w.opts.hasFallback:
		value, _ := w.opts.fallback.(T)
		w.result, w.err = Result[T]{Value: value, Source: SourceFallbackValue}, nil
	default:
		w.result, w.err = Result[T]{}, err
	}
}

// fail ends a want with an error of the client's own.
func (w *want[T]) fail(err error) {
	w.result, w.err = Result[T]{}, failed("fetch "+quote(w.key), err)
}

// interrupted ends a want with the error of a request or of a wait.
func (w *want[T]) interrupted(err error) {
	if errors.Is(err, life.ErrWaitOver) {
		w.busy()
	} else {
		w.fail(err)
	}
}

// loaded ends a want with what its own loader gave.
func (w *want[T]) loaded(source Source) {
	t := w.task
	if t.err != nil {
		if w.loadFailed(t.err); w.result.Source == "" {
			w.contributeFailure()
		}
		return
	}
	value, _ := t.value.(T)
	w.result, w.err = Result[T]{Value: value}, presence(t.entry)
	w.result.describe(t.entry)
	if w.result.Source, w.spoils = source, t.heritage.Spoiled; w.spoils {
		w.result.Source = SourceStale
	}
	if w.ends = t.ends; source == SourcePass {
		w.ends.Provisional = min(w.ends.Provisional, protocol.EndOf(w.answer.Response.ProvisionalMs, w.asked))
	}
}

// dropUnreplaced invalidates a key whose forced refresh was refused, since it would go on
// serving the old value as fresh.
func (w *want[T]) dropUnreplaced(ctx context.Context) {
	if w.opts.force && w.task.refused {
		if err := w.cache.client.InvalidateKeys(ctx, w.key); err != nil {
			w.result, w.err = Result[T]{}, err
		}
	}
}

func (w *want[T]) loadFailed(err error) {
	if w.spare && !isMissingPart(err) {
		w.cache.client.opts.Logger.Warn("corral: serving a stale value after a failed load", "cache", w.cache.name, "key", w.request.Key, "error", err)
		return
	}
	w.result, w.err = Result[T]{}, err
}

// share ends a want with the result of another caller's loader, if it can.
func (w *want[T]) share(entry *corralv1.Entry, source Source) bool {
	var result Result[T]
	if entry == nil {
		return false
	}
	if _, err := w.cache.decode(entry, true, &result); err != nil {
		return false
	}
	w.result, w.err = result, presence(entry)
	w.result.Source = source
	return true
}

func (w *want[T]) newTask(under *lease.Lease) *task {
	w.task = &task{key: w.request.Key, item: Item{key: w.key}, lease: under}
	return w.task
}

func (w *want[T]) report() {
	if hooks := &w.cache.client.opts.Hooks; hooks.Fetch != nil {
		hooks.Fetch(FetchStats{Cache: w.cache.name, Source: w.result.Source, Direct: w.direct, Duration: time.Since(w.start), Err: w.err})
	}
}
