package corral

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Loaded is what a cache would make of a loader's result for one key.
type Loaded[T any] struct {
	// Value is zero with NotFound.
	Value    T
	NotFound bool
	// Tags are sorted, and include those of the value's parts.
	Tags []string
	// Stored says that it would be sent to a server. If not, the lifetimes are zero.
	Stored bool
	// These are its lifetimes before jitter.
	TTL, Stale, StaleIfError time.Duration
}

// RunLoader runs a loader in this goroutine, with no client or server, for a unit test.
// The policy and options are those of its cache, and [WithStrictCodec] is always on.
// The error is the loader's, or says why its result could not be stored.
func RunLoader[T any](ctx context.Context, policy Policy, key string, load Loader[T], opts ...CacheOption) (Loaded[T], error) {
	loaded, err := loader[T]{one: load}.runAlone(ctx, policy, []string{key}, opts)
	return loaded[key], err
}

// RunBatchLoader is [RunLoader] for a [BatchLoader]. The map has the keys that are not found too.
func RunBatchLoader[T any](ctx context.Context, policy Policy, keys []string, load BatchLoader[T], opts ...CacheOption) (map[string]Loaded[T], error) {
	return loader[T]{many: load}.runAlone(ctx, policy, keys, opts)
}

// RunBatchLoaderBy is [RunBatchLoader] for the arguments of [FetchManyBy].
func RunBatchLoaderBy[K comparable, T any](
	ctx context.Context, policy Policy, ids []K, key func(K) string, load BatchLoaderBy[K, T], opts ...CacheOption,
) (map[K]Loaded[T], error) {
	return byID(ids, key, load, func(keys []string, load BatchLoader[T]) (map[string]Loaded[T], error) {
		return RunBatchLoader(ctx, policy, keys, load, opts...)
	})
}

func (l loader[T]) runAlone(ctx context.Context, policy Policy, keys []string, opts []CacheOption) (map[string]Loaded[T], error) {
	c := newCache[T](policy, slices.Concat(opts, []CacheOption{WithStrictCodec()}))
	if len(keys) == 0 {
		return map[string]Loaded[T]{}, nil
	}
	var tasks []*task
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		stored, err := c.storedKey(key)
		if err != nil {
			return nil, failed("load "+quote(key), err)
		}
		tasks = append(tasks, &task{key: stored, item: Item{key: key}})
	}
	j := l.job(c, tasks)
	ctx, f := j.open(ctx, nil)
	defer f.end()
	err := j.load(ctx, f)
	loaded := make(map[string]Loaded[T], len(tasks))
	for _, t := range tasks {
		if err = cmp.Or(err, t.err); t.entry != nil && t.err == nil {
			loaded[t.item.key] = loadedOf[T](t)
		}
	}
	return loaded, err
}

func loadedOf[T any](t *task) Loaded[T] {
	l := Loaded[T]{NotFound: t.entry.GetNotFound(), Tags: slices.Sorted(slices.Values(t.entry.GetTags())), Stored: t.policy != nil}
	if l.Value, _ = t.value.(T); l.Stored {
		t.heritage.Limit(&corralv1.FillRequest{Policy: t.policy}, l1.Now())
		l.TTL, l.Stale = protocol.Duration(t.policy.GetTtlMs()), protocol.Duration(t.policy.GetStaleMs())
		l.StaleIfError = protocol.Duration(t.policy.GetStaleIfErrorMs())
	}
	return l
}
