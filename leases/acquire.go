package leases

import (
	"context"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	defaultWait = 5 * time.Second
	// A wait ends a fifth of the time before the caller's deadline, and at most this.
	deadlineMargin = 100 * time.Millisecond
)

// call is one key of an acquisition.
type call struct {
	want
	result *Result[*corralv1.AcquireLeaseResponse]
	// snap is the newest read, always one that was sent after the call arrived.
	snap *snapshot
	// decision is what snap last came to.
	decision decision
	// epoch is the key's wake count before snap was read.
	epoch uint32
	// poolFull means that the call would be granted if its pool had room.
	poolFull bool
	// behind is another call's attempt at the lease that this one wants.
	behind *gate
	waiter *waiter
}

func (k *call) settled() bool { return k.result.Response != nil || k.result.Err != nil }

// acquisition is one AcquireLease or BatchAcquireLease in progress.
type acquisition struct {
	*Coordinator
	namespace     string
	separateSlots bool
	// open has the calls that are not settled.
	open    []*call
	arrived time.Time
	spent   budget
	// granted has the leases that this acquisition made or found again.
	granted []claim
	// wake is signalled by a new snapshot or a turn at a pool. It is made on first use.
	wake   chan struct{}
	places map[poolLimit]*place
}

// Acquire answers each request with a value or a lease, waiting as they allow.
// Once it has a lease it waits no more, since whoever it would wait for may be
// waiting for that lease.
func (c *Coordinator) Acquire(ctx context.Context, namespace string, requests []*corralv1.AcquireLeaseRequest, separateSlots bool) []Result[*corralv1.AcquireLeaseResponse] {
	results := make([]Result[*corralv1.AcquireLeaseResponse], len(requests))
	calls := make([]call, len(requests))
	a := &acquisition{Coordinator: c, namespace: namespace, separateSlots: separateSlots, open: make([]*call, len(calls)), arrived: time.Now()}
	for i, request := range requests {
		calls[i].AcquireLeaseRequest, calls[i].result, a.open[i] = request, &results[i], &calls[i]
	}
	a.readOwn(ctx, a.open)
	for _, k := range a.open {
		if k.snap.err == nil {
			k.noteFirstRead(&k.snap.record, c.moment(k.snap.ledger))
			k.snap.err = k.resume(name{namespace, k.Key})
		}
	}
	a.advance(ctx)
	waited := a.await(ctx, calls)
	c.observer.Acquired(namespace, requests, results, waited)
	a.takePlaces(nil)
	if ctx.Err() != nil {
		a.abandon(ctx, a.granted)
	}
	return results
}

func (a *acquisition) readOwn(ctx context.Context, calls []*call) {
	keys := make([]string, len(calls))
	for i, k := range calls {
		keys[i], k.epoch = k.Key, a.watches.epoch(name{a.namespace, k.Key}).Load()
	}
	snaps := a.read(ctx, a.namespace, keys)
	for i, k := range calls {
		k.snap = &snaps[i]
	}
}

// advance settles every call that its snapshot allows, and leaves the others in open.
func (a *acquisition) advance(ctx context.Context) {
	for calls := a.open; len(calls) > 0; {
		var granting []*call
		for _, k := range calls {
			if a.decide(k); !k.settled() && k.decision.step != wait {
				granting = append(granting, k)
			}
		}
		// A call is overtaken only by another caller's progress, and its next
		// decision is then almost always to answer or to wait.
		if calls = a.grant(ctx, granting); len(calls) > 0 {
			a.readOwn(ctx, calls)
		}
	}

	open := a.open[:0]
	for _, k := range a.open {
		if !k.settled() && (len(a.granted) > 0 || k.canServe() || !time.Now().Before(a.waitEnd(ctx, k))) {
			if !k.canServe() {
				k.decision.response.WaitToken = k.snap.waitToken(name{a.namespace, k.Key}, a.moment(k.snap.ledger))
			}
			a.settle(k, k.decision.response, nil)
		}
		if !k.settled() {
			open = append(open, k)
		}
	}
	a.open = open
}

func (a *acquisition) decide(k *call) {
	if k.settled() {
		return
	}
	if k.snap.err != nil {
		a.refuse(k, k.snap.err)
		return
	}
	if k.snap.Value != nil && !k.snap.hasBytes() {
		k.damaged = k.snap.Value.Version
	}
	k.poolFull = false
	if k.decision = k.snap.decide(&k.want, a.moment(k.snap.ledger)); k.decision.step == answer {
		a.settle(k, k.decision.response, nil)
	} else if k.decision.step == wait {
		k.behind = nil
	}
}

// canServe reports whether the call has a value that is better than waiting.
func (k *call) canServe() bool {
	freshness := k.decision.response.Entry.GetFreshness()
	return freshness == corralv1.Freshness_FRESHNESS_FRESH || freshness == corralv1.Freshness_FRESHNESS_STALE
}

func (a *acquisition) settle(k *call, response *corralv1.AcquireLeaseResponse, err error) {
	if !a.spent.admits(response.GetEntry()) {
		if response.Outcome == corralv1.Outcome_OUTCOME_GRANTED {
			response.Entry = nil
		} else {
			response, err = nil, ErrFetchSingly
		}
	}
	k.result.Response, k.result.Err = response, err
	if k.waiter != nil {
		a.watches.leave(k.waiter)
	}
	k.snap, k.waiter = nil, nil
}

func (a *acquisition) waitEnd(ctx context.Context, k *call) time.Time {
	wait := defaultWait
	if k.WaitMs != nil {
		wait = time.Duration(*k.WaitMs) * time.Millisecond
	}
	if deadline, ok := ctx.Deadline(); ok {
		left := deadline.Sub(a.arrived)
		wait = min(wait, left-min(deadlineMargin, left/5))
	}
	return a.arrived.Add(wait)
}

// sleep waits until an open call has reason to decide again.
func (a *acquisition) sleep(ctx context.Context) {
	if a.wake == nil {
		a.wake = make(chan struct{}, 1)
	}
	if !a.enlist() {
		return
	}
	end := a.waitEnd(ctx, a.open[0])
	for _, k := range a.open {
		if own := a.waitEnd(ctx, k); own.Before(end) {
			end = own
		}
	}
	timer := time.NewTimer(time.Until(end))
	defer timer.Stop()

	select {
	case <-a.wake:
	case <-timer.C:
	case <-ctx.Done():
	case <-a.stopping:
	}
	a.yield(ctx)
	err := a.interrupted(ctx)
	for _, k := range a.open {
		if err != nil {
			a.settle(k, nil, err)
		} else if snap := k.waiter.latest.Swap(nil); snap != nil {
			k.snap = snap
		}
	}
}

// enlist has every open call watch its key, and queue for its pool if that is
// full. It reports false if it had to turn one away.
func (a *acquisition) enlist() bool {
	refused := a.takePlaces(a.open)
	all := true
	for _, k := range a.open {
		var err error
		if k.waiter == nil && !refused[k.waitsFor(a.namespace)] {
			k.waiter, err = a.watches.join(name{a.namespace, k.Key}, k.epoch, int(k.MaxWaiters), a.wake)
		}
		switch {
		case err != nil && k.decision.response.Entry == nil:
			a.settle(k, nil, err)
		case k.waiter == nil || refused[k.waitsFor(a.namespace)]:
			a.settle(k, k.decision.response, nil)
		case k.decision.step == wait:
			a.watches.readWithin(k.waiter, time.Duration(k.snap.Lease.LiveUntil-a.now())*time.Millisecond)
		}
		all = all && !k.settled()
	}
	return all
}
