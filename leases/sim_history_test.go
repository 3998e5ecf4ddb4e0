package leases_test

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// promptly is what "at once" comes to: a few dozen store calls, and far less
// than the timers that cover for a lost event.
const promptly = 100 * time.Millisecond

type span struct{ start, end time.Duration }

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

type read struct {
	span
	key, value string
	version    uint64
	freshness  corralv1.Freshness
	// waits marks a call for one key and no pool, which only a lease can hold up.
	waits bool
}

// write is an invalidation, or a Put with the invalidation that it amounts to.
type write struct {
	span
	*corralv1.InvalidateRequest
	put          *corralv1.PutRequest
	acknowledged bool
}

func (w write) covers(key string, tags []string) bool {
	return w.All || slices.Contains(w.Keys, key) || slices.ContainsFunc(w.Tags, func(tag string) bool { return slices.Contains(tags, tag) })
}

type ending int

const (
	filled ending = iota
	failed
	passed
	died
)

type fill struct {
	span
	result corralv1.FillResult
}

type rebuild struct {
	key, token, value, slot string
	tags                    []string
	grant, finish           span
	held, permit            bool
	ending                  ending
	fills                   []fill
	// The rest is set only where loaders nest. parts has the values that it was built from.
	parts         []string
	ttl           time.Duration
	endsWithParts bool
}

// isPermit reports whether it has only the token of a pass, which may be filled but is never live.
func (r *rebuild) isPermit() bool { return r.permit }

type eviction struct {
	key string
	at  time.Duration
}

// history is what the callers saw, in the simulation's true time.
type history struct {
	mu        sync.Mutex
	reads     []read
	writes    []write
	rebuilds  []*rebuild
	counts    []int64
	copyUses  []copyUse
	evictions []eviction
	fetches   []fetchCall
}

func (h *history) record(add func(*history)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	add(h)
}

// made is a value with its tags, and a time by which it had been read from the origin.
type made struct {
	tags []string
	by   time.Duration
}

func (h *history) values() map[string]made {
	values := map[string]made{}
	for _, r := range h.rebuilds {
		values[r.value] = made{r.tags, r.grant.end}
	}
	for _, w := range h.writes {
		if w.put != nil {
			values[string(w.put.Value)] = made{w.put.Tags, w.end}
		}
	}
	return values
}

// outdating returns the strongest write that began after a value was made and was acknowledged by a time.
func (h *history) outdating(key string, value made, by time.Duration) (found *write) {
	for i, w := range h.writes {
		if w.acknowledged && value.by < w.start && w.end < by && w.covers(key, value.tags) && (found == nil || !w.Soft) {
			found = &h.writes[i]
		}
	}
	return found
}

// live is when a lease was certainly live.
func (w *world) live(r *rebuild) span {
	if r.permit {
		return span{}
	}
	length := simLeaseTTL
	if r.held && !w.lossy {
		length = simMaxHold
	}
	return span{r.grant.end, min(r.finish.start, r.grant.start+length-2*w.skew-time.Millisecond)}
}

func (w *world) wasLiveToItsFinish(r *rebuild) bool {
	length := simLeaseTTL
	if r.held {
		length = simMaxHold
	}
	return r.finish.end < r.grant.start+length-2*w.skew
}

// P1, and the pool's limit.
func (w *world) oneRebuild() error {
	for _, r := range w.rebuilds {
		slots := map[string]bool{}
		for _, other := range w.rebuilds {
			if live := w.live(other); r.grant.end < live.start || live.end <= r.grant.end || w.live(r).end <= r.grant.end {
				continue
			}
			lost := slices.ContainsFunc(w.evictions, func(e eviction) bool {
				return e.key == r.key && min(other.grant.start, r.grant.start) < e.at && e.at < r.grant.end
			})
			if other != r && other.key == r.key && !lost {
				return fmt.Errorf("P1: two live leases: %+v and %+v", *other, *r)
			}
			if other.slot != "" {
				slots[other.slot] = true
			}
		}
		// A retry may collect leases that an earlier attempt took under one slot, and
		// the slot of an evicted lease is not renewed.
		if len(slots) > simPoolLimit && !w.evicts {
			return fmt.Errorf("pool: %d slots in use at %v", len(slots), r.grant.end)
		}
	}
	return nil
}

