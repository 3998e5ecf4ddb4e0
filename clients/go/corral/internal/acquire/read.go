package acquire

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/coalesce"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
)

// A batch is sent in parts whose replies are likely to have at most partBytes, since
// a reply is as slow as the sum of its values. It is gathered whole all the same, so
// that the callers of a large hot key share one copy.
const partBytes = 256 << 10

// reads batches the requests that do not wait on the server. Those are the only ones
// that unrelated callers can send together without holding one another up.
type reads struct {
	batcher *coalesce.Batcher[*Answer]
	// places says where each key is in the gathering batch. The batcher's lock guards it.
	places map[string]int
	// valueSize is a moving average of the size of the values in replies.
	valueSize atomic.Int64
}

// read returns the answer to a request that is sent after read was called.
func (a *Asker) read(ctx context.Context, request Request) *Answer {
	var answer *Answer
	sampled := a.opts.Tracing && calls.Sampled(ctx)
	batch := a.reads.batcher.Join(func(answers []*Answer) []*Answer {
		if len(answers) == 0 {
			clear(a.reads.places)
		}
		if i, ok := a.reads.places[request.Key]; ok && answers[i].request == request {
			answer = answers[i]
		} else {
			answer, a.reads.places[request.Key] = newAnswer(request), len(answers)
			answers = append(answers, answer)
		}
		if answer.join(); sampled && answer.span == nil {
			answer.span = trace.SpanFromContext(ctx)
		}
		return answers
	})
	defer batch.Leave()
	if err := life.Await(ctx, batch.Done(), time.Time{}); err != nil {
		a.leave(answer)
		return &Answer{Err: err}
	}
	return answer
}

func (a *Asker) sendReads(answers []*Answer) {
	ctx := context.Background()
	if i := slices.IndexFunc(answers, func(answer *Answer) bool { return answer.span != nil }); i >= 0 {
		ctx = trace.ContextWithSpan(ctx, answers[i].span)
	}
	average := a.reads.valueSize.Load()
	if perCall := int(max(1, partBytes/max(1, average))); len(answers) <= perCall {
		a.send(ctx, answers, manner{separateSlots: true})
	} else {
		a.sendParts(ctx, answers, perCall)
	}
	bytes := 0
	for _, answer := range answers {
		bytes += len(answer.Response.GetEntry().GetValue())
		a.leave(answer)
	}
	average = a.reads.valueSize.Load()
	a.reads.valueSize.Store(average + (int64(bytes/len(answers))-average)/4)
}

func (a *Asker) sendParts(ctx context.Context, answers []*Answer, perCall int) {
	var parts sync.WaitGroup
	for part := range slices.Chunk(answers, perCall) {
		parts.Go(func() { a.send(ctx, part, manner{separateSlots: true}) })
	}
	parts.Wait()
}
