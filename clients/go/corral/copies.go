package corral

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// refusedPause is about how long L1 waits to subscribe again after a refusal.
const refusedPause = 5 * time.Second

// L1 configures the copies that a cache keeps in this process. They are decoded
// values that all callers share: do not modify what such a cache returns.
type L1 struct {
	// MaxBytes bounds the copies, counted at their encoded size. The default is 32 MiB.
	MaxBytes int
	// Lifetime is the longest that a copy is used before the server is asked
	// again. The default is 10 s. A copy is never used past its fresh time.
	Lifetime time.Duration
	// Prefixes limits L1, and the events that it is sent, to keys that start with
	// one of these. Empty means every key.
	Prefixes []string
}

func (o *L1) validate() error {
	switch {
	case o.MaxBytes < 0 || o.Lifetime < 0:
		return fmt.Errorf("L1 has a negative bound: MaxBytes %d, Lifetime %v", o.MaxBytes, o.Lifetime)
	case len(o.Prefixes) >= protocol.MaxBatchItems:
		return fmt.Errorf("L1 has %d prefixes, want fewer than %d", len(o.Prefixes), protocol.MaxBatchItems)
	case slices.ContainsFunc(o.Prefixes, func(p string) bool { return p == "" || len(p) > protocol.MaxNameBytes || !utf8.ValidString(p) }):
		return fmt.Errorf("an L1 prefix is not 1 to %d bytes of UTF-8", protocol.MaxNameBytes)
	}
	return nil
}

// copies is a cache's L1.
type copies[T any] struct {
	*l1.Cache[*copied[T]]
	lifetime time.Duration
	prefixes []string
	// refused is why the server turned the last subscription down, until it takes one.
	refused atomic.Pointer[error]
}

type copied[T any] struct {
	// result is as of read, which is just before the request was sent.
	result  Result[T]
	err     error
	read    l1.Instant
	userKey string

	// From drawFrom on, which is an l1.Instant, each hit draws for an early refresh.
	drawFrom atomic.Int64
	lead     protocol.Lead
}

func (h *copied[T]) at(now l1.Instant) Result[T] {
	result := h.result
	result.elapse(now - h.read)
	return result
}

func newCopies[T any](client *Client, opts L1) *copies[T] {
	c := &copies[T]{
		Cache:    l1.New[*copied[T]](uint64(cmp.Or(opts.MaxBytes, 32<<20))),
		lifetime: min(cmp.Or(opts.Lifetime, 10*time.Second), Forever),
		prefixes: slices.Clone(opts.Prefixes),
	}
	client.l1s.Add(c)
	client.life.Go(func() { c.follow(client) })
	return c
}

// follow applies the namespace's events until the client is closed.
//
// A new stream's first reset only says that events were missed, and the copies
// are out of use by then. They are kept until its first heartbeat, so that they
// can stand in while a server is up but its store is not.
func (c *copies[T]) follow(client *Client) {
	opening, missed := true, true
	apply := func(e Event) {
		if e.Err != nil {
			c.Distrust()
			opening, missed = true, true
			return
		}
		heartbeat := !e.TrustUntil.IsZero()
		if all := e.Reset && !opening || missed && heartbeat; all || len(e.Keys)+len(e.Tags) > 0 {
			c.Drop(e.Keys, e.Tags, all)
		}
		if opening = false; heartbeat {
			missed = false
			c.refused.Store(nil)
			c.Trust(l1.At(e.TrustUntil))
		}
	}
	for pauses := life.Backoff(refusedPause, refusedPause); ; {
		err := client.Subscribe(context.Background(), c.prefixes, apply)
		apply(Event{Err: err})
		if errors.Is(err, ErrClosed) {
			return
		}
		c.refused.Store(&err)
		client.opts.Logger.Error("corral: L1 is off until the server accepts its subscription", "error", err)
		life.Sleep(client.life.Context(), pauses.NextBackOff())
	}
}

