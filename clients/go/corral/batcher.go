package corral

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
)

const (
	// A call costs as much as some thirty keys, so a batch gathers callers until
	// the one before it returns. That is for at most maxLinger, so that a slow reply
	// holds up nobody who came after it. Behind fewer callers than a crowd it leaves
	// at once, while fewer than eagerBatches are in flight.
	eagerBatches = 2
	crowd        = 4
	maxLinger    = 2 * time.Millisecond
	// A batch is full at half of the callers that are being served, within these
	// bounds, so that the server works on one while the client works on another.
	minAutoBatch, maxAutoBatch = 32, 256
	// A batch is sent in parts whose replies are likely to have at most autoBatchBytes,
	// since a reply is as slow as the sum of its values. Gathering it whole lets the
	// callers of a large hot key share one copy.
	autoBatchBytes = 256 << 10
)

// batcher sends the first request of every fetch. These never wait on the
// server, so unrelated callers can share a call.
type batcher struct {
	client *Client

	mu        sync.Mutex
	gathering *batch
	// byKey indexes the gathering batch.
	byKey map[string]*query
	// inFlight counts the batches that have started and still have callers, and
	// served the callers that were sent in them.
	inFlight, served int
	// newest is the last of them to start, or nil if that one has returned.
	newest *batch
	// valueSize is a moving average of the size of the values in replies.
	valueSize int
	// idle hands a batch to a resident sender, whose stack has already grown.
	idle chan *batch
}

type batch struct {
	queries  []*query
	answered chan struct{}
	callers  int
	// bytes is the size of the values in its reply.
	bytes int
	// present counts the sender, until it has the answer, and the callers that have
	// not returned. Those that a reply wakes often ask again at once, so the next
	// batch is fuller for leaving after the last of them.
	present atomic.Int32
	// span is that of the first sampled caller. A call has only one parent.
	span    trace.Span
	linger  *time.Timer
	started bool
}

// ask returns the answer to a request that is sent after ask was called.
func (b *batcher) ask(ctx context.Context, asked question) (*query, error) {
	q, joined := b.enqueue(ctx, asked)
	defer b.depart(joined)
	if done := ctx.Done(); done == nil {
		<-q.answered
	} else {
		select {
		case <-q.answered:
		case <-done:
			b.client.leave(q)
			return nil, ctx.Err()
		}
	}
	return q, q.err
}

func (b *batcher) enqueue(ctx context.Context, asked question) (*query, *batch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := b.gathering
	if next == nil {
		next = &batch{answered: make(chan struct{})}
		next.present.Store(1)
		b.gathering = next
		if b.mayLeave() {
			b.start(next)
		} else {
			next.linger = time.AfterFunc(maxLinger, func() {
				b.mu.Lock()
				defer b.mu.Unlock()
				b.start(next)
			})
		}
	}
	if b.client.tracer != nil && next.span == nil && trace.SpanContextFromContext(ctx).IsSampled() {
		next.span = trace.SpanFromContext(ctx)
	}
	q := b.byKey[asked.key]
	if q == nil || q.question != asked {
		q = newQuery(asked, next.answered)
		b.byKey[asked.key] = q
		next.queries = append(next.queries, q)
	}
	q.join()
	next.present.Add(1)
	if next.callers++; len(next.queries) >= min(max(b.served/2, minAutoBatch), maxAutoBatch) {
		b.start(next)
		b.seal(next)
	}
	return q, next
}

// mayLeave needs mu.
func (b *batcher) mayLeave() bool {
	return b.newest == nil || b.newest.callers < crowd && b.inFlight < eagerBatches
}

// start needs mu. The batch goes on gathering until its goroutine runs.
func (b *batcher) start(next *batch) {
	if next.started {
		return
	}
	next.started = true
	if next.linger != nil {
		next.linger.Stop()
	}
	b.inFlight++
	b.newest = next
	select {
	case b.idle <- next:
	default:
		if send := func() { b.send(next) }; !b.client.spawn(send) {
			go send() // It answers ErrClosed at once.
		}
	}
}

func (b *batcher) init(client *Client) {
	b.client, b.byKey, b.idle = client, map[string]*query{}, make(chan *batch)
	for range eagerBatches + 1 {
		client.spawn(func() {
			for {
				select {
				case next := <-b.idle:
					b.send(next)
				case <-client.life.Done():
					return
				}
			}
		})
	}
}

// seal needs mu.
func (b *batcher) seal(next *batch) {
	if b.gathering == next {
		b.gathering = nil
		b.served += next.callers
		clear(b.byKey)
	}
}

func (b *batcher) send(next *batch) {
	b.mu.Lock()
	b.seal(next)
	perCall := max(1, autoBatchBytes/max(1, b.valueSize))
	b.mu.Unlock()

	ctx := context.Background()
	if next.span != nil {
		ctx = trace.ContextWithSpan(ctx, next.span)
	}
	var parts sync.WaitGroup
	rest := next.queries
	for ; len(rest) > perCall; rest = rest[perCall:] {
		part := rest[:perCall]
		parts.Go(func() { b.client.acquire(ctx, part, time.Time{}, true) })
	}
	b.client.acquire(ctx, rest, time.Time{}, true)
	parts.Wait()
	for _, q := range next.queries {
		next.bytes += len(q.resp.GetEntry().GetValue())
		b.client.answer(q)
	}
	close(next.answered)
	b.depart(next)
}

func (b *batcher) depart(from *batch) {
	if from.present.Add(-1) > 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.served -= from.callers
	b.valueSize += (from.bytes/len(from.queries) - b.valueSize) / 4
	if b.inFlight--; b.newest == from {
		b.newest = nil
	}
	if b.gathering != nil && b.mayLeave() {
		b.start(b.gathering)
	}
}
