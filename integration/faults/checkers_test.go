//go:build slow

package faults_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

// story builds a history by hand. Its times are milliseconds.
type story struct{ *history }

func ms(n int) instant { return time.Duration(n) * time.Millisecond }

func (s story) op(host string, call, answer int, r request, got reply) *operation {
	o := &operation{request: r, reply: got, host: host, call: ms(call), answer: ms(answer)}
	s.operations = append(s.operations, o)
	return o
}

func (s story) rebuild(key string, start, end int) *load {
	id := s.nextID()
	l := &load{id: id, start: ms(start), end: ms(end), of: s.op(goHost, start, end, fetchOf(key), reply{Source: corral.SourceRebuilt, Value: id})}
	s.loads = append(s.loads, l)
	return l
}

func (s story) failedRebuild(start, end int) {
	l := s.rebuild(flakyKey, start, end)
	l.failed, l.of.reply = true, reply{Failure: originDown}
}

func (s story) fallback(key string, start, end int) *load {
	l := s.rebuild(key, start, end)
	l.of.Source = corral.SourceFallback
	return l
}

func (s story) read(call, answer int, source corral.Source, of *load) {
	s.op(goHost, call, answer, fetchOf(of.of.Key), reply{Source: source, Value: of.id})
}

// batch is a fetch of the loads' keys, which hits their values.
func (s story) batch(call, answer int, of ...*load) {
	var keys []string
	for _, l := range of {
		keys = append(keys, l.of.Key)
	}
	for _, l := range of {
		r := batchOf(keys...)
		r.Key = l.of.Key
		s.op(goHost, call, answer, r, reply{Source: corral.SourceHit, Value: l.id})
	}
}

func (s story) window(limits limit, begin, end int) {
	s.windows = append(s.windows, &window{limits, ms(begin), ms(end)})
}

// outdatedRead reads, at that time, a value whose invalidation returned at 30.
func (s story) outdatedRead(writer string, write request, at int, source corral.Source) {
	old := s.rebuild("a", 0, 10)
	s.op(writer, 20, 30, write, reply{})
	s.read(at, at+1, source, old)
}

// readAfterFailover has a direct reader miss a write. The new primary was agreed on at
// 1 s, and the old one has not yet heard of it.
func (s story) readAfterFailover(written, read int) {
	s.window(handover, 0, 1000)
	s.window(undoneWrites|storeAway, 0, 20_000)
	old := s.rebuild("a", 0, 10)
	s.op(goHost, written, written+10, hardKey, reply{})
	s.op(phpReader, read, read+1, fetchOf("a"), reply{Source: corral.SourceHit, Value: old.id})
}

func (s story) increments(answers ...int64) {
	for i, answer := range answers {
		s.op(goHost, 100*i, 100*i+10, request{Do: increment, Key: registerPrefix}, reply{Value: answer})
	}
}

var (
	hardKey = request{Do: invalidateKey, Key: "a"}
	softTag = request{Do: invalidateTag, Tag: tagOf("a"), Soft: true}
)

// killedNearAStop has a holder die at 10 ms, and its lease last for its max_hold_ms.
func (s story) killedNearAStop(stop int) {
	holder := s.rebuild("a", 0, 10)
	holder.killed, holder.of.Failure, holder.of.MaxHold = true, died, 20
	s.stops = append(s.stops, ms(stop))
	s.withCall(5, s.rebuild("a", 20_000, 20_010))
}

// standIn is an invalidation at 20 ms, and a stale read in an outage that began at the given time.
func (s story) standIn(writer string, outageFrom int) {
	old := s.rebuild(briefKey, 0, 10)
	s.op(writer, 20, 30, request{Do: invalidateAll}, reply{})
	s.window(outage, outageFrom, 9999)
	s.read(5000, 5001, corral.SourceStale, old)
}