// WaitForL1 returns once L1 is in use, which takes a heartbeat from a server:
// about 250 ms. Fetches work before that, by RPC. It fails if the server refuses
// the subscription.
func (c *Cache[T]) WaitForL1(ctx context.Context) error {
	if c.copies == nil {
		return failed("wait for L1", cmp.Or(c.invalid, errors.New("the cache has none")))
	}
	for !c.copies.Trusted() {
		if c.client.life.Ended() {
			return failed("wait for L1", ErrClosed)
		}
		if refused := c.copies.refused.Load(); refused != nil {
			return *refused
		}
		if !life.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// fromL1 is the whole of an L1 hit.
func (c *Cache[T]) fromL1(ctx context.Context, key string, load Loader[T], opts *fetchOptions) (*copied[T], l1.Instant) {
	found, now := c.copies.Get(key)
	if found == nil {
		return nil, 0
	}
	held := found.Value
	if held.wins(now) {
		c.refreshEarly(ctx, held, load, c.poolOf(held.userKey, opts))
	}
	c.client.opts.Hooks.fetch(FetchStats{Cache: c.name, Source: SourceL1, Err: held.err})
	return held, now
}

// wins is the XFetch draw, which the server cannot make for hits that it never sees.
func (h *copied[T]) wins(now l1.Instant) bool {
	from := h.drawFrom.Load()
	return int64(now) >= from && h.lead.Due(h.read+h.result.FreshFor-now, rand.Float64()) && h.drawFrom.CompareAndSwap(from, h.nextDraw(now))
}

// nextDraw is when a copy that has won draws again. Winning may bring no new value: the
// pool may be full, or the rebuild may fail, here or in the process that has the lease.
func (h *copied[T]) nextDraw(now l1.Instant) int64 {
	return int64(now + min(max(time.Duration(h.lead)/2, minWarmPause), retryWarmPause))
}

func (c *Cache[T]) refreshEarly(ctx context.Context, held *copied[T], load Loader[T], pool Pool) {
	// No hit draws while the refresh runs, or one slow key could take every permit.
	held.drawFrom.Store(math.MaxInt64)
	resume := func() { held.drawFrom.Store(held.nextDraw(l1.Now())) }
	if !c.client.runner.inBackground(func() {
		defer resume()
		c.refreshIf(context.WithoutCancel(ctx), held.userKey, pool, load, func(entry *corralv1.Entry) bool {
			return entry.GetVersion() == held.result.Version
		})
	}) {
		resume()
	}
}

// fromL1 ends one of FetchMany's wants with a copy, if it can. The winner of
// an early refresh asks for the lease along with the batch.
func (w *want[T]) fromL1() bool {
	if w.cache.copies == nil || w.opts.requireFresh || w.use != protocol.Whole {
		return false
	}
	found, now := w.cache.copies.Get(w.request.Key)
	if found == nil {
		return false
	}
	held := found.Value
	if held.wins(now) {
		w.request.MinFresh = held.at(now).FreshFor + refreshSlack
		return false
	}
	w.result, w.err = held.at(now), held.err
	return true
}

// noteAsking is called before each request. With a wait token the mark stays where it
// was, since the answer may be that of a wait which was sent earlier.
func (w *want[T]) noteAsking() {
	switch {
	case w.request.WaitToken != "":
	case w.cache.copies != nil:
		w.mark, w.asked = w.cache.copies.Mark(), l1.Now()
	case w.use != protocol.Whole:
		w.asked = l1.Now()
	}
}

// keepCopy offers L1 the entry that result was just decoded from.
func (w *want[T]) keepCopy(entry *corralv1.Entry, size int) {
	c := w.cache.copies
	if c == nil || w.result.Source != SourceHit || w.result.FreshFor == 0 || entry.GetCounter() {
		return
	}
	if len(c.prefixes) > 0 && !slices.ContainsFunc(c.prefixes, func(p string) bool { return strings.HasPrefix(w.key, p) }) {
		return
	}
	held := &copied[T]{result: w.result, err: w.err, read: w.asked, userKey: w.key}
	held.result.Source = SourceL1
	held.lead = protocol.LeadOf(protocol.Duration(entry.GetRebuildMs()), w.request.Beta)
	held.drawFrom.Store(int64(w.asked + held.lead.DrawsFrom(w.result.FreshFor)))
	if w.request.Key != w.key {
		size += len(w.key)
	}
	c.Admit(&l1.Copy[*copied[T]]{
		Value: held, Key: w.request.Key, Tags: entry.GetTags(), Size: size,
		Expires: w.asked + min(c.lifetime, w.result.FreshFor),
	}, w.mark)
}

// standIn ends a want with the key's last copy when Corral is away. Nobody can
// say whether that copy is still valid, so it is served only for the entry's
// stale-if-error time, counted from when it went out of use.
func (w *want[T]) standIn(cause error) bool {
	w.cache.client.runner.noteFallback(cause)
	if w.cache.copies == nil || w.opts.requireFresh {
		return false
	}
	found, usableUntil := w.cache.copies.Last(w.request.Key)
	if found == nil {
		return false
	}
	held, now := found.Value, l1.Now()
	left := held.result.StaleIfErrorFor - max(0, now-usableUntil)
	if left <= 0 {
		return false
	}
	w.result, w.err, w.spoils = held.at(now), held.err, true
	w.result.Source, w.result.FreshFor, w.result.StaleFor, w.result.StaleIfErrorFor = SourceStale, 0, 0, left
	return true
}
