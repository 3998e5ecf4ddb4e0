package main

import (
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral-cache/corral/bench/internal/origin"
)

// fleet is an application that caches in one peer's way, on several instances.
type fleet interface {
	// read returns the report and the time that the cache call took, also if it failed.
	read(request) ([]byte, span, error)
	invalidate(key string) error
	// hold has another process start to rebuild the key.
	hold(key string) (kill func())
	// queries are those that have reached the origin and ended.
	queries() []span
}

// request is one read.
type request struct {
	instance int
	key      string
	product  int
	// takes is how long the origin needs for it.
	takes time.Duration
	// at holds the cache call back until then.
	at time.Time
}

// workload is the size of a scenario.
type workload struct {
	callers int
	// pace is the time between one caller's reads.
	pace time.Duration
	// query is how long the origin takes for the hot key.
	query time.Duration
	// lead is how long callers need to get ready for a read that they start together.
	lead time.Duration
	// length is how long the load lasts, and ttl the fresh time of a key that is to expire.
	length, ttl time.Duration
	flushKeys   int
}

const ms = time.Millisecond

var quickWorkload = workload{callers: 8, pace: 50 * ms, query: 40 * ms, lead: 20 * ms, length: 100 * ms, ttl: 1000 * ms, flushKeys: 20}

// outcome is what one caller got.
type outcome struct {
	span
	failed, stale bool
}

// trial is one peer's run of one scenario.
type trial struct {
	*bench
	workload
	fleet    fleet
	database *origin.Database
	prefix   string
	// acknowledged is the revision of the newest write whose invalidation has returned.
	acknowledged atomic.Int64

	// start is when the warming ended, and killed when the holder was.
	start, killed time.Time
	mu            sync.Mutex
	outcomes      []outcome
}

func uniqueKey() string { return "report." + rand.Text()[:8] }

func (t *trial) key(product int) string { return t.prefix + "." + strconv.Itoa(product) }

func (t *trial) request(caller, product int, takes time.Duration) request {
	return request{instance: caller % instances, key: t.key(product), product: product, takes: takes}
}

// read makes a read that counts. It is stale if it gets data from before a
// write whose invalidation had returned when the read began.
func (t *trial) read(r request) {
	floor := t.acknowledged.Load()
	value, took, err := t.fleet.read(r)
	var revision int64
	if err == nil {
		revision, err = origin.Revision(value)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outcomes = append(t.outcomes, outcome{took, err != nil, err == nil && revision < floor})
}

// warm has every instance read a product twice, which fills any L1, and starts the trial anew.
func (t *trial) warm(product int, takes time.Duration) {
	for caller := range 2 * instances {
		_, _, err := t.fleet.read(t.request(caller, product, takes))
		t.must(err)
	}
	t.start = time.Now()
}

// everyCaller runs each caller, and waits for all.
func (t *trial) everyCaller(run func(caller int)) {
	var callers sync.WaitGroup
	for caller := range t.callers {
		callers.Go(func() { run(caller) })
	}
	callers.Wait()
}

// stampede has every caller read the hot key at one moment.
func (t *trial) stampede(at time.Time) {
	t.everyCaller(func(caller int) {
		r := t.request(caller, 0, t.query)
		r.at = at
		t.read(r)
	})
}

// load has the callers read the hot key, evenly spread, each at its pace. Like a
// web worker, a caller that is kept waiting makes no other read meanwhile.
func (t *trial) load(length time.Duration) {
	start := time.Now()
	t.everyCaller(func(caller int) {
		for due := t.pace * time.Duration(caller) / time.Duration(t.callers); due < length; due += t.pace {
			if wait := time.Until(start.Add(due)); wait > 0 || due < t.pace {
				time.Sleep(wait)
				t.read(t.request(caller, 0, t.query))
			}
		}
	})
}

// queries are those of the trial itself, oldest first.
func (t *trial) queries() []span {
	queries := slices.DeleteFunc(t.fleet.queries(), func(s span) bool { return s.start.Before(t.start) })
	slices.SortFunc(queries, byStart)
	return queries
}
