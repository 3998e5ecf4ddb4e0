package corral

import (
	"context"
	"runtime"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
)

const (
	// A batch leaves at once while fewer than this many are in flight. Otherwise
	// it gathers callers until one returns, for at most maxLinger, so that a slow
	// reply holds up nobody who came after it.
	eagerBatches = 2
	maxLinger    = 2 * time.Millisecond
	// maxAutoBatch is kept well under the API's limit, since a reply is as slow
	// as the sum of its values.
	maxAutoBatch = 256
)

// batcher sends the first request of every fetch. These never wait on the
// server, so unrelated callers can share a call.
type batcher struct {
	client *Client

	mu        sync.Mutex
	gathering *batch
	// byKey indexes the gathering batch.
	byKey    map[string]*query
	inFlight int
	// crowded says that the last batch had several callers.
	crowded bool
}

type batch struct {
	queries  []*query
	answered chan struct{}
	callers  int
	// span is that of the first sampled caller. A call has only one parent.
	span    trace.Span
	linger  *time.Timer
	started bool
}

// ask returns the answer to a request that is sent after ask was called.
func (b *batcher) ask(ctx context.Context, asked question) (*query, error) {
	q := b.enqueue(ctx, asked)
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

func (b *batcher) enqueue(ctx context.Context, asked question) *query {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := b.gathering
	if next == nil {
		next = &batch{answered: make(chan struct{})}
		b.gathering = next
		if b.byKey == nil {
			b.byKey = map[string]*query{}
		}
		if b.inFlight < eagerBatches {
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
	if next.callers++; len(next.queries) == maxAutoBatch {
		b.start(next)
		b.seal(next)
	}
	return q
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
	crowded := b.crowded
	send := func() { b.send(next, crowded) }
	if !b.client.spawn(send) {
		go send() // It answers ErrClosed at once.
	}
}

// seal needs mu.
func (b *batcher) seal(next *batch) {
	if b.gathering == next {
		b.gathering, b.crowded = nil, next.callers > 1
		clear(b.byKey)
	}
}

func (b *batcher) send(next *batch, crowded bool) {
	if crowded {
		// The callers that the last reply woke are about to ask again.
		runtime.Gosched()
	}
	b.mu.Lock()
	b.seal(next)
	b.mu.Unlock()

	ctx := context.Background()
	if next.span != nil {
		ctx = trace.ContextWithSpan(ctx, next.span)
	}
	b.client.acquire(ctx, next.queries, time.Time{}, true)
	for _, q := range next.queries {
		b.client.answer(q)
	}

	b.mu.Lock()
	if b.inFlight--; b.gathering != nil {
		b.start(b.gathering)
	}
	b.mu.Unlock()
	close(next.answered)
}
