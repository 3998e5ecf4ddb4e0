package corral

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// maxScan is how long a server may take to invalidate a whole namespace.
const maxScan = time.Hour

// Invalidation names what is out of date.
type Invalidation struct {
	// Keys and Tags may be of any number.
	Keys, Tags []string
	// All covers the whole namespace, in time proportional to the store's size.
	All bool
	// Soft turns fresh values into stale ones, which are served while they are
	// rebuilt. Without it nothing is left to serve, not even on error.
	Soft bool
	// Settle is for an origin that is read through lagging replicas: a value whose
	// rebuild starts within this time is fresh only until it ends. At most an
	// hour, and not with All.
	Settle time.Duration
}

// stored checks the invalidation, and returns a copy with the names that the server knows.
func (i Invalidation) stored() (Invalidation, error) {
	var keysErr, tagsErr error
	i.Keys, keysErr = storedNames(i.Keys, errEmptyKey)
	i.Tags, tagsErr = storedNames(i.Tags, errEmptyTag)
	return i, errors.Join(keysErr, tagsErr, checkRange("Settle", i.Settle, 0, time.Hour))
}

// Invalidate outdates entries, rebuilds in flight included, and returns how
// many of the keys had a value. Call it after the change has been committed.
//
// Once it has returned nil, no later fetch gets an older value as fresh, except
// from another process's L1 in the moment that the event takes to get there.
// After an error it may have applied in part: repeat it.
func (c *Client) Invalidate(ctx context.Context, what Invalidation) (existed int, err error) {
	if what, err = what.stored(); err != nil {
		return 0, failed("invalidate", err)
	}
	keys, tags := what.Keys, what.Tags
	defer c.l1s.Drop(keys, tags, what.All)

	// An error that concerns only some keys does not keep the others from being invalidated.
	var first error
	for all := what.All; all || len(keys)+len(tags) > 0; all = false {
		req := &corralv1.InvalidateRequest{Namespace: c.opts.Namespace, All: all, Soft: what.Soft, SettleMs: protocol.Millis(what.Settle)}
		n := min(len(keys), protocol.MaxBatchItems)
		m := min(len(tags), protocol.MaxBatchItems-n)
		req.Keys, keys = keys[:n], keys[n:]
		req.Tags, tags = tags[:m], tags[m:]
		var wait time.Duration
		if all {
			wait = maxScan
		}
		resp, err := calls.Write(ctx, c.conn, wait, calls.Stub.Invalidate, req)
		if first = cmp.Or(first, err); err != nil && !fleet.OfKey(err) {
			break
		}
		existed += int(resp.GetExisted())
	}
	return existed, failed("invalidate", first)
}

// InvalidateKeys is a hard [Client.Invalidate] of keys.
func (c *Client) InvalidateKeys(ctx context.Context, keys ...string) error {
	_, err := c.Invalidate(ctx, Invalidation{Keys: keys})
	return err
}

// InvalidateTags is a hard [Client.Invalidate] of every value with one of the tags.
func (c *Client) InvalidateTags(ctx context.Context, tags ...string) error {
	_, err := c.Invalidate(ctx, Invalidation{Tags: tags})
	return err
}

// Invalidate is [Client.InvalidateKeys], for code that has only the cache.
func (c *Cache[T]) Invalidate(ctx context.Context, keys ...string) error {
	return c.client.InvalidateKeys(ctx, keys...)
}
