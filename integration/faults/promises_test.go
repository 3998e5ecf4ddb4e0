//go:build slow

package faults_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

const (
	// leaseTTL, trustLimit and firstBackoff are the product's own.
	leaseTTL     = 10 * time.Second
	trustLimit   = 2 * time.Second
	firstBackoff = 100 * time.Millisecond
	// A server learns of a new primary within serversFollow. A direct reader uses a
	// voucher for at most voucherLife after it asked for it, if a server gives it another.
	serversFollow = 1250 * time.Millisecond
	voucherLife   = 3 * time.Second
	// slack is what "at once" may take on a loaded machine. A lease that is waited
	// out takes several times as long.
	slack = 2500 * time.Millisecond
	// quickFallback allows for a timeout at each server, and for a queue of loaders.
	quickFallback = 2*time.Second + slack
	// clockError is how far the servers' clocks, which count milliseconds, may differ.
	clockError = 25 * time.Millisecond
)

// check returns a history's violations of one promise.
type check func(h *history) []string

var checks = map[string]check{
	"P1": oneRebuild, "P2": noStaleSet, "P3": nobodyWaitsNeedlessly, "P4": leasePassesOn,
	"P5": failingOriginIsSpared, "P6": boundedL1, "P7": cacheNeverTakesTheAppDown, "linearizability": linearizable,
	"stale-if-error": expiredValuesWait,
}

// oneRebuild is P1, and the part of P4 that a held lease lasts.
func oneRebuild(h *history) (violations []string) {
	const endsLeases = lostRecords | cutHolds | undoneWrites
	for _, key := range fetchedKeys {
		var running []*load
		for _, next := range h.rebuilds(key) {
			running = slices.DeleteFunc(running, func(l *load) bool { return l.end <= next.start || h.mayHaveLapsed(l, next.start) })
			// A loader starts some time after its grant, so either may have the older lease.
			since := next.of.call
			for _, l := range running {
				since = min(since, l.of.call)
			}
			if len(running) > h.count(endsLeases, since, next.start) && !h.under(eviction, since, next.start) {
				violations = append(violations, fmt.Sprintf("%v ran beside %v", next, running))
			}
			running = append(running, next)
		}
	}
	return violations
}

