package leases

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases/internal/record"
)

// want is one key of an acquisition, and its progress.
type want struct {
	record.Want
	result *Result[*corralv1.AcquireLeaseResponse]
	// snap is the newest read, always one that was sent after the call arrived.
	snap *snapshot
	// decision is what snap last came to.
	decision record.Decision
	// epoch is the key's wake count before snap was read.
	epoch uint32
	// poolFull means that the want would be granted a lease if its pool had room.
	poolFull bool
	// behind is another call's attempt at this key's lease.
	behind *gate
	waiter *waiter
	// why is set once the want has a new lease or a pass.
	why *Why
}

func (w *want) settled() bool { return w.result.Response != nil || w.result.Err != nil }

// canServe reports whether the want has a value that is better than waiting.
func (w *want) canServe() bool {
	freshness := w.decision.Response.Entry.GetFreshness()
	return freshness == corralv1.Freshness_FRESHNESS_FRESH || freshness == corralv1.Freshness_FRESHNESS_STALE
}

// acquisition is one AcquireLease or BatchAcquireLease in progress.
type acquisition struct {
	*Coordinator
	namespace     string
	separateSlots bool
	// open has the wants that are not settled.
	open    []*want
	arrived time.Time
	size    replySize
	// granted has the leases that this acquisition made or found again.
	granted []claim
	// wake is signalled by a new snapshot or a turn at a pool. It is made on first use.
	wake   chan struct{}
	places map[poolLimit]*place
	// holding has the ids of the caller's leases. With any, nested is set while the call waits.
	holding []uint64
	nested  *nestedWait
}

// Acquire answers each request with a value or a lease, waiting as they allow.
// Once it has a lease it waits no more, since whoever it would wait for may be
// waiting for that lease. A caller inside a loader names the leases that it is holding.
func (c *Coordinator) Acquire(ctx context.Context, namespace string, requests []*corralv1.AcquireLeaseRequest, separateSlots bool, holding ...*corralv1.Lease) []Result[*corralv1.AcquireLeaseResponse] {
	results := make([]Result[*corralv1.AcquireLeaseResponse], len(requests))
	wants := make([]want, len(requests))
	a := &acquisition{Coordinator: c, namespace: namespace, separateSlots: separateSlots, open: make([]*want, len(wants)), arrived: time.Now()}
	for _, lease := range holding {
		token, err := record.ParseToken(lease.LeaseToken)
		if err != nil {
			return slices.Repeat([]Result[*corralv1.AcquireLeaseResponse]{{Err: fmt.Errorf("holding.%w", err)}}, len(requests))
		}
		a.holding = append(a.holding, token.ID())
	}
	for i, request := range requests {
		if len(holding) > 0 && request.Pool != "" {
			// The pool's slots may all be taken by loaders that wait for this call.
			request = proto.CloneOf(request)
			request.Pool = ""
		}
		wants[i].AcquireLeaseRequest, wants[i].result, a.open[i] = request, &results[i], &wants[i]
	}
	delivered := false
	// This is deferred so that a panic leaves nothing for other calls to wait on.
	defer func() {
		for _, w := range a.open {
			a.stopWatching(w)
		}
		a.takePlaces(ctx, nil)
		if !delivered {
			a.abandon(ctx, a.granted)
		}
	}()

	a.readOwn(ctx, a.open)
	for _, w := range a.open {
		if w.snap.err == nil {
			w.NoteFirstRead(&w.snap.Record, c.moment(w.snap.ledger))
			w.snap.err = w.Resume(namespace)
		}
	}
	a.advance(ctx)
	waited := a.await(ctx, wants)
	c.observer.Acquired(namespace, Acquired{requests, results, waited, whysOf(wants)})
	delivered = ctx.Err() == nil
	return results
}

func (a *acquisition) readOwn(ctx context.Context, wants []*want) {
	keys := make([]string, len(wants))
	for i, w := range wants {
		keys[i], w.epoch = w.Key, a.watches.epoch(name{a.namespace, w.Key}).Load()
	}
	snaps := a.read(ctx, a.namespace, keys)
	for i, w := range wants {
		w.snap = &snaps[i]
	}
}

// advance settles every want that its snapshot allows, and leaves the others in open.
func (a *acquisition) advance(ctx context.Context) {
	for wants := a.open; len(wants) > 0; {
		var granting []*want
		for _, w := range wants {
			if a.decide(w); !w.settled() && w.decision.Step != record.Wait {
				granting = append(granting, w)
			}
		}
		// This loop ends: a want is overtaken only by another caller's progress, and
		// its next decision is then almost always to answer or to wait.
		if wants = a.grant(ctx, granting); len(wants) > 0 {
			a.readOwn(ctx, wants)
		}
	}

	open := a.open[:0]
	for _, w := range a.open {
		if !w.settled() && (len(a.granted) > 0 || w.canServe() || !time.Now().Before(a.waitEnd(ctx, w))) {
			if !w.canServe() {
				w.decision.Response.WaitToken = w.snap.WaitToken(a.namespace, w.Key, a.moment(w.snap.ledger))
			}
			a.settle(w, w.decision.Response, nil)
		}
		if !w.settled() {
			open = append(open, w)
		}
	}
	a.open = open
}

func (a *acquisition) decide(w *want) {
	if w.settled() {
		return
	}
	if w.snap.err != nil {
		a.refuse(w, w.snap.err)
		return
	}
	w.NoteDamage(&w.snap.Record)
	w.poolFull = false
	if w.decision = w.snap.Decide(&w.Want, a.moment(w.snap.ledger)); w.decision.Step == record.Answer {
		a.settle(w, w.decision.Response, nil)
	} else if w.decision.Step == record.Wait {
		if w.behind = nil; a.nested.closesCycle(w) {
			a.observer.BrokeCycle(a.namespace)
			a.settle(w, w.snap.Pass(a.now()), nil)
		}
	}
}

// refuse settles a want that the store has failed. An entry that it read earlier
// is better than the error.
func (a *acquisition) refuse(w *want, err error) {
	if w.decision.Response.GetEntry() != nil {
		a.settle(w, w.decision.Response, nil)
	} else {
		a.settle(w, nil, err)
	}
}

func (a *acquisition) settle(w *want, response *corralv1.AcquireLeaseResponse, err error) {
	if !a.size.addEntry(response.GetEntry()) {
		if response.Outcome == corralv1.Outcome_OUTCOME_GRANTED {
			response.Entry = nil
		} else {
			response, err = nil, ErrFetchSingly
		}
	}
	if outcome := response.GetOutcome(); outcome == corralv1.Outcome_OUTCOME_PASS || outcome == corralv1.Outcome_OUTCOME_GRANTED && w.decision.Step != record.Regrant {
		w.why = new(w.snap.Why(&w.Want, record.Moment{Now: a.now(), Ledger: w.snap.ledger}))
	}
	w.result.Response, w.result.Err, w.snap = response, err, nil
	a.stopWatching(w)
}
