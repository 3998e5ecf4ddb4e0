package corral

import (
	"context"
	"fmt"
	"slices"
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
	if c.copies != nil && len(opts) == 0 && !scopeOf(ctx).makesParts() {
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
	if c.copies != nil && !options.requireFresh && !scopeOf(ctx).makesParts() {
		if held, now := c.fromL1(ctx, StoredKey(key), load, &options); held != nil {
			return held.at(now), held.err
		}
	}
	ctx, span := c.client.spans.start(ctx, "corral.Fetch", c.name, 1)
	// One allocation has the fetch, its want and the list of that want.
	all := new(struct {
		fetch   fetch[T]
		want    want[T]
		pending [1]*want[T]
	})
	f, w := &all.fetch, &all.want
	f.init(ctx, c, loader[T]{one: load}, options)
	if err := w.init(ctx, f, key); err != nil {
		w.fail(err)
	} else {
		f.run(ctx, append(all.pending[:0], w))
	}
	w.contribute()
	endSpan(span, w.result.Source, w.err)
	w.report()
	return w.result, w.err
}

// FetchMany is [Cache.Fetch] for many keys. The loader gets only the keys that
// this caller must rebuild, in one call that takes one pool slot. It is called
// again only for keys that pass to this caller while it waits for others.
//
// Keys that are not found are left out of the map. If some keys fail, the map
// holds the rest and the error wraps the first failure.
func (c *Cache[T]) FetchMany(ctx context.Context, keys []string, load BatchLoader[T], opts ...FetchOption) (map[string]T, error) {
	values := make(map[string]T, len(keys))
	return values, c.fetchMany(ctx, keys, load, opts, func(w *want[T]) { values[w.key] = w.result.Value })
}

// FetchManyResults is [Cache.FetchMany] that also tells where each value came
// from and how old it is.
func (c *Cache[T]) FetchManyResults(ctx context.Context, keys []string, load BatchLoader[T], opts ...FetchOption) (map[string]Result[T], error) {
	results := make(map[string]Result[T], len(keys))
	return results, c.fetchMany(ctx, keys, load, opts, func(w *want[T]) { results[w.key] = w.result })
}

// fetchMany calls found for each key that has a value.
func (c *Cache[T]) fetchMany(ctx context.Context, keys []string, load BatchLoader[T], opts []FetchOption, found func(*want[T])) (err error) {
	ctx, span := c.client.spans.start(ctx, "corral.FetchMany", c.name, len(keys))
	defer func() { endSpan(span, "", err) }()

	keys = slices.Clone(keys)
	slices.Sort(keys)
	keys = slices.Compact(keys)
	spare, _ := c.spareWants.Get().(*[]want[T])
	f, wants := new(fetch[T]), slices.Grow((*spare)[:0], len(keys))[:len(keys)]
	defer func() {
		clear(wants)
		*spare = wants
		c.spareWants.Put(spare)
	}()
	f.init(ctx, c, loader[T]{many: load}, collect(opts))
	pending := make([]*want[T], 0, len(keys))
	for i, key := range keys {
		w := &wants[i]
		if err := w.init(ctx, f, key); err != nil {
			return failed("fetch "+quote(key), err)
		}
		if !w.fromL1() {
			pending = append(pending, w)
		}
	}
	f.run(ctx, pending)

	failures := 0
	for i := range wants {
		w := &wants[i]
		w.contribute()
		w.report()
		switch {
		case w.err == nil:
			found(w)
		case w.result.Source == "":
			if failures++; failures == 1 {
				err = w.err
			}
		}
	}
	if err != nil {
		err = fmt.Errorf("%d of %d keys failed: %w", failures, len(keys), err)
	}
	return err
}
