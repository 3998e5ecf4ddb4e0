package leases

import (
	"cmp"
	"context"
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases/internal/record"
)

// Invalidate outdates keys, tags and the namespace, as asked, and tells every
// server before it returns.
func (c *Coordinator) Invalidate(ctx context.Context, namespace string, request *corralv1.InvalidateRequest) (*corralv1.InvalidateResponse, error) {
	n := newNews(namespace)
	n.event.Keys = slices.Compact(slices.Sorted(slices.Values(request.Keys)))
	n.event.Tags = slices.Compact(slices.Sorted(slices.Values(request.Tags)))
	n.event.All = request.All
	if request.All || len(request.Tags) > 0 {
		n.event.By, n.event.BeganAt = c.identify(ctx), c.now()
	}

	existed, err := c.invalidateKeys(ctx, namespace, n.event.Keys, request, true)
	// A key whose shard is away must not keep the tags' values fresh.
	if unlessShardAway(err) == nil && len(request.Tags) > 0 {
		err = cmp.Or(c.invalidateTags(ctx, namespace, n.event.Tags, request), err)
	}
	if err == nil && request.All {
		// Fencing rule 7. A record made during the scan has no lease from before it.
		err = c.store.Scan(ctx, namespace, func(keys []string) error {
			_, err := c.invalidateKeys(ctx, namespace, keys, request, false)
			return err
		})
	}
	if err != nil {
		c.announceLater(ctx, n)
		return nil, err
	}
	if err := c.announce(ctx, n); err != nil {
		return nil, err
	}
	return &corralv1.InvalidateResponse{Existed: existed}, nil
}

// InvalidateEach is Invalidate for a request's keys alone, with an error or nil
// for each, so that a shard that is away fails only its own.
func (c *Coordinator) InvalidateEach(ctx context.Context, namespace string, request *corralv1.InvalidateRequest) []Result[struct{}] {
	n := newNews(namespace)
	n.event.Keys = slices.Compact(slices.Sorted(slices.Values(request.Keys)))
	results := make([]Result[struct{}], len(request.Keys))
	updates, _ := c.fence(ctx, namespace, request.Keys, request, false)
	for i, u := range updates {
		results[i].Err = u.err
	}
	return announceFor(ctx, c, n, results)
}

// invalidateKeys returns how many had a servable value, which is exact only if count is set.
func (c *Coordinator) invalidateKeys(ctx context.Context, namespace string, keys []string, request *corralv1.InvalidateRequest, count bool) (existed uint32, err error) {
	updates, had := c.fence(ctx, namespace, keys, request, count)
	for i, u := range updates {
		if u.err != nil {
			return 0, u.err
		}
		if had[i] {
			existed++
		}
	}
	return existed, nil
}

// fence applies fencing rule 2 to each key.
func (c *Coordinator) fence(ctx context.Context, namespace string, keys []string, request *corralv1.InvalidateRequest, count bool) (updates []*update, had []bool) {
	by := c.identify(ctx)
	had = make([]bool, len(keys))
	updates = make([]*update, len(keys))
	for i, key := range keys {
		updates[i] = &update{key: key, needs: needs{judges: count, durable: true, urgent: true}, rule: func(r *record.Record, m record.Moment) bool {
			had[i] = r.Invalidate(request, by, m)
			// Even with no record: the replicas may still have one.
			return true
		}}
	}
	c.update(ctx, namespace, updates...)
	return updates, had
}

func (c *Coordinator) invalidateTags(ctx context.Context, namespace string, tags []string, request *corralv1.InvalidateRequest) error {
	invalidation := store.TagInvalidation{Tags: tags, Soft: request.Soft, Now: c.now(), Keep: rebuildKeep}
	if request.SettleMs > 0 {
		invalidation.SettleUntil = invalidation.Now + int64(request.SettleMs)
	}
	return c.store.InvalidateTags(context.WithoutCancel(ctx), namespace, invalidation)
}
