// Package acquire sends a client's AcquireLease requests, and lets callers share
// them as far as P2 allows. It does not judge the answers.
package acquire

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/coalesce"
	"github.com/corral-cache/corral/clients/go/corral/internal/lease"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Request is the part of an AcquireLease request that callers must agree on to share it.
type Request struct {
	Key          string
	Pool         string
	PoolLimit    int
	Beta         float64
	MinFresh     time.Duration
	Reject       uint64
	RequireFresh bool
	WaitToken    string
}

// Answer is the outcome of one request. Its callers must not change it. Each of
// them must try to claim its Lease.
//
// A request is not cancelled with its callers: a grant in an answer that nobody
// read would block the key until the lease ran out.
type Answer struct {
	// There is either a Response or an Err. Lease is set if the Response grants one.
	Response *corralv1.AcquireLeaseResponse
	Err      error
	Lease    *lease.Lease
	// WaitedUntil is how long the server was allowed to wait. It is zero if the
	// request did not wait, or was repeated without its wait.
	WaitedUntil time.Time

	request Request
	// span is that of the first sampled caller, if the request goes in a shared batch.
	span    trace.Span
	callers atomic.Int32
	// refs counts the sender, until it has the answer, and the callers that have not
	// given up. If it reaches 0, nobody will claim the lease.
	refs atomic.Int32
}

func newAnswer(request Request) *Answer {
	answer := &Answer{request: request}
	answer.refs.Store(1)
	return answer
}

// join must come before the sender's leave.
func (a *Answer) join() {
	a.callers.Add(1)
	a.refs.Add(1)
}

// Shared reports whether other callers have the same Response.
func (a *Answer) Shared() bool { return a.callers.Load() > 1 }

// CutShort reports whether a wait failed with time left, as it does when its
// server stops. Only a request that does not wait can tell whether Corral is away.
func (a *Answer) CutShort(until time.Time) bool {
	return !a.WaitedUntil.IsZero() && status.Code(a.Err) == codes.Unavailable && time.Now().Before(until)
}

// Options are taken from the client's.
type Options struct {
	LeaseTTL   time.Duration
	MaxWaiters int
	Tracing    bool
}

// Asker sends the requests of one client.
type Asker struct {
	opts    Options
	conn    *calls.Conn
	leases  *lease.Keeper
	reads   reads
	waits   coalesce.Lines[Request, wait]
	waiters waiters
}

// New returns an asker whose grants the keeper looks after.
func New(conn *calls.Conn, senders *coalesce.Senders, leases *lease.Keeper, opts Options) *Asker {
	a := &Asker{opts: opts, conn: conn, leases: leases, waiters: waiters{limit: opts.MaxWaiters, byKey: map[string]int{}}}
	a.reads.batcher, a.reads.places = coalesce.NewBatcher(senders, a.sendReads), map[string]int{}
	return a
}

// One asks for one key, in a call that it may share with other callers. The server
// may wait until the given time; the zero time means not at all. The answer's Err
// may be ctx's, [life.ErrWaitOver] or [life.ErrClosed].
func (a *Asker) One(ctx context.Context, request Request, until time.Time) *Answer {
	if !until.IsZero() {
		return a.wait(ctx, request, until)
	}
	answer := a.read(ctx, request)
	if leftOut(answer) {
		return a.Many(ctx, []Request{request}, time.Time{}, nil)[0]
	}
	return answer
}

// Many is One for any number of keys. They share their calls with no other caller,
// since a batch's grants take one pool slot together, and since the answer that ends a
// cycle of waits is for the caller that is holding these leases alone.
func (a *Asker) Many(ctx context.Context, requests []Request, until time.Time, holding []*corralv1.Lease) []*Answer {
	answers, sent := make([]*Answer, len(requests)), make([]*Answer, 0, len(requests))
	for i, request := range requests {
		answers[i] = newAnswer(request)
		if !until.IsZero() && !a.waiters.enter(request.Key) {
			answers[i].Err = life.ErrWaitOver
			continue
		}
		answers[i].join()
		sent = append(sent, answers[i])
	}
	if !until.IsZero() {
		defer func() {
			for _, answer := range sent {
				a.waiters.leave(answer.request.Key)
			}
		}()
	}

	done, err := make(chan struct{}), life.ErrClosed
	if a.conn.Life.Go(func() {
		defer close(done)
		a.sendAll(context.WithoutCancel(ctx), sent, manner{until: until, holding: holding})
	}) {
		err = life.Await(ctx, done, time.Time{})
	}
	if err != nil {
		for _, answer := range sent {
			a.leave(answer)
		}
		return slices.Repeat([]*Answer{{Err: err}}, len(requests))
	}
	return answers
}

func (a *Asker) sendAll(ctx context.Context, answers []*Answer, how manner) {
	for part := range slices.Chunk(answers, protocol.MaxBatchItems) {
		a.send(ctx, part, how)
	}
	for i, answer := range answers {
		if leftOut(answer) {
			a.send(ctx, answers[i:i+1], manner{})
		}
		a.leave(answer)
	}
}

// leftOut reports whether the batch's reply was too full for this key's value.
func leftOut(answer *Answer) bool {
	return answer.Err != nil && status.Code(answer.Err) == codes.OutOfRange
}

// leave is for the sender when it has the answer, and for a caller that gives up first.
func (a *Asker) leave(answer *Answer) {
	if answer.refs.Add(-1) == 0 && answer.Lease.Claim() {
		a.leases.GiveUp(answer.Lease)
	}
}
