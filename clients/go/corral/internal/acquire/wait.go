package acquire

import (
	"context"
	"sync"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/coalesce"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
)

// Each open wait for a key makes the next one without a token gather callers for
// this much longer, so a steady stream of callers opens few.
const (
	gatherStep = time.Millisecond
	maxGather  = 100 * time.Millisecond
)

// A wait is a request that waits on the server for another caller's rebuild.
//
// Callers with equal wait tokens saw the same rebuild running, so they may join a
// wait that has been sent. A key with no record yet, as in a pool's queue, gives no
// token. Its newcomers must not join a wait that has been sent, whose answer may
// predate an invalidation that they have seen acknowledged (P2). They gather briefly
// and send another.
type wait struct {
	answer *Answer
	mu     sync.Mutex
	// until is the latest end of its callers' waits.
	until time.Time
}

type waitFlight = coalesce.Flight[Request, wait]

func (a *Asker) wait(ctx context.Context, request Request, until time.Time) *Answer {
	if !a.waiters.enter(request.Key) {
		return &Answer{Err: life.ErrWaitOver}
	}
	defer a.waiters.leave(request.Key)

	flight := a.waits.Join(request, func(f *waitFlight, ahead []*waitFlight) bool {
		f.Work = &wait{answer: newAnswer(request), until: until}
		// An answer to the oldest wait is a sign that there is one for these callers too.
		var oldest <-chan struct{}
		if len(ahead) > 0 {
			oldest = ahead[0].Done()
		}
		gather := min(time.Duration(len(ahead))*gatherStep, maxGather)
		return a.conn.Life.Go(func() { a.sendWait(context.WithoutCancel(ctx), f, oldest, gather) })
	}, func(w *wait) {
		w.answer.join()
		w.extend(until)
	})
	if flight == nil {
		return &Answer{Err: life.ErrClosed}
	}
	defer flight.Leave()
	if err := life.Await(ctx, flight.Done(), until); err != nil {
		a.leave(flight.Work.answer)
		return &Answer{Err: err}
	}
	return flight.Work.answer
}

// extend returns the wait's end, after moving it to until if that is later.
func (w *wait) extend(until time.Time) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if until.After(w.until) {
		w.until = until
	}
	return w.until
}

func (a *Asker) sendWait(ctx context.Context, f *waitFlight, oldest <-chan struct{}, gather time.Duration) {
	answer := f.Work.answer
	if answer.request.WaitToken == "" {
		if gather > 0 {
			_ = life.Await(ctx, oldest, time.Now().Add(gather))
		}
		f.Seal()
	}
	a.send(ctx, []*Answer{answer}, manner{until: f.Work.extend(time.Time{})})
	f.Land()
	a.leave(answer)
}

// Waiting counts the callers of One that wait on a server.
func (a *Asker) Waiting() int { return a.waits.Callers(func(Request) bool { return true }) }

// waiters keeps the callers that wait for each key within a limit. The server cannot
// do that alone: to it, a wait that many callers share is one waiter.
type waiters struct {
	// limit is 0 for none. Nothing is counted then.
	limit int
	mu    sync.Mutex
	byKey map[string]int
}

func (w *waiters) enter(key string) bool {
	if w.limit == 0 {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey[key] >= w.limit {
		return false
	}
	w.byKey[key]++
	return true
}

func (w *waiters) leave(key string) {
	if w.limit == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey[key]--; w.byKey[key] == 0 {
		delete(w.byKey, key)
	}
}