func TestChecksCatchPlantedViolationsAndAllowOnlyTheStatedLimits(t *testing.T) {
	for name, test := range map[string]struct {
		// broken is the promise that must be reported, if any.
		broken string
		tell   func(story)
	}{
		"two rebuilds at once":         {"P1", func(s story) { s.rebuild("a", 0, 50); s.rebuild("a", 20, 70) }},
		"two rebuilds in an outage":    {"P1", func(s story) { s.window(storeAway, 0, 99); s.rebuild("a", 0, 50); s.rebuild("a", 20, 70) }},
		"two rebuilds after a loss":    {"P1", func(s story) { s.window(lostRecords, 0, 5); s.rebuild("a", 10, 50); s.rebuild("a", 20, 70) }},
		"one extra rebuild for a loss": {"", func(s story) { s.window(lostRecords, 5, 6); s.rebuild("a", 0, 50); s.rebuild("a", 20, 70) }},
		"two extra rebuilds for a loss": {"P1", func(s story) {
			s.window(lostRecords, 5, 6)
			s.rebuild("a", 0, 50)
			s.rebuild("a", 20, 70)
			s.rebuild("a", 30, 80)
		}},

		"old hit":                           {"P2", func(s story) { s.outdatedRead(phpHost, hardKey, 40, corral.SourceHit) }},
		"old hit during the write":          {"", func(s story) { s.outdatedRead(phpHost, hardKey, 25, corral.SourceHit) }},
		"old hit after all":                 {"P2", func(s story) { s.outdatedRead(phpHost, request{Do: invalidateAll}, 40, corral.SourceHit) }},
		"stale after a hard invalidation":   {"P2", func(s story) { s.outdatedRead(phpHost, hardKey, 40, corral.SourceStale) }},
		"stale after a soft invalidation":   {"", func(s story) { s.outdatedRead(phpHost, softTag, 40, corral.SourceStale) }},
		"old hit after a soft invalidation": {"P2", func(s story) { s.outdatedRead(phpHost, softTag, 40, corral.SourceHit) }},
		"old hit under eviction": {"P2", func(s story) {
			s.window(eviction|storeAway, 0, 99)
			s.outdatedRead(phpHost, hardKey, 40, corral.SourceHit)
		}},
		"copy that stands in":                   {"", func(s story) { s.standIn(nearHost, 15) }},
		"copy that stands in after own write":   {"P2", func(s story) { s.standIn(goHost, 15) }},
		"copy that stands in after it was told": {"P2", func(s story) { s.standIn(nearHost, 4000) }},
		"write undone by a failover":            {"", func(s story) { s.window(undoneWrites, 0, 35); s.outdatedRead(phpHost, hardKey, 40, corral.SourceHit) }},
		"replicated write undone": {"P2", func(s story) {
			s.replicated = true
			s.window(undoneWrites, 0, 35)
			s.outdatedRead(phpHost, hardKey, 40, corral.SourceHit)
		}},
		"old primary read under its voucher": {"", func(s story) { s.readAfterFailover(2300, 5200) }},
		"old primary read past its voucher":  {"P2", func(s story) { s.readAfterFailover(2300, 5300) }},
		"direct read of an undone write":     {"", func(s story) { s.readAfterFailover(2200, 9000) }},
		"old primary read with no server":    {"", func(s story) { s.window(proxiedOutage, 0, 9999); s.readAfterFailover(2300, 9000) }},
		"value from nowhere":                 {"P2", func(s story) { s.op(goHost, 0, 1, fetchOf("a"), reply{Source: corral.SourceHit, Value: 7}) }},

		"waiter woken by a timer": {"P3", func(s story) { s.read(0, 5000, corral.SourceHit, s.rebuild("a", 0, 10)) }},
		"waiter passed over": {"P3", func(s story) {
			for i := range 4 {
				s.rebuild("a", 2000*i, 2000*i+2000)
			}
			s.read(0, 8010, corral.SourceHit, s.rebuild("a", 8000, 8010))
		}},
		"wait with a value at hand": {"P3", func(s story) { s.read(20, 21, corral.SourceL1, s.rebuild("a", 5, 10)); s.rebuild("a", 30, 40) }},

		"batch that waits for its slowest key": {"", func(s story) { s.batch(0, 5010, s.rebuild("a", 0, 10), s.rebuild("b", 0, 5000)) }},
		"batch woken by a timer":               {"P3", func(s story) { s.batch(0, 5000, s.rebuild("a", 0, 2000), s.rebuild("b", 0, 2000)) }},
		"batch with an old hit": {"P2", func(s story) {
			s.op(phpHost, 20, 30, hardKey, reply{})
			s.batch(40, 41, s.rebuild("a", 0, 10), s.rebuild("b", 0, 10))
		}},

		"expired value served at once": {"stale-if-error", func(s story) { s.read(500, 501, corral.SourceStale, s.rebuild(briefKey, 0, 10)) }},
		"expired value in an outage": {"", func(s story) {
			s.window(outage, 400, 600)
			s.read(500, 501, corral.SourceStale, s.rebuild(briefKey, 0, 10))
		}},

		"takeover at the TTL": {"P4", func(s story) {
			holder := s.rebuild("a", 0, 10)
			holder.killed, holder.of.Failure = true, died
			s.withCall(5, s.rebuild("a", 10_000, 10_010))
		}},

		"holder killed as its server stops": {"", func(s story) { s.killedNearAStop(11) }},
		"holder killed before a stop":       {"P4", func(s story) { s.killedNearAStop(500) }},

		"no back-off":   {"P5", func(s story) { s.failedRebuild(0, 1); s.failedRebuild(2, 3); s.failedRebuild(4, 5) }},
		"back-off kept": {"", func(s story) { s.failedRebuild(0, 1); s.failedRebuild(2, 3); s.failedRebuild(110, 111) }},
		"no cause":      {"P5", func(s story) { s.op(goHost, 0, 1, fetchOf(flakyKey), reply{Failure: failing}) }},

		"copy within 2 s": {"", func(s story) { s.outdatedRead(phpHost, hardKey, 2020, corral.SourceL1) }},
		"copy past 2 s": {"P6", func(s story) {
			s.window(outage|silence, 0, 9999)
			s.outdatedRead(phpHost, hardKey, 2040, corral.SourceL1)
		}},
		"copy after own write": {"P6", func(s story) { s.outdatedRead(goHost, hardKey, 31, corral.SourceL1) }},

		"fallback with no outage": {"P7", func(s story) { s.fallback("a", 0, 10) }},
		"fallbacks in an outage":  {"", func(s story) { s.window(outage, 0, 99); s.fallback("a", 0, 10); s.fallback("a", 5, 10) }},
		"slow fallback":           {"P7", func(s story) { s.window(outage, 0, 9999); s.withCall(0, s.fallback("a", 6000, 6010)) }},
		"too many fallbacks": {"P7", func(s story) {
			s.window(outage, 0, 99)
			for range maxFallbacks + 1 {
				s.fallback("a", 0, 10)
			}
		}},
		"one fallback for a batch": {"", func(s story) {
			s.window(outage, 0, 99)
			for i, key := range batchKeys {
				s.fallback(key, 0, 10).rides = i > 0
			}
		}},
		"fetch that fails in an outage": {"P7", func(s story) { s.window(outage, 0, 99); s.op(goHost, 0, 1, fetchOf("a"), reply{Failure: unavailable}) }},

		"increments in order":      {"", func(s story) { s.increments(1, 2, 3) }},
		"increment applied twice":  {"linearizability", func(s story) { s.increments(1, 3) }},
		"counter lost":             {"", func(s story) { s.window(lostRecords, 150, 160); s.increments(1, 2, 1) }},
		"counter lost once again":  {"linearizability", func(s story) { s.window(lostRecords, 150, 160); s.increments(1, 2, 1, 1) }},
		"counter set back by loss": {"linearizability", func(s story) { s.window(lostRecords, 250, 260); s.increments(1, 2, 3, 3) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := story{&history{}}
			test.tell(s)
			var broken []string
			for _, promise := range slices.Sorted(maps.Keys(checks)) {
				if len(checks[promise](s.history)) > 0 {
					broken = append(broken, promise)
				}
			}
			if test.broken == "" && len(broken) > 0 || test.broken != "" && !slices.Contains(broken, test.broken) {
				t.Errorf("the checks report %q, want %q", broken, test.broken)
			}
		})
	}
}

// withCall moves the call of a load's fetch.
func (story) withCall(call int, l *load) *load {
	l.of.call = ms(call)
	return l
}
