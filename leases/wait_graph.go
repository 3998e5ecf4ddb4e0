package leases

import (
	"cmp"
	"slices"

	"github.com/corral-cache/corral/internal/stored"
)

// waitGraph is what one wait has read of the notes: who keeps it waiting, and who keeps them.
// It has only waits that are older than its own, so each cycle is found by its youngest wait alone.
type waitGraph struct {
	own *stored.Wait
	// waits has the waits by id, own included.
	waits map[uint64]*stored.Wait
	// waitsOf has, for each lease, the ids of the waits that its holder is in.
	waitsOf map[uint64][]uint64
}

// older orders waits alike on all servers, whatever their clocks say.
func older(a, b *stored.Wait) bool {
	return cmp.Or(cmp.Compare(a.BeganAt, b.BeganAt), cmp.Compare(a.Id, b.Id)) < 0
}

// cycles returns the leases that the own wait awaits, and that cannot end before it does.
func (g *waitGraph) cycles() []uint64 {
	holds, awaitedBy := map[uint64][]uint64{}, map[uint64][]uint64{}
	for lease, ids := range g.waitsOf {
		for _, id := range ids {
			holds[id] = append(holds[id], lease)
		}
	}
	for id, wait := range g.waits {
		for _, lease := range wait.Awaited {
			awaitedBy[lease] = append(awaitedBy[lease], id)
		}
	}
	blocked := map[uint64]bool{}
	for next := []uint64{g.own.Id}; len(next) > 0; next = next[1:] {
		for _, lease := range holds[next[0]] {
			if !blocked[lease] {
				blocked[lease], next = true, append(next, awaitedBy[lease]...)
			}
		}
		delete(holds, next[0])
	}
	return slices.DeleteFunc(slices.Clone(g.own.Awaited), func(lease uint64) bool { return !blocked[lease] })
}

// provenSince keeps what an earlier graph also had, of the waits that have beaten since.
// A note may outlive its wait, and notes are read one after another, so one graph can
// show a cycle that never was. A cycle in this one was whole when the earlier had been read.
func (g *waitGraph) provenSince(earlier *waitGraph) *waitGraph {
	proven := &waitGraph{own: &stored.Wait{Id: g.own.Id}, waits: map[uint64]*stored.Wait{}, waitsOf: g.waitsOf}
	for id, wait := range g.waits {
		before := earlier.waits[id]
		if before == nil || wait.Beat <= before.Beat {
			continue
		}
		proven.waits[id] = &stored.Wait{Id: id, Awaited: slices.DeleteFunc(slices.Clone(wait.Awaited), func(lease uint64) bool {
			_, found := slices.BinarySearch(before.Awaited, lease)
			return !found
		})}
	}
	proven.own = cmp.Or(proven.waits[g.own.Id], proven.own)
	return proven
}
