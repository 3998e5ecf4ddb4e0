package corral

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// errRetryRefused is not a plain refusal: the version may have changed because the first
// attempt was stored, and its key has had too many writes since to remember that.
var errRetryRefused = status.Error(codes.Aborted, "an attempt got no answer, and its retry found another version")

// PutOption changes one write.
type PutOption func(*putOptions)

type putOptions struct {
	policy Policy
	tags   []string
}

// Tagged stores the value with tags.
func Tagged(tags ...string) PutOption {
	return func(o *putOptions) { o.tags = append(o.tags, tags...) }
}

// UsePolicy stores the value under policy instead of the cache's.
func UsePolicy(policy Policy) PutOption { return func(o *putOptions) { o.policy = policy } }

// Put stores a value, and outdates rebuilds in flight. It is for a value that
// the caller has just written to the origin. One that it has only read may be
// older than an invalidation: use [Cache.Fetch] for that. A value that is refused,
// as too large or because the store is full, still removes the old one.
func (c *Cache[T]) Put(ctx context.Context, key string, value T, opts ...PutOption) error {
	req, err := c.putRequest(key, value, opts)
	if err == nil {
		defer c.client.l1s.Drop([]string{req.GetKey()}, nil, false)
		_, err = calls.Write(ctx, c.client.conn, 0, calls.Stub.Put, req)
		err = failed("put "+quote(key), err)
	}
	if refusedValue(err) {
		return errors.Join(err, c.client.InvalidateKeys(ctx, key))
	}
	return err
}

// refusedValue reports whether a write failed because of what it carried, so that an
// invalidation of its key can still succeed.
func refusedValue(err error) bool {
	code := status.Code(err)
	return errors.Is(err, ErrTooLarge) || code == codes.InvalidArgument || code == codes.ResourceExhausted && !fleet.OfServer(err)
}

// PutIfVersion is [Cache.Put] if the entry still has this [Result.Version] and
// has not been invalidated. Version 0 stores only if nothing is cached. The error is
// [ErrInDoubt] if an answer was lost and the value may have been stored.
func (c *Cache[T]) PutIfVersion(ctx context.Context, key string, value T, version uint64, opts ...PutOption) (stored bool, err error) {
	req, err := c.putRequest(key, value, opts)
	if err != nil {
		return false, err
	}
	req.IfVersion = &version
	defer c.client.l1s.Drop([]string{req.GetKey()}, nil, false)
	var resp *corralv1.PutResponse
	err = c.client.conn.WriteOnce(ctx, func(ctx context.Context, stub calls.Stub, retry bool) (err error) {
		if resp, err = stub.Put(ctx, req); err == nil && retry && !resp.GetStored() {
			return errRetryRefused
		}
		return err
	})
	return resp.GetStored(), failedOnce("put "+quote(key), err)
}

// PutMany is [Cache.Put] for many keys. It is not atomic: after an error, some
// may have been stored.
func (c *Cache[T]) PutMany(ctx context.Context, values map[string]T, opts ...PutOption) error {
	keys := slices.Sorted(maps.Keys(values))
	failures := c.putAll(ctx, keys, values, opts)
	var unstored []string
	for i, err := range failures {
		if err != nil {
			unstored = append(unstored, keys[i])
		}
	}
	first := cmp.Or(failures...)
	if slices.ContainsFunc(failures, refusedValue) {
		return errors.Join(first, c.client.InvalidateKeys(ctx, unstored...))
	}
	return first
}

// putAll returns why each key was not stored. An error that concerns more than its own
// key ends the work, and stands for the keys that are left.
func (c *Cache[T]) putAll(ctx context.Context, keys []string, values map[string]T, opts []PutOption) []error {
	failures := make([]error, len(keys))
	failFrom := func(start int, err error) []error {
		return append(failures[:start], slices.Repeat([]error{err}, len(keys)-start)...)
	}
	requests, stored := make([]*corralv1.PutRequest, len(keys)), make([]string, len(keys))
	for i, key := range keys {
		var err error
		if requests[i], err = c.putRequest(key, values[key], opts); err != nil {
			return failFrom(0, err)
		}
		stored[i] = requests[i].GetKey()
	}
	defer c.client.l1s.Drop(stored, nil, false)
	for offset, part := range calls.Batches(requests) {
		resp, err := calls.Write(ctx, c.client.conn, 0, calls.Stub.BatchPut, &corralv1.BatchPutRequest{Namespace: c.client.opts.Namespace, Requests: part})
		if err == nil {
			err = calls.CheckResults(len(resp.GetResults()), len(part))
		}
		if err != nil {
			return failFrom(offset, failed("put", err))
		}
		var wider error
		for i, result := range resp.GetResults() {
			err := failed("put "+quote(keys[offset+i]), fleet.ItemError(result.GetError()))
			if failures[offset+i] = err; !fleet.OfKey(err) {
				wider = cmp.Or(wider, err)
			}
		}
		if wider != nil {
			return failFrom(offset+len(part), wider)
		}
	}
	return failures
}

func (c *Cache[T]) putRequest(key string, value T, opts []PutOption) (_ *corralv1.PutRequest, err error) {
	defer func() {
		if err != nil {
			err = failed("put "+quote(key), err)
		}
	}()
	req := &corralv1.PutRequest{Namespace: c.client.opts.Namespace, RequestId: calls.RandomIDs(1)}
	if req.Key, err = c.storedKey(key); err != nil {
		return nil, err
	}
	if req.Policy, req.Tags, err = c.writeOptions(opts); err != nil {
		return nil, err
	}
	if req.Value, err = c.encode(value, false); err != nil {
		return nil, err
	}
	if size := len(req.GetValue()); size > protocol.MaxValueBytes {
		return nil, fmt.Errorf("%w: the value has %d bytes", ErrTooLarge, size)
	}
	return req, nil
}

func (c *Cache[T]) writeOptions(opts []PutOption) (*corralv1.Policy, []string, error) {
	o := putOptions{policy: c.policy}
	for _, apply := range opts {
		apply(&o)
	}
	if err := o.policy.validate(); err != nil {
		return nil, nil, err
	}
	tags, err := storedNames(o.tags, errEmptyTag)
	return o.policy.proto(), tags, err
}

// Increment atomically adds delta to the key's number and returns the sum. A
// counter that is missing or not fresh starts from 0, with the cache's policy
// and these options; otherwise it keeps its expiry. Counters stay out of L1.
//
// A call counts at most once. After [ErrInDoubt] or [ErrUnavailable] it may have counted.
func (c *Cache[T]) Increment(ctx context.Context, key string, delta int64, opts ...PutOption) (int64, error) {
	req := &corralv1.IncrementRequest{Namespace: c.client.opts.Namespace, Delta: delta, RequestId: calls.RandomIDs(1)}
	var err error
	if req.Key, err = c.storedKey(key); err == nil {
		req.Policy, req.Tags, err = c.writeOptions(opts)
	}
	if err != nil {
		return 0, failed("increment "+quote(key), err)
	}
	defer c.client.l1s.Drop([]string{req.GetKey()}, nil, false)
	var resp *corralv1.IncrementResponse
	err = c.client.conn.WriteOnce(ctx, func(ctx context.Context, stub calls.Stub, retry bool) (err error) {
		req.Retry = retry
		resp, err = stub.Increment(ctx, req)
		return err
	})
	return resp.GetValue(), failedOnce("increment "+quote(key), err)
}
