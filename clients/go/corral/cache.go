package corral

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Cache reads and writes values of one type. All the caches of a namespace
// share its keys: a Cache adds no prefix.
type Cache[T any] struct {
	cacheOptions
	client *Client
	policy Policy
	copies *copies[T] // nil without L1
	// spareWants has a *[]want[T] for each batch that has ended.
	spareWants *sync.Pool
	roundTrips *roundTrips
	// invalid is why the policy or an option was refused.
	invalid error
}

// CacheOption configures a [Cache].
type CacheOption func(*cacheOptions)

type cacheOptions struct {
	name         string
	codec        Codec
	compressFrom int
	pool         *Pool
	l1           *L1
	strict       bool
}

// WithName names the cache in hooks, spans and logs.
func WithName(name string) CacheOption { return func(o *cacheOptions) { o.name = name } }

// WithCodec replaces [JSON].
func WithCodec(codec Codec) CacheOption { return func(o *cacheOptions) { o.codec = codec } }

// WithCompression stores values of at least minBytes compressed. Every cache
// reads compressed values, with or without this option.
func WithCompression(minBytes int) CacheOption {
	return func(o *cacheOptions) { o.compressFrom = max(1, minBytes) }
}

// WithPool counts this cache's rebuilds against pool instead of the client's.
func WithPool(pool Pool) CacheOption { return func(o *cacheOptions) { o.pool = &pool } }

// WithL1 keeps copies of fresh values in this process. The cache then has a
// stream of its own and lives as long as its client, so make it once.
func WithL1(l1 L1) CacheOption { return func(o *cacheOptions) { o.l1 = &l1 } }

// NewCache returns a cache of T. If the policy or an option is invalid, every
// method fails with an error that says why.
func NewCache[T any](client *Client, policy Policy, opts ...CacheOption) *Cache[T] {
	c := newCache[T](policy, opts)
	if c.client = client; c.l1 != nil && c.invalid == nil {
		c.copies = newCopies[T](client, *c.l1)
	}
	return c
}

// newCache returns a cache that has no client yet.
func newCache[T any](policy Policy, opts []CacheOption) *Cache[T] {
	c := &Cache[T]{spareWants: &sync.Pool{New: func() any { return new([]want[T]) }}, roundTrips: new(roundTrips), policy: policy}
	for _, apply := range opts {
		apply(&c.cacheOptions)
	}
	if c.codec == nil || isInteger[T]() {
		c.codec = JSON{}
	}
	c.invalid = policy.validate()
	if c.pool != nil {
		c.invalid = errors.Join(c.invalid, c.pool.validate())
	}
	if c.l1 != nil {
		c.invalid = errors.Join(c.invalid, c.l1.validate())
	}
	return c
}

// storedKey checks the cache and the key at the start of a call.
func (c *Cache[T]) storedKey(key string) (string, error) {
	if c.invalid != nil {
		return "", c.invalid
	}
	if key == "" {
		return "", errEmptyKey
	}
	return StoredKey(key), nil
}

// encode returns a value as it is stored. rebuilt says that a loader gave it.
func (c *Cache[T]) encode(value T, rebuilt bool) ([]byte, error) {
	data, err := c.codec.Marshal(value)
	if err == nil && c.strict {
		err = c.requireRoundTrip(value, data)
	} else if err == nil && rebuilt {
		c.sampleRoundTrip(value, data)
	}
	if err != nil {
		return nil, fmt.Errorf("encoding the value: %w", err)
	}
	return protocol.Pack(data, c.compressFrom), nil
}

// decode sets result from an entry, and returns the size of its encoding.
// A codec may keep its input, so bytes that are shared with other callers are copied.
func (c *Cache[T]) decode(entry *corralv1.Entry, shared bool, result *Result[T]) (size int, err error) {
	var zero T
	result.Value = zero
	result.describe(entry)
	if entry.GetNotFound() {
		return 0, nil
	}
	data, err := protocol.Unpack(entry.GetValue())
	if err == nil {
		if _, copies := c.codec.(JSON); shared && !copies {
			data = bytes.Clone(data)
		}
		// Whatever the codec is given moves to the heap, so it gets no more than a value.
		var value T
		err = c.codec.Unmarshal(data, &value)
		result.Value = value
	}
	if err != nil {
		*result = Result[T]{}
		return 0, fmt.Errorf("decoding the value: %w", err)
	}
	return len(data), nil
}

// presence is the error that goes with a decoded entry.
func presence(entry *corralv1.Entry) error {
	if entry.GetNotFound() {
		return ErrNotFound
	}
	return nil
}
