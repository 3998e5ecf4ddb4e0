//go:build slow

package faults_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

// instant is a time since the history began. One process notes them all, a call's
// before it is made and an answer's after it came.
type instant = time.Duration

const never = instant(math.MaxInt64 / 2)

// action is what a caller is asked to do. The PHP and Node workers know the same names.
type action string

const (
	fetch         action = "fetch"
	put           action = "put"
	invalidateKey action = "invalidate key"
	invalidateTag action = "invalidate tag"
	invalidateAll action = "invalidate all"
	get           action = "get"
	increment     action = "increment"
)

type request struct {
	Do  action `json:"do"`
	Key string `json:"key"`
	Tag string `json:"tag"`
	// Batch has the tag of each key, if this is a fetch of several.
	Batch map[string]string `json:"batch"`
	// Fresh is require_fresh, which skips L1.
	Fresh bool  `json:"fresh"`
	Soft  bool  `json:"soft"`
	Value int64 `json:"value"`
	// MaxHold is in seconds; 0 is the client's default.
	MaxHold float64 `json:"maxHold"`
}

// tags has the request's keys, each with its tag.
func (r request) tags() map[string]string {
	if r.Batch != nil {
		return r.Batch
	}
	return map[string]string{r.Key: r.Tag}
}

// failure is the kind of a call's error.
type failure string

const (
	unavailable failure = "unavailable"
	busy        failure = "busy"
	// failing is a back-off, and originDown the caller's own loader's error.
	failing    failure = "failing"
	originDown failure = "origin down"
	died       failure = "died"
	unexpected failure = "unexpected"
)

type reply struct {
	Source corral.Source `json:"source"`
	// Value is 0 for a miss. For a fetched key it is the id of a load or of a put.
	Value   int64   `json:"result"`
	Failure failure `json:"failure"`
	Message string  `json:"message"`
}

// operation is one call of a client, or one key of a batch. A batch's operations
// begin and end together.
type operation struct {
	request
	reply

	// host names the callers that share an L1.
	host         string
	call, answer instant
}

func operationsOf(host string, r request) (operations []*operation) {
	for key, tag := range r.tags() {
		r.Key, r.Tag = key, tag
		operations = append(operations, &operation{request: r, host: host, answer: never})
	}
	return operations
}

// waitsFor reports whether o's call cannot return before the key has a value.
func (o *operation) waitsFor(key string) bool { return key == o.Key || o.Batch[key] != "" }

func (o *operation) String() string {
	return fmt.Sprintf("[%v, %v] %s %+v gave %+v", o.call, o.answer, o.host, o.request, o.reply)
}

func (o *operation) isWrite() bool { return o.Do != fetch && o.Do != get }

// outdates reports whether o is a write that covers the key.
func (o *operation) outdates(key string) bool {
	switch o.Do {
	case put, invalidateKey:
		return o.Key == key
	case invalidateTag:
		return o.Tag == tagOf(key)
	default:
		return o.Do == invalidateAll
	}
}

// load is one run of a loader, for one key.
type load struct {
	id int64
	// of is the fetch whose loader it was.
	of         *operation
	start, end instant
	failed     bool
	// killed is set if its process was, at end.
	killed bool
	// rides is set if the same run of the loader has an earlier load, for another key.
	rides bool
}

func (l *load) String() string {
	return fmt.Sprintf("load %d [%v, %v] for %v", l.id, l.start, l.end, l.of)
}

// limit is a stated exception to the promises, which a fault brings into force.
type limit int

const (
	// outage lets reads fall back and writes fail.
	outage limit = 1 << iota
	// proxiedOutage is an outage for the hosts that reach the servers by proxy.
	proxiedOutage
	// silence keeps a call waiting until its client finds that the server is frozen.
	silence
	// orphanedLeases run to their TTL, since their grant or their end was lost.
	orphanedLeases
	// cutHolds count as failed rebuilds, though their loaders run on.
	cutHolds
	// lostRecords cost one extra rebuild each.
	lostRecords
	// eviction is lostRecords over and over.
	eviction
	// undoneWrites were acknowledged by a primary, and never reached its successor.
	undoneWrites
	// handover lasts until the sentinels, or the cluster's nodes, agree on a new primary.
	handover
	// starved marks an outage that no fault caused: the machine had no processor to spare.
	starved
)

