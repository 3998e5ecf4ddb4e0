package leases_test

import (
	"math"
	"slices"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// This file is a model of a client that keeps P8, as docs/api.md describes one.

const (
	nestedLength = 8 * time.Second
	never        = time.Duration(math.MaxInt64)
	// nestedTTL is the lease time, and is longer than a cycle may last.
	nestedTTL = 4 * time.Second
)

var (
	// simParts is what each key's loader fetches. Each key is also its value's own tag.
	simParts = map[string][]string{
		"home": {"section", "item"}, "quote": {"price", "item"}, "list": {"section", "author"},
		"section": {"item", "stock"}, "price": {"rate"}, "rate": {"base"},
		"author": {"book"}, "book": {"author", "shelf"}, "shelf": {"author"},
	}
	// simRing is the keys that need one another. Inside one of them, the others' loaders fetch nothing.
	simRing    = []string{"author", "book", "shelf"}
	simOuters  = []string{"home", "home", "quote", "quote", "list", "section", "price", "author", "book", "shelf"}
	simSources = []string{"item", "item", "stock", "rate", "base", "section", "author", "book", "shelf"}
)

func namespaceOf(key string) string {
	if key == "rate" || key == "base" || key == "shelf" {
		return "other"
	}
	return namespace
}

// loader is a running loader, and what its parts have brought it so far.
type loader struct {
	*rebuild
	holding []*corralv1.Lease
	// provisional and freshUntil are the earliest such ends that it must pass on.
	provisional, freshUntil time.Duration
	spoiled                 bool
}

// fetched is a value as a loader gets it. A spoiled one has an invalidated part, or is one.
type fetched struct {
	value                   string
	tags                    []string
	provisional, freshUntil time.Duration
	spoiled                 bool
}

func after(start time.Duration, ms *uint64) time.Duration {
	if ms == nil {
		return never
	}
	return start + time.Duration(*ms)*time.Millisecond
}

func (a *actor) msUntil(end time.Duration) uint64 { return uint64(max(0, end-a.now()).Milliseconds()) }

func (l *loader) isCappedBy(key string) bool {
	return l.endsWithParts || namespaceOf(key) != namespaceOf(l.key)
}

func (l *loader) take(key string, part *fetched) {
	l.parts, l.provisional = append(l.parts, part.value), min(l.provisional, part.provisional)
	l.spoiled = l.spoiled || part.spoiled
	if namespaceOf(key) == namespaceOf(l.key) {
		l.tags = append(l.tags, part.tags...)
	} else {
		l.provisional = min(l.provisional, part.freshUntil)
	}
	if l.endsWithParts {
		l.freshUntil = min(l.freshUntil, part.freshUntil)
	}
}

func (a *actor) browse() {
	a.pause(80 * time.Millisecond)
	a.fetch(simOuters[a.IntN(len(simOuters))], nil, false)
}

// fetch returns nil if it fails. Inside a loader, outer is that loader.
func (a *actor) fetch(key string, outer *loader, requireFresh bool) *fetched {
	var holding []*corralv1.Lease
	if outer != nil {
		holding = outer.holding
	}
	request := &ask{Key: key, WaitMs: new(uint64(5000)), LeaseTtlMs: uint64(nestedTTL.Milliseconds()), RequestId: a.unique(), RequireFresh: requireFresh}
	start := a.now()
	response := a.server().Acquire(a.ctx, namespaceOf(key), []*ask{request}, false, holding...)[0].Response
	entry, outcome := response.GetEntry(), response.GetOutcome()
	a.noteRead(key, start, entry, true)
	a.record(func(h *history) {
		h.fetches = append(h.fetches, fetchCall{span{start, a.now()}, key, holding, outcome})
	})

	var found *fetched
	if entry != nil {
		servable := entry.Freshness == corralv1.Freshness_FRESHNESS_FRESH || entry.Expired && outer != nil && !outer.isCappedBy(key)
		found = &fetched{string(entry.Value), entry.Tags, after(start, entry.ProvisionalMs), after(start, &entry.FreshForMs), !servable}
	}
	var loaded *fetched
	switch {
	case outcome == granted || outcome == pass:
		loaded = a.load(&rebuild{key: key, token: response.LeaseToken, permit: outcome == pass, grant: span{start, a.now()}}, outer, after(start, response.ProvisionalMs))
	case outcome == stale && outer != nil && found.spoiled && response.Failure == nil:
		loaded = a.fetch(key, outer, true)
	}
	if loaded != nil && (found == nil || found.spoiled || a.oneIn(2)) {
		return loaded
	}
	return found
}

// load runs a key's loader, and ends its lease if it has one.
func (a *actor) load(r *rebuild, outer *loader, provisional time.Duration) *fetched {
	r.value, r.tags, r.endsWithParts = a.unique(), []string{r.key}, a.oneIn(5)
	r.ttl = time.Duration(50+a.IntN(1500)) * time.Millisecond
	l := &loader{rebuild: r, provisional: provisional, freshUntil: never}
	if outer != nil {
		l.holding = slices.Clone(outer.holding)
	}
	if !r.permit {
		l.holding = append(l.holding, &corralv1.Lease{Namespace: namespaceOf(r.key), Key: r.key, LeaseToken: r.token})
	}
	ok := a.runLoader(l, outer != nil && slices.Contains(simRing, outer.key))

	result := &fetched{r.value, r.tags, l.provisional, a.now(), l.spoiled}
	r.finish.start, r.ending = a.now(), failed
	switch {
	case r.permit:
	case ok && !l.spoiled:
		a.fillWithParts(l, result)
	default:
		_ = a.server().Release(a.ctx, namespaceOf(r.key), &releaseRequest{Key: r.key, LeaseToken: r.token, Failure: &corralv1.Failure{Message: "origin down"}})
	}
	r.finish.end = a.now()
	a.record(func(h *history) { h.rebuilds = append(h.rebuilds, r) })
	if !ok {
		return nil
	}
	return result
}

func (a *actor) runLoader(l *loader, alone bool) (ok bool) {
	if a.pause(40 * time.Millisecond); !alone && slices.Contains(simRing, l.key) {
		a.pause(200 * time.Millisecond)
	} else if l.key == "stock" && a.oneIn(8) {
		time.Sleep(time.Second)
	}
	if parts := simParts[l.key]; !alone {
		for _, key := range parts {
			part := a.fetch(key, l, false)
			if part == nil {
				return false
			}
			l.take(key, part)
		}
	}
	return !a.oneIn(8)
}

func (a *actor) fillWithParts(l *loader, result *fetched) {
	ttl := max(1, a.msUntil(min(a.now()+l.ttl, l.provisional, l.freshUntil)))
	request := &corralv1.FillRequest{
		Key: l.key, LeaseToken: l.token, Value: []byte(l.value), Tags: l.tags, InheritedTags: uint32(len(l.tags) - 1),
		Policy: &policy{TtlMs: ttl, StaleMs: 2000},
	}
	if l.provisional != never {
		request.ProvisionalMs = new(a.msUntil(l.provisional))
	}
	sent := a.now()
	response := a.server().Fill(a.ctx, namespaceOf(l.key), []*corralv1.FillRequest{request})[0].Response
	l.ending, l.fills = filled, []fill{{span{sent, a.now()}, response.GetResult()}}
	if response == nil {
		// With no answer, the value may have been built during any settle time.
		result.provisional = sent
		return
	}
	result.provisional, result.freshUntil = min(l.provisional, after(sent, response.ProvisionalMs)), after(sent, &response.FreshForMs)
}

// change invalidates what values are built from.
func (a *actor) change() {
	a.pause(400 * time.Millisecond)
	key := simSources[a.IntN(len(simSources))]
	if a.evicts && a.oneIn(8) {
		a.evict(key)
		a.record(func(h *history) { h.evictions = append(h.evictions, eviction{key, a.now()}) })
		return
	}
	request := &corralv1.InvalidateRequest{Keys: []string{key}, Soft: !a.oneIn(4)}
	if a.oneIn(2) {
		request.Keys, request.Tags = nil, request.Keys
	}
	if a.oneIn(2) {
		request.SettleMs = uint64(simSettle.Milliseconds())
	}
	start := a.now()
	_, err := a.server().Invalidate(a.ctx, namespaceOf(key), request)
	a.record(func(h *history) {
		h.writes = append(h.writes, write{span: span{start, a.now()}, InvalidateRequest: request, acknowledged: err == nil})
	})
}
