package leases

import (
	"context"
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases/internal/record"
)

// Inspect describes a key's record. It changes nothing, and loads no value.
// If a tag's invalidation ended the value, markedAt is as in Why.
func (c *Coordinator) Inspect(ctx context.Context, namespace, key string) (response *corralv1.InspectResponse, markedAt int64, err error) {
	snap := &c.load(ctx, namespace, []string{key}, store.MetaOnly)[0]
	if snap.err == nil && len(snap.Value.GetTags()) > 0 {
		snap.ledger, snap.err = c.ledger(ctx, namespace, slices.Clone(snap.Value.Tags), 0)
	}
	if snap.err != nil {
		return nil, 0, snap.err
	}
	now := c.now()
	response = snap.Inspect(record.Moment{Now: now, Ledger: snap.ledger})

	c.watches.mu.Lock()
	defer c.watches.mu.Unlock()
	if w := c.watches.byKey[name{namespace, key}]; w != nil {
		response.Waiters = uint32(len(w.waiters))
	}
	return response, record.MarkedAt(response.Ending, now), nil
}

// LiveLeases returns each key's live lease, or nil.
func (c *Coordinator) LiveLeases(ctx context.Context, namespace string, keys []string) []Result[*corralv1.LeaseInfo] {
	results := make([]Result[*corralv1.LeaseInfo], len(keys))
	for i, snap := range c.load(ctx, namespace, keys, store.MetaOnly) {
		if results[i].Err = snap.err; snap.err == nil {
			results[i].Response = snap.LiveLease(c.now())
		}
	}
	return results
}
