package corral

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// A question is the part of an AcquireLease request that callers must agree on
// to share it.
type question struct {
	key          string
	pool         Pool
	beta         float64
	minFresh     time.Duration
	reject       uint64
	requireFresh bool
	// waitToken is that of the first answer that had one.
	waitToken string
}

// A query is one AcquireLease request and its answer. Callers join it only
// before it is sent, or with its wait token, which is why sharing it keeps P2.
//
// It is not cancelled with its callers: a grant in a reply that nobody read
// would block the key until the lease ran out.
type query struct {
	question
	callers int
	// refs counts the sender, until it has the answer, and the callers that have
	// not given up. A caller that takes the answer deals with its grant.
	refs atomic.Int32

	answered <-chan struct{}
	resp     *corralv1.AcquireLeaseResponse
	err      error
	grant    *grant
	// retried says that it was sent again without a wait: its server failed, or a
	// full reply left it out.
	retried bool
	// until is when its wait ends, if it is one of the waitRoom's.
	until time.Time
}

// A grant is a lease that several callers were told of. One of them claims it.
type grant struct {
	token   string
	claimed atomic.Bool
	// ended is closed once the lease is filled or released. entry is then the
	// result, if there is one that others may have.
	ended chan struct{}
	entry *corralv1.Entry
}

func (g *grant) claim() bool { return g != nil && g.claimed.CompareAndSwap(false, true) }

func (c *Client) endGrant(g *grant) {
	close(g.ended)
	c.running.Done()
}

func newQuery(q question, answered <-chan struct{}) *query {
	created := &query{question: q, answered: answered}
	created.refs.Store(1)
	return created
}

// join needs the lock that closes the query to newcomers.
func (q *query) join() {
	q.callers++
	q.refs.Add(1)
}

// answer runs in a goroutine that Close waits for.
func (c *Client) answer(q *query) {
	if q.resp.GetOutcome() == corralv1.Outcome_OUTCOME_GRANTED {
		q.grant = &grant{token: q.resp.GetLeaseToken(), ended: make(chan struct{})}
		// Close waits for the grant's end, or its release would find no connection.
		c.running.Add(1)
	}
	c.leave(q)
}

func (c *Client) leave(q *query) {
	if q.refs.Add(-1) == 0 && q.grant.claim() {
		c.giveUp(&task{key: q.key, grant: q.grant})
	}
}

// acquire sends the queries' questions in one call, and sets each resp or err.
// The server may wait until the given time; the zero time means not at all.
func (c *Client) acquire(ctx context.Context, queries []*query, until time.Time, separateSlots bool) {
	wait := &serverWait{until: until}
	requests := c.requests(queries, &wait.ms)
	if len(queries) == 1 {
		q := queries[0]
		requests[0].Namespace = c.opts.Namespace
		q.resp, q.err = sendAcquire(ctx, c, wait, stub.AcquireLease, requests[0])
		q.retried = wait.dropped
		return
	}
	resp, err := sendAcquire(ctx, c, wait, batchAcquire,
		&corralv1.BatchAcquireLeaseRequest{Namespace: c.opts.Namespace, Requests: requests, SeparateSlots: separateSlots})
	for i, q := range queries {
		if q.err, q.retried = err, wait.dropped; err != nil {
			continue
		}
		result := resp.GetResults()[i]
		if q.resp = result.GetResponse(); q.resp == nil {
			q.err = itemError(result.GetError())
		}
	}
}

func (c *Client) requests(queries []*query, wait *uint64) []*corralv1.AcquireLeaseRequest {
	ids := requestIDs(len(queries))
	slab := make([]corralv1.AcquireLeaseRequest, len(queries))
	requests := make([]*corralv1.AcquireLeaseRequest, len(queries))
	for i, q := range queries {
		req := &slab[i]
		req.Key, req.WaitMs, req.WaitToken = q.key, wait, q.waitToken
		req.RequestId = ids[i*requestIDLength:][:requestIDLength]
		req.LeaseTtlMs, req.MaxWaiters = millis(c.opts.LeaseTTL), uint32(c.opts.MaxWaiters)
		req.MinFreshMs, req.RequireFresh, req.RejectVersion = uint64(q.minFresh.Milliseconds()), q.requireFresh, q.reject
		req.Pool, req.PoolLimit = q.pool.Name, uint32(q.pool.Limit)
		if q.beta != 1 {
			req.Beta = &q.beta
		}
		requests[i] = req
	}
	return requests
}

// failedWaitPause paces a caller whose waits all fail while its other requests are answered.
const failedWaitPause = 25 * time.Millisecond

// serverWait is the wait of one call, over its attempts.
type serverWait struct {
	until time.Time
	// ms is the time that is left. The requests point to it.
	ms uint64
	// dropped says that the last attempt did not wait.
	dropped bool
}

// sendAcquire repeats a wait that failed as a request that does not wait. That
// still finds a grant whose reply was lost, and its failure means that Corral is away.
func sendAcquire[Req, Resp any](ctx context.Context, c *Client, wait *serverWait, call method[Req, Resp], req *Req) (*Resp, error) {
	if wait.until.IsZero() {
		return read(ctx, c, call, req)
	}
	ctx, cancel := c.untilClosed(ctx)
	defer cancel()
	repeat, refused := false, false
	resp, err := send(ctx, c, fleet.Call{Wait: max(0, time.Until(wait.until))},
		func(s stub, ctx context.Context, req *Req, _ ...grpc.CallOption) (*Resp, error) {
			if !repeat || refused {
				wait.ms, wait.dropped = millis(time.Until(wait.until)), false
			} else if !wait.dropped {
				fleet.Sleep(ctx, failedWaitPause)
				wait.ms, wait.dropped = 0, true
			}
			resp, err := call(s, ctx, req)
			// A server with too many waiters would answer, and then refuse the next wait too.
			repeat, refused = true, refused || status.Code(err) == codes.ResourceExhausted
			return resp, err
		}, req)
	if err != nil && c.life.Err() != nil {
		return nil, ErrClosed
	}
	return resp, err
}

// batchAcquire fails as a whole if the store was away for every item, so that
// another server is tried and the breaker hears of it.
func batchAcquire(s stub, ctx context.Context, req *corralv1.BatchAcquireLeaseRequest, _ ...grpc.CallOption) (*corralv1.BatchAcquireLeaseResponse, error) { //nolint:revive // It has the shape of a method expression.
	resp, err := s.BatchAcquireLease(ctx, req)
	if err != nil {
		return nil, err
	}
	if err := checkResults(len(resp.GetResults()), len(req.GetRequests())); err != nil {
		return nil, err
	}
	for _, result := range resp.GetResults() {
		if codes.Code(result.GetError().GetCode()) != codes.Unavailable {
			return resp, nil
		}
	}
	return nil, itemError(resp.GetResults()[0].GetError())
}
