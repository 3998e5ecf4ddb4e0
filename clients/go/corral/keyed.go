package corral

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// BatchLoaderBy is a [BatchLoader] that works with ids of the program's own type.
type BatchLoaderBy[K comparable, T any] func(ctx context.Context, items ItemsBy[K]) (map[K]T, error)

// ItemsBy holds the [Item] of each id to load.
type ItemsBy[K comparable] map[K]*Item

// IDs returns the ids to load, in the order of their keys.
func (items ItemsBy[K]) IDs() []K {
	return slices.SortedFunc(maps.Keys(items), func(a, b K) int { return strings.Compare(items[a].key, items[b].key) })
}

// FetchManyBy is [Cache.FetchMany] for ids of any type. key gives each id's key, and
// must not give two ids the same.
func FetchManyBy[K comparable, T any](
	ctx context.Context, cache *Cache[T], ids []K, key func(K) string, load BatchLoaderBy[K, T], opts ...FetchOption,
) (map[K]T, error) {
	return byID(ids, key, load, func(keys []string, load BatchLoader[T]) (map[string]T, error) {
		return cache.FetchMany(ctx, keys, load, opts...)
	})
}

// FetchManyResultsBy is [Cache.FetchManyResults] for ids of any type, like [FetchManyBy].
func FetchManyResultsBy[K comparable, T any](
	ctx context.Context, cache *Cache[T], ids []K, key func(K) string, load BatchLoaderBy[K, T], opts ...FetchOption,
) (map[K]Result[T], error) {
	return byID(ids, key, load, func(keys []string, load BatchLoader[T]) (map[string]Result[T], error) {
		return cache.FetchManyResults(ctx, keys, load, opts...)
	})
}

// byID gives run the keys of the ids and a loader for them, and returns its results by id.
func byID[K comparable, T, R any](
	ids []K, key func(K) string, load BatchLoaderBy[K, T], run func([]string, BatchLoader[T]) (map[string]R, error),
) (map[K]R, error) {
	idOf, results := make(map[string]K, len(ids)), make(map[K]R, len(ids))
	for _, id := range ids {
		k := key(id)
		if other, taken := idOf[k]; taken && other != id {
			return results, fmt.Errorf("corral: two ids have the key %s", quote(k))
		}
		idOf[k] = id
	}
	byKey, err := run(slices.Collect(maps.Keys(idOf)), func(ctx context.Context, items Items) (map[string]T, error) {
		typed, values := make(ItemsBy[K], len(items)), make(map[string]T, len(items))
		for k, item := range items {
			typed[idOf[k]] = item
		}
		loaded, err := load(ctx, typed)
		for k := range items {
			if value, found := loaded[idOf[k]]; found {
				values[k] = value
			}
		}
		return values, err
	})
	for k, result := range byKey {
		results[idOf[k]] = result
	}
	return results, err
}
