package acquire

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/lease"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// failedWaitPause paces a caller whose waits all fail while its other requests are answered.
const failedWaitPause = 25 * time.Millisecond

// A call is one AcquireLease or BatchAcquireLease, over all its attempts.
type call struct {
	grants lease.Call
	batch  corralv1.BatchAcquireLeaseRequest
	// until is when the server stops waiting; zero if the last attempt did not wait.
	until time.Time
	// waitMs is the time that is left until then. The requests point to it.
	waitMs uint64
	// failed says that an attempt has failed, and refused that one was turned away
	// by a server with too many waiters.
	failed, refused bool

	// The reply is one, if there is one request, and else results.
	one     *corralv1.AcquireLeaseResponse
	results []*corralv1.BatchAcquireLeaseResult
}

// A manner is how requests are sent.
type manner struct {
	// The server may wait until then; the zero time means not at all.
	until time.Time
	// These are the batch's fields of the same names.
	separateSlots bool
	holding       []*corralv1.Lease
}

// send asks for the answers' requests, and fills the answers in.
func (a *Asker) send(ctx context.Context, answers []*Answer, how manner) {
	if turnedAway := a.call(ctx, answers, how); len(turnedAway) > 0 {
		// Their server is shunned by now, so another is asked.
		a.call(ctx, turnedAway, how)
	}
}

// call makes one call. Unless that waits, it returns the answers that failed, beside
// others that did not, for a cause that concerns only their server.
func (a *Asker) call(ctx context.Context, answers []*Answer, how manner) (turnedAway []*Answer) {
	c := &call{grants: a.leases.NewCall(), until: how.until}
	defer c.grants.Finish()
	c.batch.Namespace, c.batch.Requests = a.conn.Namespace, a.requests(answers, &c.waitMs)
	c.batch.SeparateSlots, c.batch.Holding = how.separateSlots, how.holding

	var err error
	if how.until.IsZero() {
		err = a.conn.Read(ctx, c.attempt)
	} else {
		err = a.waitFor(ctx, c)
	}
	for i, answer := range answers {
		answer.Response, answer.Err, answer.WaitedUntil = c.one, err, c.until
		if err == nil && c.one == nil {
			if answer.Response = c.results[i].GetResponse(); answer.Response == nil {
				answer.Err = fleet.ItemError(c.results[i].GetError())
			}
			if answer.Err != nil && fleet.OfServer(answer.Err) && how.until.IsZero() {
				turnedAway = append(turnedAway, answer)
			}
		}
		answer.Lease = c.grants.Lease(answer.request.Key, answer.Response)
	}
	return turnedAway
}

func (a *Asker) requests(answers []*Answer, waitMs *uint64) []*corralv1.AcquireLeaseRequest {
	ids := calls.RandomIDs(len(answers))
	slab := make([]corralv1.AcquireLeaseRequest, len(answers))
	requests := make([]*corralv1.AcquireLeaseRequest, len(answers))
	for i, answer := range answers {
		from, req := &answer.request, &slab[i]
		req.Key, req.WaitMs, req.WaitToken = from.Key, waitMs, from.WaitToken
		req.RequestId = ids[i*calls.IDLength:][:calls.IDLength]
		req.LeaseTtlMs, req.MaxWaiters = protocol.Millis(a.opts.LeaseTTL), uint32(a.opts.MaxWaiters)
		req.MinFreshMs, req.RequireFresh, req.RejectVersion = uint64(from.MinFresh.Milliseconds()), from.RequireFresh, from.Reject
		req.Pool, req.PoolLimit = from.Pool, uint32(from.PoolLimit)
		if from.Beta != 1 {
			req.Beta = &from.Beta
		}
		requests[i] = req
	}
	return requests
}

// waitFor repeats a wait that failed as a request that does not wait. That still
// finds a grant whose answer was lost, and its failure means that Corral is away.
// After a refusal the repeats do wait: a server with too many waiters would answer
// a request that does not, and then refuse the next wait too.
func (a *Asker) waitFor(ctx context.Context, c *call) error {
	ctx, cancel := a.conn.Life.Bind(ctx)
	defer cancel()
	until := c.until
	err := a.conn.Fleet.Do(ctx, fleet.Call{Wait: max(0, time.Until(until))}, func(ctx context.Context, server *fleet.Server) error {
		if !c.failed || c.refused {
			c.until, c.waitMs = until, protocol.Millis(time.Until(until))
		} else if !c.until.IsZero() {
			life.Sleep(ctx, failedWaitPause)
			c.until, c.waitMs = time.Time{}, 0
		}
		return c.attempt(ctx, server)
	})
	if fleet.OfKey(err) {
		life.Sleep(ctx, failedWaitPause)
	}
	if err != nil && a.conn.Life.Ended() {
		return life.ErrClosed
	}
	return err
}

func (c *call) attempt(ctx context.Context, server *fleet.Server) (err error) {
	holdID, requests := c.grants.Attempt(server), c.batch.GetRequests()
	for _, request := range requests {
		request.HoldId = holdID
	}
	if len(requests) == 1 {
		requests[0].Namespace, requests[0].Holding = c.batch.GetNamespace(), c.batch.GetHolding()
		c.one, err = calls.StubOf(server).AcquireLease(ctx, requests[0])
	} else {
		c.results, err = sendBatch(ctx, server, &c.batch)
	}
	if err != nil {
		c.failed, c.refused = true, c.refused || status.Code(err) == codes.ResourceExhausted
		c.grants.Failed(err)
	}
	return err
}

func sendBatch(ctx context.Context, server *fleet.Server, batch *corralv1.BatchAcquireLeaseRequest) ([]*corralv1.BatchAcquireLeaseResult, error) {
	resp, err := calls.StubOf(server).BatchAcquireLease(ctx, batch)
	if err != nil {
		return nil, err
	}
	return resp.GetResults(), calls.CheckReads(server, resp.GetResults(), len(batch.GetRequests()))
}