// window is a time in which limits apply.
type window struct {
	limits     limit
	begin, end instant
}

// history is all that happened in one episode.
type history struct {
	began time.Time
	// replicated means that the servers have --min-replicas.
	replicated bool

	// mu guards every field below, and what they point to, until the episode is over.
	mu         sync.Mutex
	operations []*operation
	loads      []*load
	windows    []*window
	// stops has the times at which a server was told to stop.
	stops []instant
	// directHits has when each host's fetches read a key from Valkey themselves.
	directHits map[string][]instant
	ids        int64
}

func (h *history) now() instant { return time.Since(h.began) }

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) nextID() (id int64) {
	h.locked(func() { h.ids++; id = h.ids })
	return id
}

func (h *history) noteDirectHit(host string) {
	h.locked(func() { h.directHits[host] = append(h.directHits[host], h.now()) })
}

func (h *history) directHitsOf(host string, from, to instant) int {
	first, _ := slices.BinarySearch(h.directHits[host], from)
	end, _ := slices.BinarySearch(h.directHits[host], to)
	return end - first
}

// allow brings limits into force until the returned function is called.
func (h *history) allow(limits limit) (end func()) {
	w := &window{limits: limits, begin: h.now(), end: never}
	h.locked(func() { h.windows = append(h.windows, w) })
	return func() { h.locked(func() { w.end = h.now() }) }
}

// watchMachine notes an outage whenever this process, which only sleeps, is kept
// from running for half of a second: then so are the servers. That excuses slow
// calls and fallbacks, but no second rebuild and no old value.
func (h *history) watchMachine(ctx context.Context) {
	const nap, naps = 10 * time.Millisecond, 50
	for ctx.Err() == nil {
		began := h.now()
		for i := 0; i < naps && h.now() < began+time.Second; i++ {
			time.Sleep(nap)
		}
		if end := h.now(); end >= began+time.Second {
			h.locked(func() {
				h.windows = append(h.windows, &window{starved | storeAway, began - time.Second, end + time.Second})
			})
		}
	}
}

// count is the number of windows with any of the limits that touch [from, to].
func (h *history) count(limits limit, from, to instant) (n int) {
	for _, w := range h.windows {
		if w.limits&limits != 0 && w.begin <= to && from <= w.end {
			n++
		}
	}
	return n
}

func (h *history) under(limits limit, from, to instant) bool { return h.count(limits, from, to) > 0 }

func (h *history) inOutage(o *operation) bool {
	limits := outage
	if o.host != nearHost {
		limits |= proxiedOutage
	}
	return h.under(limits, o.call, o.answer)
}

func (h *history) where(wanted func(*operation) bool) []*operation {
	return slices.DeleteFunc(slices.Clone(h.operations), func(o *operation) bool { return !wanted(o) })
}

func (h *history) fetches() []*operation {
	return h.where(func(o *operation) bool { return o.Do == fetch })
}

// rebuilds are the key's loads that had a lease, in order of their start. A
// fetch that failed in an outage does not say, and counts as a fallback.
func (h *history) rebuilds(key string) []*load {
	return slices.DeleteFunc(slices.Clone(h.loads), func(l *load) bool {
		return l.of.Key != key || withoutLease(l.of.Source) || l.of.Failure != "" && h.inOutage(l.of)
	})
}

func withoutLease(source corral.Source) bool {
	return source == corral.SourceFallback || source == corral.SourcePass
}

// provenance is where a value came from.
type provenance struct {
	key string
	// asOf is a time such that the value is older than any write that is called later.
	asOf instant
}

func (h *history) provenances() map[int64]provenance {
	known := map[int64]provenance{}
	for _, l := range h.loads {
		if !l.failed {
			known[l.id] = provenance{l.of.Key, l.start}
		}
	}
	for _, o := range h.where(func(o *operation) bool { return o.Do == put }) {
		// A write that was never acknowledged may apply at any time.
		known[o.request.Value] = provenance{o.Key, map[bool]instant{true: o.answer, false: never}[o.Failure == ""]}
	}
	return known
}
