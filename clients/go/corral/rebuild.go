package corral

import (
	"context"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/lease"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// spoiledMessage is the failure of a rebuild one of whose parts had been invalidated.
const spoiledMessage = "one of its parts could only be had stale"

// rebuild runs a job under its leases, in a goroutine of its own, and closes
// the channel when the tasks have their results.
func (r *runner) rebuild(caller context.Context, j *job) <-chan struct{} {
	done := make(chan struct{})
	if !r.life.Go(func() { r.runHeld(caller, j, done) }) {
		for _, t := range j.tasks {
			t.err = failed("fetch "+quote(t.item.key), ErrClosed)
		}
		r.leases.GiveUp(j.leases()...)
		close(done)
	}
	return done
}

// refresh runs a job that nobody waits for. If MaxRefreshes are running, it
// gives the leases up for a later caller to take.
func (r *runner) refresh(caller context.Context, j *job) {
	if !r.inBackground(func() { r.runRefresh(caller, j) }) {
		r.leases.GiveUp(j.leases()...)
	}
}

// inBackground runs f in a goroutine with a refresh permit, and reports false if it cannot.
func (r *runner) inBackground(f func()) bool {
	if !r.refreshes.TryAcquire(1) {
		return false
	}
	started := r.life.Go(func() {
		defer r.refreshes.Release(1)
		f()
	})
	if !started {
		r.refreshes.Release(1)
	}
	return started
}

// runRefresh needs a refresh permit.
func (r *runner) runRefresh(ctx context.Context, j *job) {
	j.background = true
	gone, leave := context.WithCancel(ctx)
	leave()
	<-r.rebuild(gone, j)
}

// runHeld does not cancel a loader with its caller until MaxHold has passed. Others
// may be waiting for it, and a rebuild that takes longer than its callers' deadlines
// would never finish. A load with no lease serves nobody else, and ends with its caller.
func (r *runner) runHeld(caller context.Context, j *job, done chan<- struct{}) {
	detached, leases := context.WithoutCancel(caller), j.leases()
	r.leases.Hold(detached, leases)

	parent := detached
	if len(leases) == 0 {
		parent = caller
	}
	ctx, cancel := r.life.Bind(parent)
	overdue := time.AfterFunc(r.opts.MaxHold, func() {
		select {
		case <-caller.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	// This is deferred for the sake of a loader that calls runtime.Goexit.
	defer func() {
		overdue.Stop()
		cancel()
		if t := j.tasks[0]; t.err != nil && len(leases) > 0 && caller.Err() != nil && !r.life.Ended() {
			r.opts.Logger.Warn("corral: a rebuild failed with no caller to tell", "cache", j.cache, "key", t.key, "error", t.err)
		}
		for _, t := range j.tasks {
			t.conclude(r.life.Ended())
		}
		r.leases.End(detached, leases, func() {
			for _, t := range j.tasks {
				t.publish()
			}
			close(done)
		})
	}()
	r.run(ctx, j)
}

func (j *job) leases() []*lease.Lease {
	leases := make([]*lease.Lease, 0, len(j.tasks))
	for _, t := range j.tasks {
		if t.lease != nil {
			leases = append(leases, t.lease)
		}
	}
	return leases
}

// conclude says how the task's lease is to end.
func (t *task) conclude(closing bool) {
	t.concluded = l1.Now()
	switch {
	case t.lease == nil:
	case isMissingPart(t.err):
		// The origin has answered, so nothing backs off. Without a pass, each waiter would take its turn to find that out.
		t.lease.Pass()
	case t.err != nil && closing:
		// A loader that Close cancelled says nothing about the origin.
	case t.err != nil:
		t.lease.Fail(failureMessage(t.err))
	case t.heritage.Spoiled:
		t.lease.Fail(spoiledMessage)
	case t.policy == nil:
		t.lease.Pass()
	default:
		t.lease.Fill(t.entry, t.policy, &t.heritage)
	}
}

// publish notes what the server made of the task's result, and hands the result to
// the callers that share its lease.
func (t *task) publish() {
	if t.lease == nil {
		return
	}
	t.refused = t.lease.Refused()
	filled := t.lease.Filled()
	if filled != nil {
		t.ends.Fresh = t.concluded + protocol.Duration(filled.GetFreshForMs())
		t.ends.Provisional = min(t.ends.Provisional, protocol.EndOf(filled.ProvisionalMs, t.concluded))
	}
	if filled.GetResult() == corralv1.FillResult_FILL_RESULT_STORED {
		t.entry.Version, t.entry.FreshForMs = filled.GetVersion(), filled.GetFreshForMs()
		t.entry.StaleForMs, t.entry.StaleIfErrorForMs = t.policy.GetStaleMs(), t.policy.GetStaleIfErrorMs()
	}
	t.lease.Share(t.shareable())
}