// P2, for reads, for what Fill answers, and for if_version.
func (w *world) noStaleSet() error {
	values, versions := w.values(), map[uint64]made{}
	for _, r := range w.reads {
		if r.value == "" {
			continue
		}
		value, known := values[r.value]
		versions[r.version] = value
		by := w.outdating(r.key, value, r.start)
		if !known || by != nil && (!by.Soft || r.freshness == corralv1.Freshness_FRESHNESS_FRESH) {
			return fmt.Errorf("P2: read %+v after write %+v", r, by)
		}
	}
	for _, r := range w.rebuilds {
		for _, f := range r.fills {
			if by := w.outdating(r.key, values[r.value], f.start); by != nil && f.result == corralv1.FillResult_FILL_RESULT_STORED {
				return fmt.Errorf("P2: %+v was stored after write %+v", *r, by)
			}
		}
	}
	for _, put := range w.writes {
		if put.put.GetIfVersion() == 0 || !put.acknowledged {
			continue
		}
		if by := w.outdating(put.put.Key, versions[*put.put.IfVersion], put.start); by != nil {
			return fmt.Errorf("P2: if_version matched in %+v after write %+v", put, by)
		}
	}
	return nil
}

// A value that was granted while a key or tag settled is not fresh once it has
// settled, which a later invalidation before the fill may put off.
func (w *world) settles() error {
	for _, r := range w.rebuilds {
		within, settled := false, r.finish.end
		for _, write := range w.writes {
			if write.SettleMs > 0 && write.start < r.finish.end && write.covers(r.key, r.tags) {
				settled = max(settled, write.end+simSettle)
				within = within || write.acknowledged && write.end < r.grant.start && r.grant.end < write.start+simSettle-2*w.skew-time.Millisecond
			}
		}
		for _, read := range w.reads {
			if within && read.value == r.value && read.freshness == corralv1.Freshness_FRESHNESS_FRESH && read.start > settled+2*w.skew {
				return fmt.Errorf("settle: %+v is fresh after %v", read, settled)
			}
		}
	}
	return nil
}

// P3: the first rebuild that is granted after a call began serves it.
func (w *world) nobodyWaitsNeedlessly() error {
	for _, call := range w.reads {
		for _, r := range w.rebuilds {
			if call.waits && r.key == call.key && r.ending == filled && r.grant.start > call.start+4*longestDelay && call.end > r.finish.end+promptly {
				return fmt.Errorf("P3: %+v waited on after %+v", call, *r)
			}
		}
	}
	return nil
}

// P4: a dead holder's lease passes at once, and a late fill that nothing overtook is stored.
func (w *world) noLockTimeToGuess() error {
	for _, r := range w.rebuilds {
		whole := span{r.grant.start, r.finish.end}
		if r.ending == filled && r.fills[0].result != corralv1.FillResult_FILL_RESULT_STORED &&
			!slices.ContainsFunc(w.writes, func(x write) bool { return x.covers(r.key, r.tags) && x.overlaps(whole) }) &&
			!slices.ContainsFunc(w.rebuilds, func(x *rebuild) bool {
				return x != r && x.key == r.key && x.ending == filled && x.finish.overlaps(whole)
			}) {
			return fmt.Errorf("P4: nothing overtook %+v, but it was not stored", *r)
		}
		if r.ending != died || !r.held || !w.wasLiveToItsFinish(r) {
			continue
		}
		soon := span{r.finish.start, r.finish.end + promptly}
		waiting := slices.ContainsFunc(w.reads, func(x read) bool { return x.waits && x.key == r.key && x.start < soon.start && x.end > soon.end })
		if waiting && !slices.ContainsFunc(w.rebuilds, func(x *rebuild) bool {
			return !x.permit && x.key == r.key && soon.start < x.grant.end && x.grant.end < soon.end
		}) {
			return fmt.Errorf("P4: no waiter took over from %+v", *r)
		}
	}
	return nil
}

// P5.
func (w *world) failingOriginIsSpared() error {
	slices.SortFunc(w.rebuilds, func(a, b *rebuild) int { return cmp.Compare(a.grant.end, b.grant.end) })
	series := map[string][]*rebuild{}
	for _, r := range w.rebuilds {
		if r.permit {
			continue
		}
		if failures := series[r.key]; len(failures) >= 2 {
			since := span{failures[0].finish.start, r.grant.end}
			recovered := slices.ContainsFunc(w.rebuilds, func(x *rebuild) bool { return x.key == r.key && x.ending == filled && x.finish.overlaps(since) })
			pause := min(100*time.Millisecond<<(len(failures)-2), 10*time.Second)
			if last := failures[len(failures)-1]; !recovered && r.grant.end < last.finish.start+pause-2*w.skew-time.Millisecond {
				return fmt.Errorf("P5: %+v was granted too soon after %d failures, the last %+v", *r, len(failures), *last)
			}
		}
		if (r.ending == failed || r.ending == died && r.held) && w.wasLiveToItsFinish(r) {
			series[r.key] = append(series[r.key], r)
		} else {
			series[r.key] = nil
		}
	}
	return nil
}

func (w *world) countsEachIncrementOnce() error {
	for i, count := range slices.Sorted(slices.Values(w.counts)) {
		if count != int64(i+1) {
			return fmt.Errorf("increment number %d answered %d", i+1, count)
		}
	}
	return nil
}
