package leases

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/leases/internal/record"
)

const (
	// searchEvery is how long a nested wait lasts before it is noted, and the pause between its searches.
	searchEvery = 250 * time.Millisecond
	// maxSuspicions bounds the earlier searches that a cycle may be proven against.
	maxSuspicions = 8
)

// nestedWait is the wait of a caller that holds leases, and so may be in a cycle of
// waits. Its search runs beside the acquisition, which it never holds up.
type nestedWait struct {
	*Coordinator
	namespace string
	wake      chan<- struct{}
	// over is closed when the wait ends.
	over chan struct{}
	// awaited is what the acquisition waits for, and cyclic the leases among those that it must give up on.
	awaited atomic.Pointer[[]awaitedLease]
	cyclic  atomic.Pointer[[]uint64]

	// The rest belongs to the search. unnoted has the caller's leases whose notes lack this wait.
	holding, unnoted []uint64
	// noted is the wait as it was last written.
	noted *stored.Wait
	// suspicions are the last searches, as long as each showed a cycle.
	suspicions []*waitGraph
}

type awaitedLease struct {
	key string
	id  uint64
}

func idsOf(leases []awaitedLease) []uint64 {
	ids := make([]uint64, len(leases))
	for i, lease := range leases {
		ids[i] = lease.id
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// searchForCycles runs until the function that it returns is called.
func (a *acquisition) searchForCycles(ctx context.Context) (stop func()) {
	end := a.arrived
	for _, w := range a.open {
		if own := a.waitEnd(ctx, w); own.After(end) {
			end = own
		}
	}
	now := a.now()
	n := &nestedWait{
		Coordinator: a.Coordinator, namespace: a.namespace, wake: a.wake, over: make(chan struct{}), holding: a.holding, unnoted: a.holding,
		noted: &stored.Wait{Id: a.random(), BeganAt: now, KeepUntil: now + (time.Until(end) + searchEvery).Milliseconds()},
	}
	a.nested = n
	n.await(a.open)
	a.later(ctx, n.run)
	return func() { close(n.over) }
}

// await tells the search what the wants now wait for.
func (n *nestedWait) await(wants []*want) {
	if n == nil {
		return
	}
	var awaited []awaitedLease
	for _, w := range wants {
		if w.decision.Step == record.Wait {
			awaited = append(awaited, awaitedLease{w.Key, w.snap.TokenOf(w.snap.Lease).ID()})
		}
	}
	n.awaited.Store(&awaited)
}

// closesCycle reports whether the want's wait for its key's lease would never end.
func (n *nestedWait) closesCycle(w *want) bool {
	if n == nil {
		return false
	}
	cyclic := n.cyclic.Load()
	return cyclic != nil && slices.Contains(*cyclic, w.snap.TokenOf(w.snap.Lease).ID())
}

func (n *nestedWait) run(ctx context.Context) {
	if !n.pause() {
		return
	}
	defer n.dropWait(ctx, n.noted.Id, n.holding)
	for again := true; again; again = n.pause() {
		// What the store fails is tried again after the pause.
		n.unnoted = n.noteHolding(ctx, n.noted, n.unnoted)
		awaited := *n.awaited.Load()
		graph := n.readGraph(ctx, n.noted, idsOf(awaited), n.over)
		// Only a wait for a holder that waits too can be in a cycle.
		if n.note(ctx, awaited, len(graph.waitsOf) > 0) {
			graph.own, graph.waits[n.noted.Id] = n.noted, n.noted
			n.judge(graph)
		}
	}
}

func (n *nestedWait) pause() (goOn bool) {
	select {
	case <-n.over:
		return false
	case <-time.After(searchEvery):
		return true
	}
}

// note writes the wait's note if it has changed. A beat always writes it, to prove
// that the wait goes on, and with only the leases that the store says are live.
func (n *nestedWait) note(ctx context.Context, awaited []awaitedLease, beat bool) (ok bool) {
	next := proto.CloneOf(n.noted)
	if beat {
		awaited = n.stillLive(ctx, awaited)
		next.Beat++
	}
	if next.Awaited = idsOf(awaited); !beat && slices.Equal(next.Awaited, n.noted.Awaited) {
		return true
	}
	if ok = n.noteWait(ctx, next); ok {
		n.noted = next
	}
	return ok
}

func (n *nestedWait) stillLive(ctx context.Context, leases []awaitedLease) (live []awaitedLease) {
	keys := make([]string, len(leases))
	for i, lease := range leases {
		keys[i] = lease.key
	}
	for i, snap := range n.load(ctx, n.namespace, keys, store.MetaOnly) {
		if snap.err == nil && snap.LiveLeaseID(n.now()) == leases[i].id {
			live = append(live, leases[i])
		}
	}
	return live
}

// judge wakes the acquisition if a search proves a cycle that an earlier one showed.
func (n *nestedWait) judge(graph *waitGraph) {
	if len(graph.cycles()) == 0 {
		n.suspicions = nil
		return
	}
	var cyclic []uint64
	for _, earlier := range n.suspicions {
		cyclic = append(cyclic, graph.provenSince(earlier).cycles()...)
	}
	n.suspicions = append(n.suspicions[max(0, len(n.suspicions)+1-maxSuspicions):], graph)
	if len(cyclic) > 0 {
		n.cyclic.Store(&cyclic)
		signal(n.wake)
	}
}