// mayHaveLapsed reports whether l's lease may rightly have run out by then.
func (h *history) mayHaveLapsed(l *load, then instant) bool {
	return l.of.MaxHold > 0 && then >= l.of.call+seconds(l.of.MaxHold)-clockError ||
		then >= l.of.call+leaseTTL && h.under(orphanedLeases, l.of.call, then)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// overtaking calls found with each fetch whose value is older than a write that
// was acknowledged before the fetch began, once for each such write.
func (h *history) overtaking(found func(read, write *operation)) {
	known := h.provenances()
	writes := h.where(func(o *operation) bool { return o.isWrite() && o.Failure == "" })
	for _, read := range h.fetches() {
		from, ok := known[read.reply.Value]
		for _, write := range writes {
			if ok && write.answer < read.call && from.asOf < write.call && write.outdates(read.Key) &&
				(!write.Soft || read.Source != corral.SourceStale) {
				found(read, write)
			}
		}
	}
}

func (h *history) mayBeUndone(write *operation) bool {
	return h.under(undoneWrites, write.call, write.answer) && !h.replicated
}

// mayMiss reports whether a failover excuses a read that lacks an earlier write. An old
// primary may call itself one for long after it was replaced, but that excuses a direct
// reader only until its voucher has been replaced too.
func (h *history) mayMiss(read, write *operation) bool {
	if !readsDirectly(read.host) {
		return h.mayBeUndone(write)
	}
	wentToOldPrimary := h.under(handover, write.call-serversFollow, write.answer)
	// A server that was frozen has old news, and a reader that reaches none keeps its voucher.
	outOfTouch := h.under(silence|proxiedOutage|starved, write.call-voucherLife, read.answer)
	return h.under(handover, read.call-serversFollow-voucherLife, read.answer) || h.mayBeUndone(write) && (wentToOldPrimary || outOfTouch)
}

// mayStandIn reports whether the read may be of an L1 copy in its stale-if-error time, in a
// client that an outage kept from hearing of the write. PHP serves no such copies.
func (h *history) mayStandIn(read, write *operation) bool {
	return read.Key == briefKey && read.Source == corral.SourceStale && languageOf(read.host) != "php" && read.host != write.host &&
		h.inOutage(read) && h.under(outage|proxiedOutage, write.call, write.answer+trustLimit)
}

// noStaleSet is P2.
func noStaleSet(h *history) (violations []string) {
	known := h.provenances()
	for _, read := range h.fetches() {
		if read.Failure == "" && known[read.reply.Value].key != read.Key {
			violations = append(violations, fmt.Sprintf("%v, which nobody wrote to that key", read))
		}
		if read.Fresh && (read.Source == corral.SourceStale || read.Source == corral.SourceL1) {
			violations = append(violations, fmt.Sprintf("%v, though it required a fresh value", read))
		}
	}
	h.overtaking(func(read, write *operation) {
		if read.Source != corral.SourceL1 && !h.mayMiss(read, write) && !h.mayStandIn(read, write) {
			violations = append(violations, fmt.Sprintf("%v, which is older than %v", read, write))
		}
	})
	return violations
}

// boundedL1 is P6.
func boundedL1(h *history) (violations []string) {
	h.overtaking(func(read, write *operation) {
		if read.Source == corral.SourceL1 && (read.host == write.host || read.call > write.answer+trustLimit) && !h.mayMiss(read, write) {
			violations = append(violations, fmt.Sprintf("%v, which is older than %v", read, write))
		}
	})
	return violations
}

// mayStall reports whether a fault may have kept o waiting.
func (h *history) mayStall(o *operation) bool {
	return h.inOutage(o) || h.under(silence|eviction, o.call, o.answer) || h.under(orphanedLeases, o.call-leaseTTL, o.answer) ||
		slices.ContainsFunc(h.loads, func(l *load) bool {
			return o.waitsFor(l.of.Key) && h.diedUnseen(l) && o.answer > l.end && o.call < l.start+seconds(l.of.MaxHold)
		})
}

// diedUnseen reports whether a server stopped before it could know that the holder
// was killed. It has then extended the lease to its max_hold_ms.
func (h *history) diedUnseen(l *load) bool {
	const connectionCloses = 100 * time.Millisecond
	return l.killed && slices.ContainsFunc(h.stops, func(stop instant) bool { return stop >= l.of.call && stop < l.end+connectionCloses })
}

// nobodyWaitsNeedlessly is P3.
func nobodyWaitsNeedlessly(h *history) (violations []string) {
	known, fetches := h.provenances(), h.fetches()
	rebuilds := map[string][]*load{}
	for _, key := range fetchedKeys {
		rebuilds[key] = h.rebuilds(key)
	}
	for _, key := range fetchedKeys {
		for _, read := range fetches {
			if read.Key != key || read.Failure == died || read.MaxHold > 0 || h.mayStall(read) {
				continue
			}
			idle, passedOver := idleTime(read, rebuilds), 0
			for _, l := range rebuilds[key] {
				if !l.failed && l.start > read.call+slack && l.start < known[read.reply.Value].asOf {
					passedOver++
				}
			}
			switch {
			case read.Failure == busy:
				violations = append(violations, fmt.Sprintf("%v, with no fault to wait for", read))
			case passedOver > 1:
				violations = append(violations, fmt.Sprintf("%v after more than two rebuilds", read))
			case idle > slack:
				violations = append(violations, fmt.Sprintf("%v after %v in which nobody rebuilt", read, idle))
			// A batch may be waiting for another of its keys.
			case (read.Source == corral.SourceRebuilt || read.Batch == nil && read.answer-read.call > slack) && h.hadValueAtHand(read, fetches):
				violations = append(violations, fmt.Sprintf("%v, though there was a value to serve", read))
			}
		}
	}
	return violations
}

// idleTime is how long, during a fetch, none of the keys that it waits for was being rebuilt.
func idleTime(read *operation, rebuilds map[string][]*load) (idle time.Duration) {
	var during []*load
	for key, loads := range rebuilds {
		for _, l := range loads {
			if read.waitsFor(key) && l.start < read.answer && l.end > read.call {
				during = append(during, l)
			}
		}
	}
	slices.SortFunc(during, func(a, b *load) int { return cmp.Compare(a.start, b.start) })
	busyUntil := read.call
	for _, l := range during {
		idle, busyUntil = idle+max(0, l.start-busyUntil), max(busyUntil, l.end)
	}
	return idle + max(0, read.answer-busyUntil)
}

// expiredValuesWait checks that a value in its stale-if-error time is served only
// after an error. The origin of briefKey never fails, so that takes a fault.
func expiredValuesWait(h *history) (violations []string) {
	for _, read := range h.fetches() {
		if read.Key == briefKey && read.Source == corral.SourceStale && !h.mayStall(read) && !h.under(cutHolds, 0, read.answer) {
			violations = append(violations, fmt.Sprintf("%v, which had expired, though nothing had failed", read))
		}
	}
	return violations
}

// hadValueAtHand reports whether an earlier fetch got a value from a server that
// nothing can have removed since. No episode outlasts a value's stale time, but
// briefKey has none.
func (h *history) hadValueAtHand(read *operation, fetches []*operation) bool {
	if read.Fresh || read.Key == briefKey || h.under(^limit(0), 0, read.answer) {
		return false
	}
	var removed instant
	for _, o := range h.operations {
		if o.outdates(read.Key) && !o.Soft && o.call < read.answer {
			removed = max(removed, o.answer)
		}
	}
	for _, l := range h.loads {
		if l.of.Key == read.Key && l.of.call > removed && slices.ContainsFunc(fetches, func(o *operation) bool {
			return o.reply.Value == l.id && o.answer < read.call && o.Source == corral.SourceL1
		}) {
			return true
		}
	}
	return false
}

// leasePassesOn is P4: whoever waits for a holder that was killed, or is frozen
// past its max_hold_ms, goes on at once. oneRebuild sees that only one rebuilds.
func leasePassesOn(h *history) (violations []string) {
	for _, l := range h.loads {
		free := l.end
		if !l.killed {
			free = l.start + seconds(l.of.MaxHold)
		}
		if !l.killed && (l.of.MaxHold == 0 || l.end < free) {
			continue
		}
		// Two rebuilds may follow.
		due := free + 2*slowLoad + slack
		for _, read := range h.fetches() {
			if read != l.of && read.Key == l.of.Key && read.call <= free && read.answer > due && !h.mayStall(read) {
				violations = append(violations, fmt.Sprintf("%v, long after the lease of %v was free", read, l))
			}
		}
	}
	return violations
}

// failingOriginIsSpared is P5.
func failingOriginIsSpared(h *history) (violations []string) {
	var series []*load
	for _, l := range h.rebuilds(flakyKey) {
		// A failure that the store lost, or never heard of, does not count.
		if len(series) > 0 && h.under(^limit(0), series[0].of.call, l.start) {
			series = nil
		}
		if n := len(series); n > 1 && l.start < series[n-1].end+min(firstBackoff<<(n-2), 10*time.Second)-clockError {
			violations = append(violations, fmt.Sprintf("%v came too soon after %d failures, the last %v", l, n, series[n-1]))
		}
		if series = append(series, l); !l.failed {
			series = nil
		}
	}
	for _, read := range h.fetches() {
		if read.Failure == failing && !strings.Contains(read.Message, errOrigin.Error()) && !strings.Contains(read.Message, "disconnected") {
			violations = append(violations, fmt.Sprintf("%v, without the cause", read))
		}
	}
	return violations
}

// cacheNeverTakesTheAppDown is P7. That an acknowledged invalidation was not dropped is P2.
func cacheNeverTakesTheAppDown(h *history) (violations []string) {
	for _, o := range h.operations {
		switch {
		case o.Failure == unexpected, o.Failure == unavailable && o.Do == fetch:
			violations = append(violations, o.String())
		case o.Failure == failing && o.Key != flakyKey && !h.under(cutHolds, 0, o.answer):
			violations = append(violations, fmt.Sprintf("%v, though its origin is sound", o))
		case (o.Failure == unavailable || withoutLease(o.Source)) && !h.inOutage(o):
			violations = append(violations, fmt.Sprintf("%v, with no outage", o))
		}
	}

	running := map[string][]*load{}
	for _, l := range h.loads {
		if l.of.Source != corral.SourceFallback || l.rides {
			continue
		}
		host := l.of.host
		running[host] = append(slices.DeleteFunc(running[host], func(other *load) bool { return other.end <= l.start }), l)
		if len(running[host]) > maxFallbacks {
			violations = append(violations, fmt.Sprintf("%s ran more than %d fallbacks: %v", host, maxFallbacks, running[host]))
		}
		if l.start-h.outageMet(l.of) > quickFallback {
			violations = append(violations, fmt.Sprintf("%v was slow to fall back", l))
		}
	}
	return violations
}

// outageMet is when o met the last outage that it did.
func (h *history) outageMet(o *operation) instant {
	met := o.call
	for _, w := range h.windows {
		if w.limits&(outage|proxiedOutage) != 0 && w.begin <= o.answer {
			met = max(met, w.begin)
		}
	}
	return met
}
