package leases

import (
	"context"
	"time"

	"github.com/corral-cache/corral/leases/internal/record"
)

const (
	defaultWait = 5 * time.Second
	// A wait ends early by a fifth of the time to the caller's deadline, but by no
	// more than deadlineMargin, so that its answer arrives in time.
	deadlineMargin = 100 * time.Millisecond
)

// await waits until every open want is settled, and reports which of wants those were.
func (a *acquisition) await(ctx context.Context, wants []want) (waited []bool) {
	if len(a.open) == 0 {
		return nil
	}
	waited = make([]bool, len(wants))
	for i := range wants {
		waited[i] = !wants[i].settled()
	}
	defer a.observer.Waiting(ctx, a.namespace)()
	a.wake = make(chan struct{}, 1)
	if len(a.holding) > 0 {
		defer a.searchForCycles(ctx)()
	}
	for len(a.open) > 0 {
		if a.enlist(ctx) {
			a.sleep(ctx)
		}
		a.advance(ctx)
		a.nested.await(a.open)
	}
	return waited
}

func (a *acquisition) waitEnd(ctx context.Context, w *want) time.Time {
	wait := defaultWait
	if w.WaitMs != nil {
		wait = time.Duration(*w.WaitMs) * time.Millisecond
	}
	if deadline, ok := ctx.Deadline(); ok {
		left := deadline.Sub(a.arrived)
		wait = min(wait, left-min(deadlineMargin, left/5))
	}
	return a.arrived.Add(wait)
}

// enlist has every open want watch its key, and queue for its pool if that is
// full. It reports false if it had to turn one away.
func (a *acquisition) enlist(ctx context.Context) bool {
	refused := a.takePlaces(ctx, a.open)
	all := true
	for _, w := range a.open {
		var err error
		queueFull := w.poolFull && refused[a.poolOf(w)]
		if w.waiter == nil && !queueFull {
			w.waiter, err = a.watches.join(ctx, name{a.namespace, w.Key}, w.epoch, int(w.MaxWaiters), a.wake)
		}
		switch {
		case err != nil && w.decision.Response.Entry == nil:
			a.settle(w, nil, err)
		case w.waiter == nil || queueFull:
			a.settle(w, w.decision.Response, nil)
		case w.decision.Step == record.Wait:
			a.watches.readWithin(w.waiter, time.Duration(w.snap.Lease.LiveUntil-a.now())*time.Millisecond)
		}
		all = all && !w.settled()
	}
	return all
}

// sleep waits until an open want has reason to decide again.
func (a *acquisition) sleep(ctx context.Context) {
	end := a.waitEnd(ctx, a.open[0])
	for _, w := range a.open[1:] {
		if own := a.waitEnd(ctx, w); own.Before(end) {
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
	for _, w := range a.open {
		if err != nil {
			a.settle(w, nil, err)
		} else if snap := w.waiter.latest.Swap(nil); snap != nil {
			w.snap = snap
		}
	}
}

func (a *acquisition) stopWatching(w *want) {
	if w.waiter != nil {
		a.watches.leave(w.waiter)
		w.waiter = nil
	}
}
