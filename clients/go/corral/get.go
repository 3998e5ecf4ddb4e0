package corral

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Get reads the key's entry, fresh or stale. It never waits,
// loads or uses L1. The error is [ErrMiss] if nothing is cached, and
// [ErrNotFound] if a not-found is. Inside a [Loader] the entry is a part, and
// one that has been invalidated is a miss.
func (c *Cache[T]) Get(ctx context.Context, key string) (Result[T], error) {
	var result Result[T]
	var err error
	g := c.newGet(ctx)
	if len(g.directly(ctx, []string{key}, func(_ string, hit Result[T], absent error) { result, err = hit, absent })) == 0 {
		return result, err
	}
	entry, err := c.getEntry(ctx, key)
	found := entry != nil && g.use.Suits(entry)
	if err == nil && found {
		err = g.take(entry, &result)
	}
	switch {
	case err != nil:
		return result, failed("get "+quote(key), err)
	case !found:
		return result, ErrMiss
	}
	return result, g.presence(entry)
}

// A get is one use of Get or GetMany.
type get[T any] struct {
	*Cache[T]
	scope *scope
	use   protocol.Use
	asked l1.Instant
}

func (c *Cache[T]) newGet(ctx context.Context) get[T] {
	g := get[T]{Cache: c, scope: scopeOf(ctx)}
	if g.use = g.scope.use(c.client); g.use != protocol.Whole {
		g.asked = l1.Now()
	}
	return g
}

// take decodes an entry that suits the get's use, and notes it if it is a part.
func (g get[T]) take(entry *corralv1.Entry, result *Result[T]) error {
	_, err := g.decode(entry, false, result)
	if err == nil && g.use != protocol.Whole {
		g.scope.add(g.client, protocol.Part{Tags: entry.GetTags(), Ends: endsOf(entry, g.asked)})
	}
	return err
}

func (g get[T]) presence(entry *corralv1.Entry) error {
	if g.use == protocol.Whole {
		return presence(entry)
	}
	return ofPart(presence(entry))
}

func (c *Cache[T]) getEntry(ctx context.Context, key string) (*corralv1.Entry, error) {
	stored, err := c.storedKey(key)
	if err != nil {
		return nil, err
	}
	resp, err := calls.Read(ctx, c.client.conn, calls.Stub.GetStale, &corralv1.GetStaleRequest{Namespace: c.client.opts.Namespace, Key: stored})
	return resp.GetEntry(), err
}

// GetMany is [Cache.Get] for many keys. Misses and not-founds are left out of the map.
// After an error that concerns only some keys, the map has the others.
func (c *Cache[T]) GetMany(ctx context.Context, keys []string) (map[string]Result[T], error) {
	results := make(map[string]Result[T], len(keys))
	g := c.newGet(ctx)
	keys = g.directly(ctx, keys, func(key string, hit Result[T], absent error) {
		if absent == nil {
			results[key] = hit
		}
	})
	var first error
	for part := range slices.Chunk(keys, protocol.MaxBatchItems) {
		items, err := c.getBatch(ctx, part)
		if err != nil {
			return results, failed("get", err)
		}
		for i, item := range items {
			if err := g.item(ctx, part[i], item, results); err != nil {
				if first = cmp.Or(first, failed("get "+quote(part[i]), err)); !fleet.OfKey(err) {
					return results, first
				}
			}
		}
	}
	return results, first
}

func (c *Cache[T]) getBatch(ctx context.Context, keys []string) (items []*corralv1.BatchGetStaleResult, err error) {
	req := &corralv1.BatchGetStaleRequest{Namespace: c.client.opts.Namespace}
	for _, key := range keys {
		stored, err := c.storedKey(key)
		if err != nil {
			return nil, err
		}
		req.Requests = append(req.Requests, &corralv1.GetStaleRequest{Key: stored})
	}
	err = c.client.conn.Read(ctx, func(ctx context.Context, server *fleet.Server) error {
		resp, err := calls.StubOf(server).BatchGetStale(ctx, req)
		if err != nil {
			return err
		}
		items = resp.GetResults()
		return calls.CheckReads(server, items, len(keys))
	})
	return items, err
}

// item adds a key's entry to results. It asks again for one that the batch had no
// room for, or that its server turned away.
func (g get[T]) item(ctx context.Context, key string, item *corralv1.BatchGetStaleResult, results map[string]Result[T]) error {
	entry, err := item.GetResponse().GetEntry(), fleet.ItemError(item.GetError())
	if status.Code(err) == codes.OutOfRange || fleet.OfServer(err) {
		entry, err = g.getEntry(ctx, key)
	}
	if err != nil || entry == nil || !g.use.Suits(entry) {
		return err
	}
	var result Result[T]
	if err = g.take(entry, &result); err == nil && !entry.GetNotFound() {
		results[key] = result
	}
	return err
}
